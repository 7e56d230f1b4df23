"""Columns of numbers. They keep the precision that they came in: a Unix time needs all of it."""

from dataclasses import dataclass

import numpy as np

from rotaframe.data.kinds.column import Column, as_bytes


@dataclass(frozen=True)
class Numbers(Column):
    """(N,) floats. A gap is NaN."""

    kind = "number"

    @property
    def content(self) -> np.ndarray:
        return as_bytes(self.values)


@dataclass(frozen=True)
class Dates(Column):
    """(N,) seconds since 1970, in float64. A gap is NaN."""

    kind = "date"

    @property
    def content(self) -> np.ndarray:
        return as_bytes(self.values)


@dataclass(frozen=True)
class Vectors(Column):
    """(N, d) finite floats whose places have no names, such as embeddings."""

    kind = "vector"

    @property
    def content(self) -> np.ndarray:
        return as_bytes(self.values)
