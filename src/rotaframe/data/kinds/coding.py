"""From a table's numbers, dates and categories to one matrix."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from rotaframe.data.kinds.digests import Index, digest
from rotaframe.data.samples import Samples

TABLE_KINDS = ("number", "date", "category")
OTHER = -1

_MOST_CATEGORIES = 100_000
# Other values may be people's names or numbers, and a model is handed on.
_LEAST_ROWS_TO_SPELL_OUT, _MOST_CATEGORIES_TO_SPELL_OUT = 10, 100


@dataclass(frozen=True)
class Coding:
    columns: tuple[str, ...]
    """One of vectors stands for as many as it is wide."""
    categories: dict[str, tuple[str, ...]]
    """For each column of categories, those that occur twice, the commonest first. One may be a
    gap. A rare one, or one of very many, is listed by its `digest`."""
    dates: tuple[str, ...]
    with_gaps: tuple[str, ...]
    """The columns of numbers and dates that had gaps in training."""

    @classmethod
    def fit(cls, train: Samples, weights: np.ndarray | None) -> Self:
        """(N,) `weights` count each row's copies."""
        columns = {n: c for n, c in train.columns.items() if c.kind in (*TABLE_KINDS, "vector")}
        copies = [1] * len(train) if weights is None else weights.clip(min=1).tolist()
        categories = {
            name: _listed(column.values, copies)
            for name, column in columns.items()
            if column.kind == "category"
        }
        numbers = (name for name in columns if name not in categories)
        with_gaps = tuple(name for name in numbers if np.isnan(columns[name].values).any())
        dates = tuple(name for name, column in columns.items() if column.kind == "date")
        return cls(tuple(columns), categories, dates, with_gaps)

    def __call__(self, samples: Samples) -> np.ndarray:
        """(B, columns) in float64: numbers, seconds since 1970, and categories' indices.

        A gap in a number or a date is NaN, and a category that is not listed is `OTHER`.
        """
        if (matrix := _as_given(samples)) is not None:
            return matrix.astype(np.float64)
        return np.stack([self._coded(samples, n) for n in self.columns], axis=1, dtype=np.float64)

    def losses(self, samples: Samples) -> dict[str, int]:
        found = {}
        for name in self.columns if _as_given(samples) is None else ():
            values = self._coded(samples, name)
            if name in self.categories:
                found[f"a new or rare value of {name!r}"] = int((values == OTHER).sum())
            elif name not in self.with_gaps:
                found[f"a gap in {name!r}, which is read as its median"] = np.isnan(values).sum()
        return found

    def _coded(self, samples: Samples, name: str) -> np.ndarray:
        values = samples.columns[name].values
        if name not in self.categories:
            return values
        return np.fromiter(map(self._indices[name].__getitem__, values), np.int64)

    @cached_property
    def _indices(self) -> dict[str, Index]:
        return {name: Index(values) for name, values in self.categories.items()}


def _listed(values: np.ndarray, copies: list[float]) -> tuple[str, ...]:
    counts = Counter[str]()
    for value, count in zip(values, copies, strict=True):
        counts[value] += count  # type: ignore[assignment]
    repeated = sorted((-count, value) for value, count in counts.items() if count >= 2)
    rows, are_few = Counter(values), len(repeated) <= _MOST_CATEGORIES_TO_SPELL_OUT
    return tuple(
        value if are_few and rows[value] >= _LEAST_ROWS_TO_SPELL_OUT else digest(value)
        for _, value in repeated[:_MOST_CATEGORIES]
    )


def _as_given(samples: Samples) -> np.ndarray | None:
    """The matrix that may stand for a table of numbers alone."""
    first = next(iter(samples.columns.values()))
    return first.values if first.kind == "vector" else None
