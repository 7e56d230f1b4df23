"""A table as it was written, column by column, before anything is made of it."""

import contextlib
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rotaframe.data.matching import column_key
from rotaframe.errors import InputError, first_line, some

GAP_WORDS = frozenset(["", "?", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "\\n"])
"""What programs write, in some letter case, for a value that is missing."""

# These are gaps among numbers and dates, but fair names for a category.
_GAPS_AMONG_NUMBERS = GAP_WORDS | {"none", "missing", "-", "--", "–", "—", ".", "#div/0!", "-nan"}
_SAMPLE_SIZE = 1000
# Fewer numbers may be a telephone's, or an amount with its thousands apart.
_LIST_OF_NUMBERS = re.compile(r"\[?\s*([-+.\de]+[,\s]+){7}", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Cells:
    """One column: trimmed strings, or whatever type its format gave it."""

    name: str
    values: pa.ChunkedArray
    stored_numbers: np.ndarray | None = None
    """Of a mixture, the cells that are numbers, to which no decimal mark applies; otherwise NaN."""
    is_category: bool = False
    """Whether its format says so."""

    @classmethod
    def of(cls, name: object, values: Any) -> Self:
        """From a list, an array or a series."""
        try:
            typed = values if hasattr(values, "chunks") else pa.array(values, from_pandas=True)
        except (pa.ArrowException, OverflowError, UnicodeError):
            return cls.mixed(name, list(values))
        # Intervals, periods and UUIDs mean little once Arrow has taken them apart.
        if re.search(r"extension<(pandas|arrow\.uuid)", str(kind := typed.type)):
            return cls.mixed(name, values.to_pylist() if typed is values else list(values))
        typed = typed if hasattr(typed, "chunks") else pa.chunked_array([typed])
        if is_category := pa.types.is_dictionary(kind):
            kind = kind.value_type
            typed = typed.cast(pa.dictionary(pa.int32(), _plain_type(kind)))
        if pa.types.is_duration(kind):
            return cls(str(name), pc.divide(typed, pa.scalar(1, pa.duration("s"))))
        return cls(str(name), typed.cast(_plain_type(kind)), is_category=is_category)

    @classmethod
    def mixed(cls, name: object, values: Sequence[Any]) -> Self:
        """From values of several types, as in a workbook."""
        values = [v.total_seconds() if isinstance(v, timedelta) else v for v in values]
        numbers = [v if isinstance(v, float) or type(v) is int else np.nan for v in values]
        texts = pa.chunked_array([list(map(_as_written, values))], pa.string())
        return cls(str(name), texts, np.array(numbers, float))

    @cached_property
    def key(self) -> str:
        return column_key(self.name)

    def is_named(self, keys: Iterable[str]) -> bool:
        # NumPy writes its header as a comment.
        return self.key in keys or self.key.lstrip("# ") in keys

    @property
    def is_nested(self) -> bool:
        return pa.types.is_nested(self.values.type) or "binary" in str(self.values.type)

    @property
    def is_numeric(self) -> bool:
        kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
        return any(is_kind(self.values.type) for is_kind in kinds)

    @cached_property
    def texts(self) -> pa.ChunkedArray:
        """The cells as a spreadsheet shows them, where the number 7 has no decimals."""
        return self._shown(self.values)

    @cached_property
    def plain_numbers(self) -> np.ndarray | None:
        """The cells as floats, if they are stored so or all written as programs write numbers."""
        if self.is_numeric:
            kind = self.values.type if self.values.type == pa.float32() else pa.float64()
            return self.values.cast(kind, safe=False).to_numpy()
        with contextlib.suppress(pa.ArrowInvalid):
            if pa.types.is_string(self.values.type):
                return pc.if_else(self.gaps, None, self.texts).cast(pa.float64()).to_numpy()
        return None

    @cached_property
    def float_lists(self) -> pa.ChunkedArray | None:
        """The cells as lists of floats, if they are stored so or written so: `[0.1, 0.2, …]`."""
        if self.is_nested:
            inner = getattr(self.values.type, "value_type", None)
            return self.values if inner is not None and pa.types.is_floating(inner) else None
        if not _LIST_OF_NUMBERS.match(self.text(0)):
            return None
        spaced = pc.utf8_trim_whitespace(pc.replace_substring_regex(self.texts, r"[\[\],]", " "))
        try:
            return pc.utf8_split_whitespace(spaced).cast(pa.list_(pa.float64()))
        except pa.ArrowInvalid:
            return None

    @cached_property
    def gaps(self) -> np.ndarray:
        """(N,) whether a cell is missing, were this a column of numbers or dates."""
        if self.is_numeric:
            return self.values.is_null(nan_is_null=True).to_numpy()
        return pc.is_in(pc.ascii_lower(self.texts), pa.array(_GAPS_AMONG_NUMBERS)).to_numpy()

    @cached_property
    def sample(self) -> list[str]:
        """Some cells that are not gaps, from all over the column."""
        rows = np.flatnonzero(~self.gaps)
        return self._shown(self.values.take(rows[:: len(rows) // _SAMPLE_SIZE + 1])).to_pylist()

    @cached_property
    def distinct(self) -> list[str]:
        return pc.unique(self.texts).to_pylist()

    @cached_property
    def codes(self) -> np.ndarray:
        """(N,) indices into `distinct`."""
        return pc.index_in(self.texts, pa.array(self.distinct, pa.string())).to_numpy().astype(int)

    def map(self, convert: Callable[[str], Any], dtype: Any = object) -> np.ndarray:
        """Each distinct cell is converted once, and equal cells share one object."""
        return np.array(list(map(convert, self.distinct)), dtype)[self.codes]

    def text(self, row: int) -> str:
        return self._shown(self.values[row : row + 1])[0].as_py()

    def keep(self, rows: np.ndarray | slice) -> Self:
        """The rows of a mask or a slice."""
        values = self.values[rows] if isinstance(rows, slice) else self.values.filter(rows)
        stored = None if self.stored_numbers is None else self.stored_numbers[rows]
        return replace(self, values=values, stored_numbers=stored)

    def _shown(self, values: pa.ChunkedArray) -> pa.ChunkedArray:
        if pa.types.is_boolean(values.type):
            values = pc.if_else(values, "True", "False")
        try:
            return pc.utf8_trim_whitespace(values.cast(pa.string())).fill_null("")
        except pa.ArrowException as error:
            raise InputError(
                f"The column {self.name!r} holds {values.type}, not one plain value a row: "
                f"{first_line(error)}."
            ) from error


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
        first = parts[0]
        forms = [[(cells.name, cells.values.type) for cells in part.columns] for part in parts]
        for part in (part for part, form in zip(parts, forms, strict=True) if form != forms[0]):
            raise InputError(f"{part.origin} has other columns than {first.origin}.")
        columns = [
            replace(
                cells,
                values=pa.chunked_array(c for p in parts for c in p.columns[n].values.chunks),
                stored_numbers=None,
            )
            for n, cells in enumerate(first.columns)
        ]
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
        """The rows of a mask or a slice."""
        columns = [cells.keep(rows) for cells in self.columns]
        return replace(self, columns=columns, lines=self.lines[rows])

    def quote(self, cells: Cells, row: int) -> str:
        """A cell's place and content, for a message."""
        place = f"{self.origin}, {self.line_word} {self.lines[row]}, column {cells.key!r}"
        return f"{place} holds {cells.text(row)[:80]!r}"


def _plain_type(kind: pa.DataType) -> pa.DataType:
    """One type for each sort of value, of the several that pandas, Polars and Parquet use."""
    kind = getattr(kind, "storage_type", kind)
    if pa.types.is_struct(kind):
        return pa.struct((each.name, _plain_type(each.type)) for each in kind)
    if pa.types.is_nested(kind) and hasattr(kind, "value_type"):
        return pa.large_list(_plain_type(kind.value_type))
    if pa.types.is_timestamp(kind):  # It is stored in UTC, whatever its zone.
        return pa.timestamp(kind.unit)
    plain = dict.fromkeys((pa.string_view(), pa.large_string(), pa.null()), pa.string())
    return (plain | {pa.binary_view(): pa.large_binary(), pa.float16(): pa.float32()}).get(
        kind, kind
    )


def _as_written(value: object) -> str:
    with contextlib.suppress(TypeError, ValueError):  # pandas.NA has no truth value.
        if value is not None and value == value:
            text = str(value).removesuffix(".0" if isinstance(value, float) else "")
            return text.strip().encode(errors="replace").decode()
    return ""
