"""Which of the data's columns a run uses, and saying so."""

from collections.abc import Collection
from dataclasses import replace

from rotaframe.data.samples import Samples
from rotaframe.errors import some

_NAMES_SHOWN = 8


def kinds_in(samples: Samples) -> set[str]:
    return {column.kind for column in samples.columns.values()}


def keep_kinds(samples: Samples, kinds: Collection[str], reason: str) -> Samples:
    kept = {name: column for name, column in samples.columns.items() if column.kind in kinds}
    dropped = {name: reason for name in samples.columns if name not in kept}
    return replace(samples, columns=kept, left_out={**samples.left_out, **dropped})


def for_tuning(samples: Samples) -> Samples:
    """With only what the backbone takes: the images, or else the texts."""
    kind = "text" if samples.images is None else "image"
    return keep_kinds(samples, [kind], f"tuning learns from the {kind}s alone")


def describe_columns(train: Samples) -> list[str]:
    """A line for each kind of column, and for each reason to leave one out."""
    if kinds_in(train) == set(train.columns) and not train.left_out:  # They have no names.
        return []
    names: dict[str, list[str]] = {}
    for name, column in train.columns.items():
        names.setdefault(f"read as {column.kind}", []).append(name)
    for name, reason in train.left_out.items():
        names.setdefault(f"left out ({reason})", []).append(name)
    return [f"  {how}: {some(each, _NAMES_SHOWN)}" for how, each in names.items()]
