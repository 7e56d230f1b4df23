"""Columns of numbers. They keep the precision that they came in: a Unix time needs all of it."""

from dataclasses import dataclass

import numpy as np

from rotaframe.data.kinds.column import Column

_NUMBERS_TO_PREVIEW = 6


@dataclass(frozen=True)
class Numbers(Column):
    """(N,) floats. A gap is NaN."""

    kind = "number"

    def preview(self, row: int) -> str:
        if 1e-6 < abs(value := self.values[row]) < 1e16:
            return np.format_float_positional(value, trim="-")
        return "" if np.isnan(value) else f"{value:g}"


@dataclass(frozen=True)
class Dates(Column):
    """(N,) seconds since 1970, in float64. A gap is NaN."""

    kind = "date"

    def preview(self, row: int) -> str:
        if np.isnan(value := self.values[row]):
            return ""
        return str(np.datetime64(int(value), "s")).removesuffix("T00:00:00").replace("T", " ")


@dataclass(frozen=True)
class Vectors(Column):
    """(N, d) finite floats whose places have no names, such as embeddings."""

    kind = "vector"

    def preview(self, row: int) -> str:
        shown = ", ".join(f"{each:.3g}" for each in self.values[row, :_NUMBERS_TO_PREVIEW])
        return shown + (", …" if self.form.width > _NUMBERS_TO_PREVIEW else "")
