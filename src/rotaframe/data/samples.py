"""The one description of a data set, whatever it was read from."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from rotaframe.console import warn
from rotaframe.data.kinds.column import Column, Schema
from rotaframe.data.kinds.images import Images
from rotaframe.data.kinds.strings import Texts
from rotaframe.data.limits import MAX_CLASSES, MAX_ROWS
from rotaframe.data.matching import match_columns
from rotaframe.data.spelling import composed, respelt
from rotaframe.data.taxonomy import Taxonomy
from rotaframe.errors import InputError, counted, some

Columns = Mapping[str, Column]


@dataclass(frozen=True)
class Samples:
    origin: str
    """Where the data came from, for messages."""
    columns: Columns
    """By name. A source that has no names gives one column, named after its kind."""
    labels: np.ndarray
    """(N,) indices into `classes`, or −1 if unlabelled."""
    classes: tuple[str, ...]
    positions: np.ndarray
    """(N,) each sample's place in its source."""
    groups: np.ndarray | None = None
    """(N,) names. Samples of one group stay on one side of every split."""
    left_out: Mapping[str, str] = field(default_factory=dict)
    """The source's columns that are not inputs, each with the reason."""
    identifiers: Mapping[str, np.ndarray] = field(default_factory=dict)
    """The (N,) cells, as strings, of each column that names a sample or its owner."""
    grouped_by: tuple[str, ...] = ()
    """Why the samples of a group belong together, as phrases for the plan and the report."""
    label_column: str | None = None
    """The table's column that the labels came from."""
    headings: Mapping[str, str] = field(default_factory=dict)
    """Of a table that is being predicted: each column's, as it was written."""
    labels_are_text: bool = True
    """False if a label such as 7 or True was given as a value, or in a file without types."""
    taxonomy: Taxonomy | None = None

    @classmethod
    def unlabelled(cls, origin: str, columns: Columns | Column) -> Self:
        columns = {columns.kind: columns} if isinstance(columns, Column) else columns
        (count,) = set(map(len, columns.values()))
        if not 0 < count <= MAX_ROWS:
            raise InputError(f"{origin} has {count:,} samples; 1 to {MAX_ROWS:,} are allowed.")
        return cls(origin, columns, np.full(count, -1), (), np.arange(count))

    @classmethod
    def of(
        cls,
        origin: str,
        columns: Columns | Column,
        names: Iterable[object],
        *,
        groups: Sequence[object] | np.ndarray | None = None,
    ) -> Self:
        """Samples with one class name each."""
        samples = cls.unlabelled(origin, columns)
        texts = [composed(str(name)) for name in names]
        if len(texts) != len(samples):
            raise InputError(f"{origin} has {len(samples):,} samples but {len(texts):,} labels.")
        classes = tuple(sorted(set(texts), key=_numbers_in_order))
        if len(classes) > MAX_CLASSES:
            raise InputError(
                f"{origin} has {len(classes):,} classes, over the limit of {MAX_CLASSES:,}. "
                "Are the labels really class names?"
            )
        index = {name: position for position, name in enumerate(classes)}
        labels = np.array([index[text] for text in texts], dtype=np.int64)
        named_groups = None if groups is None else np.array([str(group) for group in groups])
        return replace(samples, labels=labels, classes=classes, groups=named_groups)

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def counts(self) -> np.ndarray:
        return np.bincount(self.labels, minlength=len(self.classes))

    @property
    def schema(self) -> Schema:
        return {name: column.form for name, column in self.columns.items()}

    @property
    def images(self) -> Images | None:
        """The column of images. There is one at most."""
        return next((each for each in self.columns.values() if isinstance(each, Images)), None)

    @property
    def pictures(self) -> np.ndarray:
        if self.images is None:
            raise InputError(f"{self.origin} holds no images, but they are needed here.")
        return self.images.values

    @property
    def content(self) -> np.ndarray:
        """(N, k) bytes, the same for two samples only if one is a copy of the other."""
        parts = [column.content for column in self.columns.values()]
        return parts[0] if len(parts) == 1 else np.hstack(parts)

    def names(self) -> Iterator[str]:
        """Each sample's file, or else its place in the source."""
        if self.images is not None:
            return (picture.name for picture in self.pictures)
        for column in self.columns.values():
            if isinstance(column, Texts) and column.files is not None:
                return iter(column.files)
        return (f"{self.origin}[{position}]" for position in self.positions.tolist())

    def take(self, rows: np.ndarray) -> Self:
        """The samples at these indices, with the same classes."""
        return replace(
            self,
            columns={name: column.take(rows) for name, column in self.columns.items()},
            labels=self.labels[rows],
            positions=self.positions[rows],
            groups=None if self.groups is None else self.groups[rows],
            identifiers={name: cells[rows] for name, cells in self.identifiers.items()},
        )

    def rows_of(self, part: "Samples") -> np.ndarray:
        """The indices at which `part` was taken from these samples."""
        order = np.argsort(self.positions)
        return order[np.searchsorted(self.positions, part.positions, sorter=order)]

    def with_columns(self, schema: Schema) -> Self:
        """Match columns to those of a model."""
        return replace(self, columns=match_columns(self.origin, self.columns, schema))

    def with_classes(self, classes: Sequence[str]) -> Self:
        """Match classes by name to those of a model. Samples of other classes are left out."""
        index = {name: position for position, name in enumerate(classes)}
        names = respelt(self.classes, classes)
        unknown = [c for c, n in zip(names, self.counts, strict=True) if n and c not in index]
        labels = np.array([index.get(name, -1) for name in names])[self.labels]
        if (labels < 0).all():
            raise InputError(
                f"{self.origin} has none of the training classes ({some(classes)}); "
                f"it has {some(unknown)}."
            )
        matched = replace(self, labels=labels, classes=tuple(classes))
        if not unknown:
            return matched
        warn(
            f"{self.origin}: left out {counted((labels < 0).sum(), 'sample')} of classes that "
            f"training lacks: {some(unknown, 20)}."
        )
        return matched.take(np.flatnonzero(labels >= 0))


Splits = dict[str, Samples]
"""Samples under "train", "val" and "test". A source without splits is all "train"."""


def _numbers_in_order(name: str) -> tuple[int, str]:
    return (len(name) if name.isdecimal() else 2**31), name
