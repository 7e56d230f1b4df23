"""The one description of a labelled data set, whatever it was read from."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from rotaframe.console import warn
from rotaframe.data.kinds.pictures import Picture
from rotaframe.data.limits import MAX_CLASSES, MAX_ROWS
from rotaframe.errors import InputError, some

MANY_ABOVE = 100
FEW_BELOW = 20

Inputs = list[Picture] | np.ndarray
"""Images, or (N, d) embeddings."""


@dataclass(frozen=True)
class Manifest:
    origin: str
    """Where the data came from, for messages."""
    inputs: Inputs
    labels: np.ndarray
    """(N,) indices into `classes`."""
    classes: tuple[str, ...]
    groups: np.ndarray | None = None
    """(N,) names. Samples of one group stay on one side of every split."""
    columns: tuple[str, ...] | None = None
    """The names of the embeddings' columns, if they came from a table."""
    positions: np.ndarray | None = None
    """(N,) each sample's place in its source, if this is only a part of that."""
    digests: np.ndarray | None = None
    """(N,) hashes of the images, once screened."""
    sides: np.ndarray | None = None
    """(N, 2) widths and heights of the images, once screened."""

    @classmethod
    def of(
        cls,
        origin: str,
        inputs: Inputs,
        names: Iterable[object],
        *,
        groups: Sequence[object] | np.ndarray | None = None,
        columns: tuple[str, ...] | None = None,
    ) -> Self:
        """Build a manifest from one class name per input."""
        if not 0 < len(inputs) <= MAX_ROWS:
            raise InputError(
                f"{origin} has {len(inputs):,} samples; 1 to {MAX_ROWS:,} are allowed."
            )
        # macOS stores accents decomposed, and most other systems composed.
        texts = [unicodedata.normalize("NFC", str(name)) for name in names]
        if len(texts) != len(inputs):
            raise InputError(f"{origin} has {len(inputs):,} samples but {len(texts):,} labels.")
        classes = tuple(sorted(set(texts), key=_numbers_in_order))
        if len(classes) > MAX_CLASSES:
            raise InputError(
                f"{origin} has {len(classes):,} classes, over the limit of {MAX_CLASSES:,}. "
                "Are the labels really class names?"
            )
        index = {name: position for position, name in enumerate(classes)}
        labels = np.array([index[text] for text in texts], dtype=np.int64)
        named_groups = None if groups is None else np.array([str(group) for group in groups])
        return cls(origin, inputs, labels, classes, named_groups, columns)

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def counts(self) -> np.ndarray:
        return np.bincount(self.labels, minlength=len(self.classes))

    @property
    def holds_images(self) -> bool:
        return isinstance(self.inputs, list)

    @property
    def pictures(self) -> list[Picture]:
        if not isinstance(self.inputs, list):
            raise InputError(f"{self.origin} holds embeddings, but images are needed here.")
        return self.inputs

    def name(self, row: int) -> str:
        if isinstance(self.inputs, list):
            return self.inputs[row].name
        return f"{self.origin}[{row if self.positions is None else self.positions[row]}]"

    def take(self, rows: np.ndarray) -> Self:
        """The samples at these indices, with the same classes."""
        inputs = self.inputs
        return replace(
            self,
            inputs=[inputs[row] for row in rows] if isinstance(inputs, list) else inputs[rows],
            labels=self.labels[rows],
            positions=rows if self.positions is None else self.positions[rows],
            groups=None if self.groups is None else self.groups[rows],
            digests=None if self.digests is None else self.digests[rows],
            sides=None if self.sides is None else self.sides[rows],
        )

    def with_classes(self, classes: Sequence[str]) -> Self:
        """Match classes by name to those of a model. Samples of other classes are left out."""
        index = {name: position for position, name in enumerate(classes)}
        unknown = [
            c for c, n in zip(self.classes, self.counts, strict=True) if n and c not in index
        ]
        labels = np.array([index.get(name, -1) for name in self.classes])[self.labels]
        if (labels < 0).all():
            raise InputError(
                f"{self.origin} has none of the training classes ({some(classes)}); "
                f"it has {some(unknown)}."
            )
        matched = replace(self, labels=labels, classes=tuple(classes))
        if not unknown:
            return matched
        warn(
            f"{self.origin}: left out {(labels < 0).sum():,} samples of classes that training "
            f"lacks: {some(unknown, 20)}."
        )
        return matched.take(np.flatnonzero(labels >= 0))

    def like(
        self, classes: Sequence[str], width: int | None, columns: tuple[str, ...] | None
    ) -> Self:
        """Match a model's classes, and check its kind of input: `width` numbers, or else images."""
        inputs = self.inputs
        if columns and self.columns and isinstance(inputs, np.ndarray):
            inputs = inputs[:, find_columns(self.origin, self.columns, columns)]
        check_kind(self.origin, inputs, width)
        return replace(self, inputs=inputs).with_classes(classes)


def shot_groups(train_counts: np.ndarray) -> dict[str, np.ndarray]:
    """Which classes have many (over 100), medium or few (under 20) training samples."""
    many, few = train_counts > MANY_ABOVE, train_counts < FEW_BELOW
    return {"many": many, "medium": ~many & ~few, "few": few}


def column_key(name: str) -> str:
    """A column's name, free of letter case and spacing."""
    return re.sub(r"[\s_]+", " ", name).strip().casefold()


def column_keys(frame: Any) -> tuple[str, ...] | None:
    """The keys of a data frame's columns, if it is one and they have distinct names."""
    names = getattr(frame, "columns", None)
    if names is None or not all(isinstance(name, str) for name in names):
        return None
    keys = tuple(map(column_key, names))
    return keys if len(set(keys)) == len(keys) else None


def find_columns(origin: str, present: Sequence[str], wanted: Sequence[str]) -> list[int]:
    if missing := [name for name in wanted if name not in present]:
        raise InputError(f"{origin} lacks columns that training used: {some(missing)}.")
    return [present.index(name) for name in wanted]


def check_kind(origin: str, inputs: Inputs, width: int | None) -> None:
    def kind(width: int | None) -> str:
        return "images" if width is None else f"embeddings of width {width}"

    found = None if isinstance(inputs, list) else inputs.shape[1]
    if found != width:
        raise InputError(f"{origin} holds {kind(found)}, but training used {kind(width)}.")


Splits = dict[str, Manifest]
"""Manifests under "train", "val" and "test". A source without splits is all "train"."""


def _numbers_in_order(name: str) -> tuple[int, str]:
    return (len(name) if name.isdecimal() else 2**31), name
