"""Dates and times, as seconds since 1970. Those without a zone are taken as UTC."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rotaframe.data.kinds.numbers import Dates
from rotaframe.data.readers.notations import OTHER_USES, Notations
from rotaframe.data.readers.numbers import clock_seconds
from rotaframe.data.readers.table import Cells, Table

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?:{'|'.join(_MONTHS)})[a-z]*\.?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_YEAR = r"(?:\d{4}|\d\d)"
_DATE = re.compile(
    r"(?:[a-z]{3,9},? )?(?P<day>\d{4}[-/.]\d\d?[-/.]\d\d?"
    rf"|\d\d?(?P<mark>[-/]|\.(?=\d\d?\.\d{{4}}|\d\d\.))\d\d?(?P=mark){_YEAR}"
    rf"|{_DAY}[-. ]+{_MONTH}[-, ]+{_YEAR}|{_MONTH} {_DAY},? {_YEAR})"
    r"(?:(?:t|,? +)(?P<time>\d\d?:\d\d[\d:.,]*(?: ?[ap]m)?)"
    r" ?(?:z|utc|gmt)?(?:(?P<sign>[+-])(?P<hours>\d\d?):?(?P<minutes>\d\d)?)?)?"
)
SERIAL_DATE = re.compile(r"\d{5}(\.\d+)?")
"""The days since 30 December 1899, which a spreadsheet shows once a date has lost its format."""
_SERIAL_OF_1970 = 25569
_CENTURY_TURNS_AT = 69


def is_date(text: str) -> bool:
    return _DATE.fullmatch(text.lower()) is not None


def read_dates(
    table: Table, trained: Mapping[Cells, str | None], order: str | None, advice: str = OTHER_USES
) -> list[Dates]:
    """Read these columns, each beside the notation that training found for it. A gap is NaN."""
    notations = Notations("--dates", ("day-first", "month-first"), "a date", _parse)
    return [Dates(v, notation=n) for v, n in notations.read(table, trained, order, advice)]


def _parse(cells: Cells, order: str) -> np.ndarray:
    try:
        is_typed = pa.types.is_temporal(cells.values.type)
        values = cells.values if is_typed else pc.if_else(cells.gaps, None, cells.texts)
        moments = values.cast(pa.timestamp("us"), safe=False).cast(pa.int64())
        return moments.cast(pa.float64(), safe=False).to_numpy() / 1e6
    except pa.ArrowException:  # Arrow reads only ISO dates without a zone.
        return cells.map(lambda text: _seconds(text.lower(), order), float)


def _seconds(text: str, order: str) -> float:
    """Parsers such as dateutil's swap day and month at will, and move the century every year."""
    if SERIAL_DATE.fullmatch(text):
        return round((float(text) - _SERIAL_OF_1970) * 86400, 3)
    if (found := _DATE.fullmatch(text)) is None:
        return np.nan
    day, month, year = re.findall(r"\d+|[a-z]{3,}", found["day"])
    if day.isalpha() or (order == "month-first" and found["mark"] in ("-", "/")):
        day, month = month, day
    elif len(day) == 4:
        day, year = year, day
    century = 0 if len(year) == 4 else 2000 if int(year) < _CENTURY_TURNS_AT else 1900
    month = month if month.isdigit() else _MONTHS.index(month[:3]) + 1
    try:
        midnight = datetime(century + int(year), int(month), int(day), tzinfo=UTC).timestamp()
    except ValueError:
        return np.nan
    zone = 3600 * int(found["hours"] or 0) + 60 * int(found["minutes"] or 0)
    time = clock_seconds(found["time"].replace(",", ".")) if found["time"] else 0
    return midnight + time + (zone if found["sign"] == "-" else -zone)
