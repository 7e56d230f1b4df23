"""Numbers written with a decimal point or a decimal comma."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rotaframe.data.limits import MAX_NUMBER
from rotaframe.data.readers.table import Cells, Table
from rotaframe.errors import InputError

_SPACES = " \u00a0\u202f"
_CURRENCY = f"[{_SPACES}]?[$€£¥₹][{_SPACES}]?"
_OTHER_USES = "If the column holds no numbers, name it in --category-columns or --ignore-columns."


def _pattern(mark: str, thousands: str) -> str:
    """In the syntax that Python and Arrow share."""
    grouped = rf"[1-9][0-9]{{0,2}}(?:[{thousands}{_SPACES}'’][0-9]{{3}})+"
    digits = rf"(?:(?:{grouped}|[0-9]+)(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][+-]?[0-9]+)?"
    amount = rf"(?:{_CURRENCY}[-−]?)?{digits}(?:{_CURRENCY}|[{_SPACES}]?%)?"
    # Accountants put a loss in brackets.
    return rf"^(?:[-+−]?{amount}|\({amount}\))$"


_MARKS = {"point": ".", "comma": ","}
_PATTERNS = {"point": _pattern(".", ","), "comma": _pattern(",", ".")}
_EITHER = re.compile("|".join(_PATTERNS.values()))


def is_number(text: str) -> bool:
    return _EITHER.match(text) is not None


def read_numbers(
    table: Table, columns: Sequence[Cells], decimal: str | None, advice: str = _OTHER_USES
) -> list[np.ndarray]:
    """Read these columns by the one convention that fits them all. A gap is NaN."""
    marks = [decimal] if decimal else ["point"]
    # Semicolons are what spreadsheets write where 1.234 means a thousand and more.
    if not decimal and (table.separator == ";" or any(map(_has_commas, columns))):
        marks.append("comma")
    readings = [[_read(cells, mark) for cells in columns] for mark in marks]

    def faults(reading: list[np.ndarray]) -> list[tuple[Cells, np.ndarray]]:
        pairs = zip(columns, reading, strict=True)
        return [(c, np.flatnonzero(~(np.abs(each) <= MAX_NUMBER) & ~c.gaps)) for c, each in pairs]

    def fault_count(reading: list[np.ndarray]) -> int:
        return sum(len(rows) for _, rows in faults(reading))

    best, *others = sorted(readings, key=fault_count)
    for (cells, rows), values in zip(faults(best), best, strict=True):
        if len(rows) and np.isnan(values[rows[0]]):
            raise InputError(f"{table.quote(cells, rows[0])}, where a number is needed. {advice}")
        if len(rows):
            raise InputError(f"{table.quote(cells, rows[0])}; the limit is ±{MAX_NUMBER:.2g}.")
    if others and not fault_count(others[0]):
        for cells, one, other in zip(columns, best, others[0], strict=True):
            for row in np.flatnonzero((one != other) & ~cells.gaps)[:1]:
                raise InputError(
                    f"{table.quote(cells, row)}, which could be {one[row]:g} or {other[row]:g}. "
                    "Give --decimal point or --decimal comma."
                )
    return best


def _has_commas(cells: Cells) -> bool:
    return cells.plain_numbers is None and bool(
        pc.any(pc.match_substring(cells.texts, ",")).as_py()
    )


def _read(cells: Cells, mark: str) -> np.ndarray:
    """NaN for every cell that is not a number."""
    if cells.plain_numbers is not None and (cells.is_numeric or mark == "point"):
        return cells.plain_numbers
    numbers = _read_with_gaps(cells) if mark == "point" else None
    numbers = _read_formatted(cells.texts, mark) if numbers is None else numbers
    stored = cells.stored_numbers
    return numbers if stored is None else np.where(np.isnan(stored), numbers, stored)


def _read_with_gaps(cells: Cells) -> np.ndarray | None:
    try:
        return pc.cast(pc.if_else(cells.gaps, None, cells.texts), pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        return None


def _read_formatted(texts: pa.ChunkedArray, mark: str) -> np.ndarray:
    plain = pc.if_else(pc.match_substring_regex(texts, _PATTERNS[mark]), texts, None)
    plain = pc.replace_substring_regex(plain, "[−(]", "-")
    plain = pc.replace_substring_regex(plain, f"[^-+0-9eE{_MARKS[mark]}]", "")
    plain = pc.replace_substring_regex(pc.replace_substring(plain, ",", "."), r"^[-+]-", "-")
    numbers = pc.cast(plain, pa.float64()).to_numpy()
    return np.where(pc.ends_with(texts, "%").to_numpy(), numbers / 100, numbers)
