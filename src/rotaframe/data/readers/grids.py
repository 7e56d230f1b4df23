"""From a CSV, TSV or workbook, as people save them, to columns that have no names yet."""

import csv
import io
import re
from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rotaframe.data.readers.decoding import format_of, read_bytes, read_text
from rotaframe.data.readers.numbers import is_number
from rotaframe.data.readers.table import Cells, Table
from rotaframe.data.reading import Reading
from rotaframe.errors import InputError, first_line, look_up

_SEPARATORS = [",", ";", "\t", "|"]
_OPEN_QUOTE = re.compile(r'(?:^|\t) *"(?:[^"\n]|"")*+$', re.MULTILINE)
_LINES_TO_SNIFF = 50
_ROWS_ON_TOP = 50
_CHARACTERS_TO_SNIFF = 2**16
_CELLS_AT_ONCE = 200_000
_CHARACTERS_AT_ONCE = 2**20
_LONGEST_CELL = 2**30


@dataclass(frozen=True)
class Grid:
    table: Table
    """Every row that is not empty, padded to one width."""
    widths: np.ndarray
    """(N,) the number of cells that each row was written with."""

    @cached_property
    def top_rows(self) -> list[tuple[str, ...]]:
        columns = (cells.values[:_ROWS_ON_TOP].to_pylist() for cells in self.table.columns)
        return list(zip(*columns, strict=True))


def read_sheets(path: Path, sheet: str | None) -> dict[str, Grid]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(read_bytes(path)))
        names = {name: name for name in workbook.sheet_names}
        grids = {}
        for name in names if sheet is None else [look_up("sheet", sheet, names)]:
            rows = workbook.get_sheet_by_name(name).to_python(skip_empty_area=False)
            columns = list(map(_workbook_cells, zip(*rows, strict=True)))
            table = Table(str(path), columns, np.arange(len(rows)) + 1, path.parent)
            grids[name] = _without_empty_rows(table, np.full(len(rows), len(columns)))
    except CalamineError as error:
        raise InputError(f"Cannot read {path} as a workbook: {first_line(error)}.") from error
    return grids


def read_delimited(path: Path, reading: Reading) -> Grid:
    text = read_text(path, reading.encoding)
    separator = "\t" if reading.separator in ("tab", r"\t") else reading.separator
    if declared := re.match(r'"?sep=(.)"?\n', text, re.IGNORECASE):
        separator, text = separator or declared[1], text[declared.end() - 1 :]
    separator = separator or _sniff(path, text)
    if separator == " ":
        return split_lines(path, map(str.strip, lines_of(text)), separator)
    if separator == "\t" and _has_bare_quotes(text):
        return split_lines(path, lines_of(text), separator, quoting=csv.QUOTE_NONE)
    return split_lines(path, lines_of(text), separator)


def split_lines(path: Path, lines: Iterable[str], separator: str, **dialect: Any) -> Grid:
    """Python's parser takes ragged rows, which Arrow's does not. Arrow holds what it gives."""
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    blocks: list[list[pa.Array]] = []
    numbers, widths = array("q"), array("q")
    # The garbage collector would walk lists again and again, but lets go of tuples of strings.
    rows: list[tuple[str, ...]] = []
    try:
        # The closing line stays a row of its own unless an open quote has swallowed it.
        closed = chain(lines, ["end"])
        reader = csv.reader(closed, delimiter=separator, skipinitialspace=True, **dialect)
        for row in reader:
            if len(rows) * len(row) >= _CELLS_AT_ONCE:
                blocks.append(_transposed(rows))
                rows = []
            if row:
                rows.append(tuple(row))
                numbers.append(reader.line_num)
                widths.append(len(row))
    except (csv.Error, TypeError, ValueError) as error:
        raise InputError(f"Cannot read {path} as a table: {error}.") from error
    del numbers[-1], widths[-1]
    if rows.pop() != ("end",):
        line = numbers[-1] + 1 if numbers else 1
        raise InputError(f"{path}, line {line}: a quote is opened and never closed.")
    if rows:
        blocks.append(_transposed(rows))
    width = max(widths, default=0)
    padded = [block + [pa.repeat("", len(block[0]))] * (width - len(block)) for block in blocks]
    columns = [Cells("", pa.chunked_array(parts)) for parts in zip(*padded, strict=True)]
    table = Table(str(path), columns, np.array(numbers, int), path.parent, separator)
    return _without_empty_rows(table, np.array(widths, int))


def lines_of(text: str) -> Iterator[str]:
    """A piece at a time, since `StringIO` holds four bytes for each character."""
    start = 0
    while start < len(text):
        end = text.find("\n", start + _CHARACTERS_AT_ONCE) + 1 or len(text)
        yield from io.StringIO(text[start:end])
        start = end


def _transposed(rows: list[tuple[str, ...]]) -> list[pa.Array]:
    columns = zip_longest(*rows, fillvalue="")
    return [pc.utf8_trim_whitespace(pa.array(cells, pa.string())) for cells in columns]


def _sniff(path: Path, text: str) -> str:
    import clevercsv

    lines = list(islice(filter(str.strip, lines_of(text)), _LINES_TO_SNIFF))
    while len(lines) > 5 and sum(map(len, lines)) > _CHARACTERS_TO_SNIFF:
        lines.pop()
    sample = "".join(lines)
    # Texts and decimal commas hold separators too, but a header holds only the real one.
    on_top = [each for each in _SEPARATORS if each in "".join(lines[:1])]
    if len(on_top) == 1 and _splits_evenly(lines, on_top[0]):
        return on_top[0]
    present = [separator for separator in _SEPARATORS if separator in sample]
    if not present and format_of(path) != ".csv" and _are_in_spaced_columns(lines):
        return " "
    if len(present) < 2:
        return (present or _SEPARATORS)[0]
    dialect = clevercsv.Detector().detect(sample, delimiters=present, method="consistency")
    if dialect is None or not dialect.delimiter:
        raise InputError(f"Cannot tell what separates the columns of {path}. Give --separator.")
    return dialect.delimiter


def _are_in_spaced_columns(lines: list[str]) -> bool:
    """Sentences may be of one length too, but do not all have a number in the same place."""
    rows = [line.split() for line in lines]
    if len(set(map(len, rows))) != 1 or len(rows) < 3 or len(rows[0]) < 2:
        return False
    return any(all(map(is_number, column)) for column in zip(*rows[1:], strict=True))


def _has_bare_quotes(text: str) -> bool:
    """Many TSVs quote nothing, so a text that opens a quote must not swallow the rows below."""
    if _OPEN_QUOTE.search(text) is None:
        return False
    return len({line.count("\t") for line in lines_of(text) if line.strip()}) == 1


def _splits_evenly(lines: list[str], separator: str) -> bool:
    try:
        rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return False
    # The last row may have been cut off within its quotes.
    return len(set(map(len, rows[:-1] if len(rows) > 2 else rows))) == 1


def _workbook_cells(values: tuple[Any, ...]) -> Cells:
    numbers = np.array([each if type(each) in (int, float) else np.nan for each in values], float)
    texts = [
        str(int(number) if number.is_integer() else each).strip()
        for each, number in zip(values, numbers.tolist(), strict=True)
    ]
    return Cells("", pa.chunked_array([texts], pa.string()), numbers)


def _without_empty_rows(table: Table, widths: np.ndarray) -> Grid:
    is_filled = np.zeros(len(table), bool)
    for cells in table.columns:
        is_filled |= pc.not_equal(cells.values, "").to_numpy()
        if is_filled.all():
            return Grid(table, widths)
    filled = replace(table.keep(is_filled), empty_lines=table.lines[~is_filled].tolist())
    return Grid(filled, widths[is_filled])
