"""Numbers and dates, of which some can be read in two ways, such as 1.234 or 01/02/2024.

Times and durations are seconds. Dates are seconds since 1970, in UTC unless they give a zone.
"""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from rotaframe.data.kinds.numbers import Dates, Numbers
from rotaframe.data.limits import MAX_NUMBER
from rotaframe.data.readers.table import Cells, Table
from rotaframe.errors import InputError

Trained = Mapping[Cells, str | None]
"""Columns, each with the notation that training found for it."""
EITHER = "either"
"""The notation of a column that training could read without choosing."""
OTHER_USES = "If the column holds none, name it in --category-columns or --ignore-columns."
SERIAL_DATE = re.compile(r"\d{5}(\.\d+)?")
"""The days since 30 December 1899, which a spreadsheet shows once a date has lost its format."""

_SPACES, _SIGNS = " \u00a0\u202f", "$€£¥₹"
_CURRENCY = f"[{_SPACES}]?[{_SIGNS}][{_SPACES}]?"
_CLOCK = re.compile(r"(?:(-?\d+) days?,? \+?)?(\d+):([0-5]\d)(?::([0-5]\d\.?\d*))? ?([ap]m)?", re.I)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH, _DAY, _YEAR = rf"(?:{'|'.join(_MONTHS)})[a-z]*\.?", r"\d\d?(?:st|nd|rd|th)?", r"(\d\d){1,2}"
_DATE = re.compile(
    r"(?:[a-z]{3,9},? )?(?P<day>\d{4}[-/.]\d\d?[-/.]\d\d?"
    rf"|\d\d?(?P<mark>[-/]|\.(?=\d\d?\.\d{{4}}|\d\d\.))\d\d?(?P=mark){_YEAR}"
    rf"|{_DAY}[-. ]+{_MONTH}[-, ]+{_YEAR}|{_MONTH} {_DAY},? {_YEAR})"
    r"(?:(?:t|,? +)(?P<time>\d\d?:\d\d[\d:.,]*(?: ?[ap]m)?)"
    r" ?(?:z|utc|gmt)?(?:(?P<sign>[+-])(?P<hours>\d\d?):?(?P<minutes>\d\d)?)?)?"
)
_EPOCH, _SERIAL_OF_1970 = datetime(1970, 1, 1), 25569
_CENTURY_TURNS_AT = 69


def _number_format(mark: str, thousands: str) -> tuple[re.Pattern[str], dict[int, int | None]]:
    """Its pattern, and the translation that leaves what `float` reads."""
    grouped = rf"[1-9]\d{{0,2}}(?:[{thousands}{_SPACES}'’]\d{{3}})+"
    grouped += r"|\d\d?(?:,\d\d)+,\d{3}" * (thousands == ",")  # India's 1,00,000.
    digits = rf"(?:(?:\d+|{grouped})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?"
    amount = rf"(?:{digits}(?:{_CURRENCY}|[{_SPACES}]?%)?)"
    signed = rf"[-+−]?(?:{_CURRENCY})?{amount}|{_CURRENCY}[-−]{amount}"
    # Accountants put a loss in brackets.
    pattern = re.compile(rf"{signed}|\((?:{_CURRENCY})?{amount}\)")
    return pattern, str.maketrans(f"{mark}−(", ".--", f"{thousands}{_SPACES}{_SIGNS}'’%)")


_FORMATS = {"point": _number_format(".", ","), "comma": _number_format(",", ".")}


def is_number(text: str) -> bool:
    return any(
        form.fullmatch(text) for form in (_FORMATS["point"][0], _FORMATS["comma"][0], _CLOCK)
    )


def is_date(text: str) -> bool:
    return _DATE.fullmatch(text.lower()) is not None


def read_numbers(
    table: Table, trained: Trained, decimal: str | None, advice: str = OTHER_USES
) -> list[Numbers]:
    """A gap is NaN. `advice` ends the error for a cell that is no number."""
    # Semicolons are what spreadsheets write where 1.234 means a thousand and more.
    is_plain = table.separator != ";" and set(trained.values()) <= {None, "point"}
    written = (cells for cells in trained if cells.plain_numbers is None)
    if not decimal and is_plain and not any("," in "".join(c.distinct) for c in written):
        decimal = "point"
    notations = _Notations("--decimal", ("point", "comma"), "a number", _numbers)
    columns = [Numbers(v, notation=n) for v, n in notations.read(table, trained, decimal, advice)]
    for cells, column in zip(trained, columns, strict=True):
        for row in (np.abs(column.values) > MAX_NUMBER).nonzero()[0][:1]:
            raise InputError(f"{table.quote(cells, row)}; the limit is ±{MAX_NUMBER:.2g}.")
    return columns


def read_dates(table: Table, trained: Trained, order: str | None, advice: str) -> list[Dates]:
    notations = _Notations("--dates", ("day-first", "month-first"), "a date", _dates)
    return [Dates(v, notation=n) for v, n in notations.read(table, trained, order, advice)]


class _Notations(NamedTuple):
    flag: str
    names: tuple[str, str]
    noun: str
    parse: Callable[[Cells, str], np.ndarray]
    """(N,) floats, with NaN for each cell that this notation cannot read."""

    def read(
        self, table: Table, trained: Trained, given: str | None, advice: str
    ) -> list[tuple[np.ndarray, str]]:
        """The values and the notation of each column.

        A cell that only one notation can read is read so, and proves that notation. The others
        follow the flag, else training, else the column's proof, else the table's. They are refused
        where that is lacking or contradicted.
        """
        names = [given] if given else self.names
        parsed = {cells: [self.parse(cells, name) for name in names] for cells in trained}
        for cells, values in parsed.items():
            if (is_unread := np.isnan(np.fmax(values[0], values[-1]))).any():
                for row in np.flatnonzero(is_unread & ~cells.gaps)[:1]:
                    place = table.quote(cells, row)
                    raise InputError(f"{place}, where {self.noun} is needed. {advice}")
        if given:
            return [(values, given) for (values,) in parsed.values()]
        proofs = {
            cells: {names[n] for n in (0, 1) if (np.isnan(both[n]) < np.isnan(both[1 - n])).any()}
            for cells, both in parsed.items()
        }
        chosen, of_table = {}, set().union(*proofs.values())
        for cells, saved in trained.items():
            known = {str(saved)}.intersection(names) or proofs[cells] or of_table
            chosen[cells] = min(known) if len(known) == 1 else EITHER
        is_contradicted = any(proofs[cells] - {chosen[cells]} for cells in trained)
        for cells in (each for each in trained if is_contradicted or chosen[each] == EITHER):
            for row in np.flatnonzero(np.abs(np.subtract(*parsed[cells])) > 0)[:1]:
                flags = " or ".join(f"{self.flag} {name}" for name in names)
                raise InputError(f"{table.quote(cells, row)}, which is ambiguous. Give {flags}.")
        ordered = (both[:: 1 if chosen[c] == names[0] else -1] for c, both in parsed.items())
        merged = [np.where(np.isnan(first), second, first) for first, second in ordered]
        return list(zip(merged, chosen.values(), strict=True))


def _numbers(cells: Cells, notation: str) -> np.ndarray:
    if cells.plain_numbers is not None and (cells.is_numeric or notation == "point"):
        return cells.plain_numbers
    pattern, plain = _FORMATS[notation]

    def number(text: str) -> float:
        if pattern.fullmatch(text):
            return float(text.translate(plain)) / (100 if "%" in text else 1)
        return _clock_seconds(text) if ":" in text else np.nan

    numbers = cells.map(number, float)
    if cells.values.dtype == object:  # No decimal mark applies to a cell that is stored as a float.
        stored = np.array([isinstance(each, float | Decimal | timedelta) for each in cells.values])
        numbers[stored & ~cells.gaps] = cells.texts[stored & ~cells.gaps].astype(float)
    return numbers


def _clock_seconds(text: str) -> float:
    """Of `9:05 PM`, `26:10:00` or `1 day, 2:10:00`, and NaN for anything else."""
    if (found := _CLOCK.fullmatch(text)) is None:
        return np.nan
    days, hours, minutes, seconds = (float(part or 0) for part in found.groups()[:4])
    if found[5]:
        hours = hours % 12 + 12 * (found[5].lower() == "pm")
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def _dates(cells: Cells, order: str) -> np.ndarray:
    if cells.values.dtype.kind == "M":
        return (cells.values.astype("M8[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s")
    return cells.map(lambda text: _seconds(text, order), float)


def _seconds(text: str, order: str) -> float:
    """Parsers such as dateutil's swap day and month at will, and move the century every year."""
    if text[4:5] == "-":
        with suppress(ValueError):  # Ten times as quick as what follows.
            moment = datetime.fromisoformat(text)
            return moment.timestamp() if moment.tzinfo else (moment - _EPOCH).total_seconds()
    if SERIAL_DATE.fullmatch(text):
        return round((float(text) - _SERIAL_OF_1970) * 86400, 3)
    if (found := _DATE.fullmatch(text.lower())) is None:
        return np.nan
    day, month, year = re.findall(r"\d+|[a-z]{3,}", found["day"])
    if day.isalpha() or (order == "month-first" and found["mark"] in ("-", "/")):
        day, month = month, day
    elif len(day) == 4:
        day, year = year, day
    century = 0 if len(year) == 4 else 2000 if int(year) < _CENTURY_TURNS_AT else 1900
    month = month if month.isdigit() else _MONTHS.index(month[:3]) + 1
    try:
        midnight = (datetime(century + int(year), int(month), int(day)) - _EPOCH).total_seconds()
    except ValueError:
        return np.nan
    zone = 3600 * int(found["hours"] or 0) + 60 * int(found["minutes"] or 0)
    time = _clock_seconds(found["time"].replace(",", ".")) if found["time"] else 0
    return midnight + time + (zone if found["sign"] == "-" else -zone)
