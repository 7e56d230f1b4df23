"""Dates and times, as seconds since 1970. Those without a zone are taken as UTC."""

import math
import re
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser

from rotaframe.data.readers.table import Cells, Table
from rotaframe.errors import InputError

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d{1,2}(?:st|nd|rd|th)?"
_YEAR = r"(?:\d{4}|\d\d)"
_DATE = re.compile(
    rf"(?:[a-z]{{3,9}},? )?(?:"
    rf"(?P<year>\d{{4}})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)"
    rf"|(?P<first>\d\d?)(?P<mark>[-/]|\.(?=\d\d?\.\d{{4}}|\d\d\.))(?P<second>\d\d?)(?P=mark)"
    rf"(?P<last>{_YEAR})"
    rf"|(?P<worded>{_DAY}[-. ]+{_MONTH}[-, ]+{_YEAR}|{_MONTH} {_DAY},? {_YEAR})"
    r")(?:(?:T|,? +)(?P<time>\d\d?:\d\d[\d:.,]*(?: ?[ap]m)?(?: ?(?:Z|UTC|GMT|[+-][\d:]+))?))?",
    re.IGNORECASE,
)
_CENTURY_TURNS_AT = 69
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def is_date(text: str) -> bool:
    return _DATE.fullmatch(text) is not None


def read_dates(table: Table, columns: list[Cells], order: str | None) -> list[np.ndarray]:
    """Read these columns by the one order of day and month that fits them all. A gap is NaN."""
    orders = [order] if order else ["day-first", "month-first"]
    readings = [[_read(cells, each) for cells in columns] for each in orders]

    def faults(reading: list[np.ndarray]) -> list[tuple[Cells, Any]]:
        pairs = zip(columns, reading, strict=True)
        return [(c, row) for c, each in pairs for row in np.flatnonzero(np.isnan(each) & ~c.gaps)]

    best, *others = sorted(readings, key=lambda reading: len(faults(reading)))
    for cells, row in faults(best)[:1]:
        raise InputError(
            f"{table.quote(cells, row)}, where a date is needed. If the column holds no dates, "
            "name it in --category-columns or --ignore-columns."
        )
    if others and not faults(others[0]):
        for cells, one, other in zip(columns, best, others[0], strict=True):
            for row in np.flatnonzero((one != other) & ~cells.gaps)[:1].tolist():
                raise InputError(
                    f"{table.quote(cells, row)}, whose day and month could be either way round. "
                    "Give --dates day-first or --dates month-first."
                )
    return best


def _read(cells: Cells, order: str) -> np.ndarray:
    try:
        is_typed = pa.types.is_temporal(cells.values.type)
        values = cells.values if is_typed else pc.if_else(cells.gaps, None, cells.texts)
        moments = pc.cast(values, pa.timestamp("us"), safe=False)
        return pc.cast(pc.cast(moments, pa.int64()), pa.float64(), safe=False).to_numpy() / 1e6
    except pa.ArrowException:  # Arrow reads only ISO dates without a zone.
        return cells.map(lambda text: _seconds(text, order), float)


def _seconds(text: str, order: str) -> float:
    if (found := _DATE.fullmatch(text)) is None:
        return math.nan
    try:
        day = _day(found, order)
        moment = _at_time(day, found["time"]) if found["time"] else day
        return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH).total_seconds()
    except (ValueError, OverflowError):
        return math.nan


def _day(found: re.Match[str], order: str) -> datetime:
    """dateutil would swap day and month wherever the stated order does not fit."""
    if found["worded"]:
        return parser.parse(found["worded"], dayfirst=found["worded"][0].isdigit())
    if found["year"]:
        return datetime(int(found["year"]), int(found["month"]), int(found["day"]))
    day, month, year = int(found["first"]), int(found["second"]), int(found["last"])
    if order == "month-first" and found["mark"] != ".":
        day, month = month, day
    if len(found["last"]) == 2:
        year += 2000 if year < _CENTURY_TURNS_AT else 1900
    return datetime(year, month, day)


def _at_time(day: datetime, time: str) -> datetime:
    try:
        return datetime.fromisoformat(f"{day.date()}T{time}")
    except ValueError:  # dateutil knows 9:05 PM too, but takes fifty times as long.
        return parser.parse(time, default=day)
