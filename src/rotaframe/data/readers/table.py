"""A table as it was written, column by column, before anything is made of it."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from rotaframe.data.matching import column_key
from rotaframe.errors import InputError, some

GAP_WORDS = frozenset(["", "?", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "\\n"])
"""What programs write, in some letter case, for a value that is missing."""

# These are gaps among numbers and dates, but fair names for a category.
_GAPS_AMONG_NUMBERS = GAP_WORDS | {"none", "missing", "-", "--", "–", "—", ".", "#div/0!", "-nan"}
_SAMPLE_SIZE = 1000
# Fewer numbers may be a telephone's, or an amount with its thousands apart.
_LIST_OF_NUMBERS = re.compile(r"\[?\s*([-+.\de]+[,\s]+){7}", re.IGNORECASE)
_NESTED = (list, tuple, dict, np.ndarray, bytes)


@dataclass(frozen=True, eq=False)
class Cells:
    """One column."""

    name: str
    values: np.ndarray
    """(N,) trimmed strings, numbers, moments in UTC, or objects of any types as in a workbook."""
    is_category: bool = False
    """Whether its format says so."""

    @classmethod
    def of(cls, name: object, values: Any) -> Self:
        """From a list, an array or a series."""
        if getattr(getattr(values, "dtype", None), "tz", None):
            values = values.dt.tz_convert(None)
        if isinstance(kind := getattr(values, "dtype", None), np.dtype) and kind.kind in "iufM":
            return cls(str(name), np.asarray(values))
        values = values.tolist() if hasattr(values, "tolist") else list(values)
        are_numbers = set(map(type, values)) <= {int, float}
        array = np.array(values) if are_numbers else np.fromiter(values, object)
        return cls(str(name), array, is_category=str(kind) == "category")

    @cached_property
    def key(self) -> str:
        return column_key(self.name)

    def is_named(self, keys: Iterable[str]) -> bool:
        # NumPy writes its header as a comment.
        return self.key in keys or self.key.lstrip("# ") in keys

    @cached_property
    def is_nested(self) -> bool:
        kinds = set(map(type, self.values)) if self.values.dtype == object else ()
        return any(issubclass(kind, _NESTED) for kind in kinds)

    @property
    def is_numeric(self) -> bool:
        return self.values.dtype.kind in "iuf"

    @cached_property
    def texts(self) -> np.ndarray:
        """(N,) the cells as a spreadsheet shows them, where the number 7 has no decimals."""
        return self._shown(self.values)

    @cached_property
    def plain_numbers(self) -> np.ndarray | None:
        """The cells as floats, if they are stored so or all written as programs write numbers."""
        if self.is_numeric:
            return self.values.astype(np.float32 if self.values.dtype == np.float32 else float)
        if self.is_nested or self.values.dtype.kind == "M":
            return None
        filled, numbers = self.texts[~self.gaps], np.full(len(self.values), np.nan)
        with suppress(ValueError):
            numbers[~self.gaps] = filled.astype(float)
            # Python would read the code 12_3 as a number.
            return numbers if (np.strings.find(filled, "_") < 0).all() else None
        return None

    @cached_property
    def vectors(self) -> np.ndarray | None:
        """(N, d) numbers, if each cell is a list of d of them, or is written as `[0.1, 0.2, …]`."""
        with suppress(ValueError):
            if self.is_nested:
                rows = np.array(self.values.tolist())
            elif _LIST_OF_NUMBERS.match(self.text(0)):
                rows = np.loadtxt((re.sub(r"[\[\],\s]", " ", t) for t in self.texts), ndmin=2)
            else:
                return None
            is_whole = rows.shape[:-1] == self.values.shape and rows.dtype.kind in "iuf"
            return rows if is_whole and rows.size else None
        return None

    @cached_property
    def gaps(self) -> np.ndarray:
        """(N,) whether a cell is missing, were this a column of numbers or dates."""
        if self.values.dtype.kind in "iufM":
            return np.isnan(self.values)
        # Only short cells that end in no digit need a closer look.
        gaps = ~np.strings.isdigit(np.strings.slice(self.texts, -1, None))
        gaps &= np.strings.str_len(self.texts) < 8
        gaps[gaps] = [text.lower() in _GAPS_AMONG_NUMBERS for text in self.texts[gaps].tolist()]
        return gaps

    @cached_property
    def sample(self) -> list[str]:
        """Some cells that are not gaps, from all over the column."""
        rows = np.flatnonzero(~self.gaps)
        return self._shown(self.values[rows[:: len(rows) // _SAMPLE_SIZE + 1]]).tolist()

    @cached_property
    def distinct(self) -> list[str]:
        return list(dict.fromkeys(self.texts.tolist()))

    @cached_property
    def codes(self) -> np.ndarray:
        """(N,) indices into `distinct`."""
        index = {text: code for code, text in enumerate(self.distinct)}
        return np.fromiter(map(index.__getitem__, self.texts.tolist()), int)

    def map(self, convert: Callable[[str], Any], dtype: Any = object) -> np.ndarray:
        """Each distinct cell is converted once, and equal cells share one object."""
        return np.fromiter(map(convert, self.distinct), dtype)[self.codes]

    def text(self, row: int) -> str:
        return self._shown(self.values[row : row + 1])[0]

    def keep(self, rows: np.ndarray | slice) -> Self:
        return replace(self, values=self.values[rows])

    def _shown(self, values: np.ndarray) -> np.ndarray:
        if self.is_nested and any(isinstance(each, _NESTED[:-1]) for each in values):
            raise InputError(f"The column {self.name!r} holds lists or records, not plain values.")
        if values.dtype.kind in "iuT":
            return values if values.dtype.kind == "T" else values.astype("T")
        written = [v.strip() if type(v) is str and v.isascii() else _written(v) for v in values]
        return np.array(written, "T")


@dataclass(frozen=True)
class Table:
    origin: str
    columns: list[Cells]
    lines: np.ndarray
    """(N,) each row's line in its file, or its number where there are no lines."""
    folder: Path | None = None
    """The folder that its file lies in."""
    separator: str | None = None
    label: str | None = None
    """The column that its format declares to be the class."""
    line_word: str = "line"
    empty_lines: Sequence[int] = ()
    """Rows of empty cells. They are not samples, but count in the `positions` of those below."""

    @classmethod
    def of(cls, origin: str, columns: list[Cells], folder: Path | None = None) -> Self:
        rows = np.arange(len(columns[0].values) if columns else 0)
        return cls(origin, columns, rows, folder, line_word="row")

    @classmethod
    def joined(cls, origin: str, parts: Sequence["Table"]) -> "Table":
        """The rows of the shards of one table."""
        first, columns = parts[0], []
        for part in (part for part in parts if part.keys != first.keys):
            raise InputError(f"{part.origin} has other columns than {first.origin}.")
        for place, cells in enumerate(first.columns):
            pieces = [part.columns[place].values for part in parts]
            kind = None if len({each.dtype for each in pieces}) == 1 else object
            columns.append(replace(cells, values=np.concatenate(pieces, dtype=kind)))
        return replace(cls.of(origin, columns, first.folder), separator=first.separator)

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def keys(self) -> list[str]:
        return [cells.key for cells in self.columns]

    @property
    def positions(self) -> np.ndarray:
        """(N,) each row's index, as pandas would give it."""
        return np.arange(len(self)) + np.searchsorted(self.empty_lines, self.lines)

    def listed(self, names: Iterable[str]) -> tuple[str, ...]:
        """The keys that a flag lists. Commas part them, unless a column's own name holds those."""
        parts = ([name] if column_key(name) in self.keys else name.split(",") for name in names)
        return tuple(filter(None, (column_key(part) for each in parts for part in each)))

    def find_all(self, flag: str, names: Iterable[str]) -> list[Cells]:
        return [cells for key in self.listed(names) if (cells := self.find(flag, key))]

    def find(self, flag: str, chosen: str | None, usual: Sequence[str] = ()) -> Cells | None:
        """The column named by a flag, or else the one with a usual name, the first for choice."""
        if chosen:
            usual = [column_key(chosen)]
        found = [cells for cells in self.columns if cells.is_named(usual[:1])]
        found = found or [cells for cells in self.columns if cells.is_named(usual)]
        if len(found) > 1 or (chosen and not found):
            problem = "more than one column" if found else "no column"
            raise InputError(
                f"{self.origin} has {problem} named {' or '.join(usual)}. Its columns are "
                f"{some(self.keys, 20)}. Name one in {flag}."
            )
        return found[0] if found else None

    def without(self, *unwanted: Cells | str | None) -> Self:
        """Without these columns, or those of these keys."""
        gone = set(unwanted)
        return replace(self, columns=[c for c in self.columns if gone.isdisjoint((c, c.key))])

    def keep(self, rows: np.ndarray | slice) -> Self:
        columns = [cells.keep(rows) for cells in self.columns]
        return replace(self, columns=columns, lines=self.lines[rows])

    def quote(self, cells: Cells, row: int) -> str:
        """A cell's place and content, for a message."""
        place = f"{self.origin}, {self.line_word} {self.lines[row]}, column {cells.key!r}"
        return f"{place} holds {cells.text(row)[:80]!r}"


def _written(value: Any) -> str:
    if isinstance(value, str):
        return value.strip().encode(errors="replace").decode()  # Without lone surrogates.
    if isinstance(value, bytes):
        return value.decode(errors="replace").strip()
    if isinstance(value, np.datetime64):
        return str(np.datetime_as_string(value, "auto")).removeprefix("NaT")
    with suppress(TypeError):  # pandas.NA has no truth value.
        if value is not None and value == value:
            value = value.total_seconds() if isinstance(value, timedelta) else value
            return str(value).removesuffix(".0" if isinstance(value, float | np.floating) else "")
    return ""
