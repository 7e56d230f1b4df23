"""From a table's numbers, dates and categories to one matrix."""

from collections import Counter
from dataclasses import dataclass
from typing import Self

import numpy as np

from rotaframe.data.samples import Samples

TABLE_KINDS = ("number", "date", "category")
OTHER = -1

# Each category becomes a feature. A wide table's columns share these, down to the least.
_CATEGORIES_IN_ALL = 1000
_LEAST_CATEGORIES, _MOST_CATEGORIES = 10, 100


@dataclass(frozen=True)
class Coding:
    columns: tuple[str, ...]
    categories: dict[str, tuple[str, ...]]
    """For each column of categories, the commonest of those that occur twice. One may be a gap."""
    dates: tuple[str, ...]
    with_gaps: tuple[str, ...]
    """The columns of numbers and dates that had gaps in training."""

    @classmethod
    def fit(cls, train: Samples) -> Self:
        columns = {name: c for name, c in train.columns.items() if c.kind in TABLE_KINDS}
        counts = {name: Counter(c.values) for name, c in columns.items() if c.kind == "category"}
        share = _CATEGORIES_IN_ALL // max(1, len(counts))
        most = min(max(share, _LEAST_CATEGORIES), _MOST_CATEGORIES)
        categories = {
            name: tuple(sorted(value for value, count in each.most_common(most) if count > 1))
            for name, each in counts.items()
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
        index = {value: position for position, value in enumerate(self.categories[name])}
        return np.array([index.get(value, OTHER) for value in values])


def _as_given(samples: Samples) -> np.ndarray | None:
    """The matrix without gaps that may stand for a table of numbers alone."""
    first = next(iter(samples.columns.values()))
    return first.values if first.kind == "vector" else None
