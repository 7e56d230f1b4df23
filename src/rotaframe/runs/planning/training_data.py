"""The splits that a run trains on, read and checked."""

import hashlib
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from rotaframe.console import say, warn
from rotaframe.data.kinds.column import as_bytes
from rotaframe.data.matching import as_matrix, column_key
from rotaframe.data.readers.cifar import make_long_tailed
from rotaframe.data.readers.class_names import read_class_names
from rotaframe.data.readers.sources import Source, read_held_out, read_source
from rotaframe.data.reading import Reading
from rotaframe.data.related.finding import EXACT, GIVEN, Folding, find_related, owners
from rotaframe.data.samples import Samples, Splits
from rotaframe.data.screening import find_duplicates, keep_readable
from rotaframe.data.splits import MOST_HELD_OUT_PER_CLASS, validation_mask
from rotaframe.errors import InputError, counted, some


def read_splits(
    data: Source, val: Source, test: Source, reading: Reading, class_names: Path | None = None
) -> Splits:
    """Every split, with the training split's classes and columns. No image is opened yet.

    Any other labels in the file `class_names` become classes without training samples.
    """
    splits = read_source(data, reading)
    if "train" not in splits:
        raise InputError(f"{data} has {' and '.join(splits)} data, but no train split.")
    for name, source in (("val", val), ("test", test)):
        if source is not None:
            splits[name] = read_held_out(
                source, reading, prefer=name, schema=splits["train"].schema
            )
    train = splits.pop("train")
    if train.counts.min() == 0:
        # A table's splits share their class names, so some may be the test's alone.
        train = train.with_classes(_present_classes(train))
    if reading.imbalance:
        train = make_long_tailed(train, reading.imbalance)
    _check_classes(train)
    if class_names is not None:
        described = read_class_names(class_names, train.classes, reading)
        train = train.with_classes(list(dict.fromkeys([*train.classes, *described])))
    return {"train": train} | {
        name: split.with_columns(train.schema).with_classes(train.classes)
        for name, split in splits.items()
    }


def screen_splits(splits: Splits, cache: Path | None) -> Splits:
    """The samples that can be read."""
    splits = {name: keep_readable(split, cache) for name, split in splits.items()}
    _check_classes(splits["train"])
    if duplicates := find_duplicates(splits):
        pairs = some((" = ".join(names) for names in duplicates), 3)
        warn(f"Found {counted(len(duplicates), 'image')} in more than one class or split: {pairs}.")
    counts = splits["train"].counts
    say(
        f"{counts.sum():,} training samples in {len(counts):,} classes, "
        f"from {counts.max():,} down to {counts.min():,}"
    )
    return splits


def with_related_grouped(splits: Splits, how: Folding, keep: Iterable[str] = ()) -> Splits:
    """The splits, with related training samples in groups.

    A column that says whose a sample is can only be learnt by heart, so it stops being an input,
    unless it is named in `keep` or is the only one.
    """
    train = find_related(splits["train"], how)
    unwanted = set() if how == "random" else set(owners(train)) - set(map(column_key, keep))
    if not (inputs := [name for name in train.columns if name not in unwanted]):
        inputs = list(train.columns)
    roles = {name: "gives the groups" for name in train.columns if name not in inputs}
    for reason in train.grouped_by:
        say(reason)
    if how != "random" and not all(each.startswith((GIVEN, EXACT)) for each in train.grouped_by):
        say("--folds random would keep only exact copies and given groups together.")
    splits = splits | {"train": replace(train, left_out={**train.left_out, **roles})}
    return {
        name: replace(split, columns={key: split.columns[key] for key in inputs})
        for name, split in splits.items()
    }


def hold_out(
    splits: Splits, fraction: float, seed: int, most: int = MOST_HELD_OUT_PER_CLASS
) -> tuple[Samples, Samples | None]:
    """What tuning trains on, and what it validates on."""
    train = splits["train"]
    if "val" in splits:
        return train, splits["val"]
    mask = validation_mask(train.labels, fraction, seed, train.groups, most)
    if not mask.any():
        warn("Nothing is held out for validation, so probabilities will not be calibrated.")
        return train, None
    say(f"Holding out {mask.sum():,} samples for validation")
    return train.take(np.flatnonzero(~mask)), train.take(np.flatnonzero(mask))


def fingerprint(splits: Splits, names: Iterable[str], *, as_first_released: bool = False) -> str:
    """Changes if any sample of these splits does. Formats 1 to 3 held numbers in 32 bits."""
    digest = hashlib.sha256()
    for split in (splits[name] for name in names if name in splits):
        digest.update(repr(split.classes).encode() + split.labels.tobytes())
        are_numbers = all(each.kind in ("number", "vector") for each in split.columns.values())
        if as_first_released and are_numbers:
            digest.update(as_bytes(as_matrix(split.columns.values()).astype(np.float32)).data)
        else:
            digest.update(split.content.data)
    return digest.hexdigest()


def _present_classes(samples: Samples) -> list[str]:
    return [name for name, count in zip(samples.classes, samples.counts, strict=True) if count]


def _check_classes(train: Samples) -> None:
    if len(present := _present_classes(train)) < 2:
        raise InputError(
            f"{train.origin} has only one class, {some(present)}; at least two are needed."
        )
