"""Numbers written with a decimal point or a decimal comma."""

import math
import re
from collections.abc import Callable, Sequence

import numpy as np

from rotaframe.data.readers.grids import Cell
from rotaframe.errors import InputError


def _reader(mark: str, thousands: str) -> Callable[[Cell], float]:
    grouping = f"[{thousands} '’\u00a0\u202f]"
    whole = rf"[1-9]\d{{0,2}}(?:{grouping}\d{{3}})+|\d+"
    number = re.compile(rf"[+-]?(?:(?:{whole})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?")

    def read(cell: Cell) -> float:
        if not isinstance(cell, str):
            return cell
        text = cell.replace("−", "-")
        if not number.fullmatch(text):
            return math.nan
        return float(re.sub(grouping, "", text).replace(mark, "."))

    return read


_READERS = {"point": _reader(".", ","), "comma": _reader(",", ".")}


def read_numbers(
    rows: Sequence[Sequence[Cell]],
    decimal: str | None,
    separator: str | None,
    locate: Callable[[int, int], str],
) -> np.ndarray:
    """Read all cells by the one convention that fits them all. `locate` words a cell's place."""
    has_commas = any(isinstance(cell, str) and "," in cell for row in rows for cell in row)
    # Semicolons are what spreadsheets write where 1.234 means a thousand and more.
    could_be_comma = has_commas or separator == ";"
    marks = [decimal] if decimal else ["point", "comma"] if could_be_comma else ["point"]
    readings = [np.array([list(map(_READERS[mark], row)) for row in rows]) for mark in marks]
    readings.sort(key=lambda numbers: (~np.isfinite(numbers)).sum())
    best = readings[0]
    if len(faults := np.argwhere(~np.isfinite(best))):
        row, column = faults[0]
        found = "is empty" if rows[row][column] == "" else f"holds {rows[row][column]!r}"
        raise InputError(
            f"{locate(row, column)} {found}, where a number is needed. "
            "If the column is not a feature, name it in --ignore-columns."
        )
    if len(readings) > 1 and np.isfinite(readings[1]).all() and (best != readings[1]).any():
        row, column = np.argwhere(best != readings[1])[0]
        raise InputError(
            f"{locate(row, column)} holds {rows[row][column]!r}, which could be "
            f"{best[row, column]:g} or {readings[1][row, column]:g}. "
            "Give --decimal point or --decimal comma."
        )
    return best
