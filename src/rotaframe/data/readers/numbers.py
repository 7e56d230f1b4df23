"""Numbers written with a decimal point or a decimal comma. Times and durations are seconds."""

import re
from collections.abc import Mapping

import numpy as np
import pyarrow.compute as pc

from rotaframe.data.kinds.numbers import Numbers
from rotaframe.data.limits import MAX_NUMBER
from rotaframe.data.readers.notations import OTHER_USES, Notations
from rotaframe.data.readers.table import Cells, Table
from rotaframe.errors import InputError

_SPACES = " \u00a0\u202f"
_CURRENCY = f"[{_SPACES}]?[$€£¥₹][{_SPACES}]?"
_CLOCK = r"(?:(-?\d+) days?,? \+?)?(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))? ?([APap][Mm])?"


def _pattern(mark: str, thousands: str) -> str:
    """In the syntax that Python and Arrow share."""
    grouped = rf"[1-9][0-9]{{0,2}}(?:[{thousands}{_SPACES}'’][0-9]{{3}})+"
    digits = rf"(?:(?:{grouped}|[0-9]+)(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][+-]?[0-9]+)?"
    amount = rf"(?:{_CURRENCY}[-−]?)?{digits}(?:{_CURRENCY}|[{_SPACES}]?%)?"
    # Accountants put a loss in brackets.
    return rf"^(?:[-+−]?{amount}|\({amount}\))$"


_MARKS = {"point": ".", "comma": ","}
_PATTERNS = {"point": _pattern(".", ","), "comma": _pattern(",", ".")}
_ANY = "|".join([*_PATTERNS.values(), _CLOCK])


def is_number(text: str) -> bool:
    return re.fullmatch(_ANY, text) is not None


def read_numbers(
    table: Table, trained: Mapping[Cells, str | None], decimal: str | None, advice: str = OTHER_USES
) -> list[Numbers]:
    """Read these columns, each beside the notation that training found for it. A gap is NaN."""
    # Semicolons are what spreadsheets write where 1.234 means a thousand and more.
    is_plain = table.separator != ";" and set(trained.values()) <= {None, "point"}
    if not decimal and is_plain and not any(map(_has_commas, trained)):
        decimal = "point"
    notations = Notations("--decimal", ("point", "comma"), "a number", _parse)
    columns = [Numbers(v, notation=n) for v, n in notations.read(table, trained, decimal, advice)]
    for cells, column in zip(trained, columns, strict=True):
        for row in np.flatnonzero(np.abs(column.values) > MAX_NUMBER)[:1]:
            raise InputError(f"{table.quote(cells, row)}; the limit is ±{MAX_NUMBER:.2g}.")
    return columns


def _has_commas(cells: Cells) -> bool:
    return cells.plain_numbers is None and pc.any(pc.match_substring(cells.texts, ",")).as_py()


def _parse(cells: Cells, notation: str) -> np.ndarray:
    if cells.plain_numbers is not None and (cells.is_numeric or notation == "point"):
        return cells.plain_numbers
    texts = cells.texts
    plain = pc.if_else(pc.match_substring_regex(texts, _PATTERNS[notation]), texts, None)
    plain = pc.replace_substring_regex(plain, "[−(]", "-")
    plain = pc.replace_substring_regex(plain, f"[^-+0-9eE{_MARKS[notation]}]", "")
    plain = pc.replace_substring_regex(pc.replace_substring(plain, ",", "."), r"^[-+]-", "-")
    numbers = plain.cast("float64").to_numpy() / np.where(pc.ends_with(texts, "%"), 100, 1)
    if pc.any(pc.match_substring(texts, ":")).as_py():
        numbers = np.fmax(numbers, cells.map(clock_seconds, float))
    stored = cells.stored_numbers
    return numbers if stored is None else np.where(np.isnan(stored), numbers, stored)


def clock_seconds(text: str) -> float:
    """Of `9:05 PM`, `26:10:00` or `1 day, 2:10:00`, and NaN for anything else."""
    if (found := re.fullmatch(_CLOCK, text)) is None:
        return np.nan
    days, hours, minutes, seconds = (float(part or 0) for part in found.groups()[:4])
    if found[5]:
        hours = hours % 12 + 12 * (found[5].lower() == "pm")
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
