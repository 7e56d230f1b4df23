"""Columns of numbers. They keep the precision that they came in: a Unix time needs all of it."""

from dataclasses import dataclass

from rotaframe.data.kinds.column import Column


@dataclass(frozen=True)
class Numbers(Column):
    """(N,) floats. A gap is NaN."""

    kind = "number"


@dataclass(frozen=True)
class Dates(Column):
    """(N,) seconds since 1970, in float64. A gap is NaN."""

    kind = "date"


@dataclass(frozen=True)
class Vectors(Column):
    """(N, d) finite floats whose places have no names, such as embeddings."""

    kind = "vector"
