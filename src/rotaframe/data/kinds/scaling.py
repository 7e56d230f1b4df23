"""Measuring columns of any scale and offset."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

_NUMBERS_AT_ONCE = 2**20
_ROWS_FOR_MEDIANS = 1001
_ROUNDING = 4 * np.finfo(np.float64).eps
# In median distances from the centre. Beside a larger unit, usual values would underflow.
_LARGEST_UNIT = 1e15
# In units, so as a multiple of the furthest that training saw.
_FAR = 10.0

FAR_VALUE = "a value over ten times as far out as any in training, which is read as a nearer one"
"""What the rows that `Scaling.far_rows` counts have."""


@dataclass(frozen=True, eq=False)
class Scaling:
    """Where each column of a matrix lies, and how far it reaches."""

    centre: np.ndarray
    """(d,) a median of each column."""
    unit: np.ndarray
    """(d,) the furthest that a value lay from it, short of a marker such as 3.4e38 for "no data",
    rounded up to a power of two. 0 for a constant column."""

    @classmethod
    def fit(cls, array: np.ndarray) -> Self:
        """Measure an (N, d) array. Missing values are passed over."""
        most = min(_ROWS_FOR_MEDIANS, max(3, 4 * _NUMBERS_AT_ONCE // max(1, array.shape[1])))
        some = array[:: 1 + (len(array) - 1) // most].astype(np.float64)
        centre = np.ma.median(np.ma.masked_invalid(some), axis=0).filled(0)
        with np.errstate(over="ignore"):
            distances = np.sort(np.nan_to_num(np.abs(some - centre)), axis=0)
            middles = len(some) - 1 - np.count_nonzero(distances, axis=0) // 2
            usual = np.take_along_axis(distances, middles[None], 0)[0]
            furthest = np.maximum(np.fmax.reduce(array) - centre, centre - np.fmin.reduce(array))
            unit = np.where(usual > 0, np.minimum(furthest, _LARGEST_UNIT * usual), furthest)
        # Rounded, because with the centre it would give away the most extreme row.
        rounded = np.ldexp(1.0, np.frexp(unit)[1].clip(max=1023))
        return cls(centre, np.where(unit > _ROUNDING * np.abs(centre), rounded, 0.0))

    def far_rows(self, array: np.ndarray) -> int:
        """How many rows have a value that loses much by being clipped, as in another unit."""
        with np.errstate(over="ignore"):
            limits = np.where(self.unit > 0, _FAR * self.unit, np.inf)
            are_far = (abs(array[rows] - self.centre) > limits for rows in self._batches(array))
            return sum(int(each.any(1).sum()) for each in are_far)

    def _batches(self, array: np.ndarray) -> Iterator[slice]:
        step = 1 + _NUMBERS_AT_ONCE // max(1, len(self.unit))
        return (slice(start, start + step) for start in range(0, len(array), step))
