"""Bringing columns of any scale and offset to where float32 can hold them."""

from dataclasses import dataclass
from typing import Any, Self, TypeVar

import numpy as np

_NUMBERS_AT_ONCE = 2**22
_ROWS_FOR_MEDIANS = 1001
_ROUNDING = 4 * np.finfo(np.float64).eps
# Both in units, so as multiples of the furthest that training saw.
_FURTHEST = 2.0
_MEANINGLESS = 1000.0

Array = TypeVar("Array", bound=Any)


@dataclass(frozen=True, eq=False)
class Scaling:
    """x ↦ (x − centre) / unit for each column, computed in float64.

    The rows that it was fitted to land in [−1, 1]. No later value can swamp the other columns: it
    is clipped to [−2, 2], and one beyond 1,000 becomes 0, as if it were missing. That is what
    happens when a column that held only rounding errors comes to life.
    """

    centre: np.ndarray
    """(d,) a median of each column."""
    unit: np.ndarray
    """(d,) the furthest that a value lay from it. 0 for a constant column, which always gives 0."""

    @classmethod
    def fit(cls, array: np.ndarray) -> Self:
        """Measure an (N, d) array of finite numbers."""
        most = min(_ROWS_FOR_MEDIANS, 1 + _NUMBERS_AT_ONCE // max(1, array.shape[1]))
        some = array[:: 1 + (len(array) - 1) // most].astype(np.float64)
        centre = np.median(some, axis=0, overwrite_input=True)
        unit = np.maximum(array.max(0) - centre, centre - array.min(0))
        return cls(centre, np.where(unit > _ROUNDING * np.abs(centre), unit, 0.0))

    def __call__(self, array: np.ndarray) -> np.ndarray:
        """An (N, d) array as float32. What is not a number stays so."""
        scaled = np.empty(array.shape, dtype=np.float32)
        step = 1 + _NUMBERS_AT_ONCE // max(1, len(self.unit))
        with np.errstate(over="ignore"):
            for start in range(0, len(array), step):
                rows = slice(start, start + step)
                scaled[rows] = scale(array[rows], self.centre, self.unit)
        return scaled


def scale(values: Array, centre: Array, unit: Array) -> Array:
    """`Scaling`'s formula, in terms that an exported model's tensors also have."""
    ratios = (values - centre) / (unit + (unit == 0))
    return ratios.clip(-_FURTHEST, _FURTHEST) * ((abs(ratios) <= _MEANINGLESS) & (unit > 0))
