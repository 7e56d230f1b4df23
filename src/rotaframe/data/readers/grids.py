"""From a CSV, TSV or workbook, as people save them, to columns that have no names yet."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from rotaframe.data.readers.decoding import format_of, read_bytes, read_text
from rotaframe.data.readers.table import Cells, Table
from rotaframe.data.readers.values import is_number
from rotaframe.data.reading import Reading
from rotaframe.errors import InputError, first_line, look_up

_SEPARATORS = ("\t", ";", "|", ",")
"""Texts and decimal commas hold the last, so it comes last between equals."""
_OPEN_QUOTE = re.compile(r'(?:^|\t) *"(?:[^"\n]|"")*+$', re.MULTILINE)
_OTHER_FORMATS = {
    "in LIBSVM's (SVMlight's) format": r"(#.*\n)*([-+.,\d]+( +(qid|\d+):[-+.\de]+)+ *(#.*)?\n){3}",
    "HTML or XML": r"\s*<(\?xml|!doctype|html|table)",
    "only a Git LFS pointer to a file": r"version https://git-lfs",
    "a Matrix Market file": "%%MatrixMarket",
}
_LINES_TO_SNIFF = 50
_ROWS_ON_TOP = 50
_CELLS_AT_ONCE = 50_000
_LONGEST_CELL = 2**30


@dataclass(frozen=True)
class Grid:
    table: Table
    """Every row that is not empty, padded to one width."""
    widths: np.ndarray
    """(N,) the number of cells that each row was written with."""

    @cached_property
    def top_rows(self) -> list[tuple[str, ...]]:
        columns = (cells.texts[:_ROWS_ON_TOP].tolist() for cells in self.table.columns)
        return list(zip(*columns, strict=True))


def read_sheets(path: Path, sheet: str | None) -> dict[str, Grid]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(read_bytes(path)))
        names = {name: name for name in workbook.sheet_names}
        grids = {}
        for name in names if sheet is None else [look_up("sheet", sheet, names)]:
            rows = workbook.get_sheet_by_name(name).to_python(skip_empty_area=False)
            columns = [Cells.of("", cells) for cells in zip(*rows, strict=True)]
            table = Table(str(path), columns, np.arange(len(rows)) + 1, path.parent)
            grids[name] = _without_empty_rows(table, np.full(len(rows), len(columns)))
    except CalamineError as error:
        raise InputError(f"Cannot read {path} as a workbook: {first_line(error)}.") from error
    return grids


def read_delimited(path: Path, reading: Reading) -> Grid:
    text = read_text(path, reading.encoding)
    for name in (name for name, start in _OTHER_FORMATS.items() if re.match(start, text, re.I)):
        raise InputError(f"{path} is {name}, which is not read. Save the data as CSV or Parquet.")
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    separator = "\t" if reading.separator in ("tab", r"\t") else reading.separator
    if declared := re.match(r'"?sep=(.)"?\n', text, re.IGNORECASE):
        separator, text = separator or declared[1], text[declared.end() - 1 :]
    separator = separator or _sniff(path, text)
    lines = map(str.strip, lines_of(text)) if separator == " " else lines_of(text)
    is_unquoted = separator == "\t" and _has_bare_quotes(text)
    return grid_of(path, _split(path, lines, separator, is_unquoted), separator)


def grid_of(path: Path, rows: Iterable[tuple[int, Sequence[str]]], separator: str | None) -> Grid:
    """From each row's line and cells. NumPy's strings take a quarter of the room of Python's."""
    rows, blocks, lines, widths = iter(rows), [], list[int](), list[int]()
    for first in rows:
        numbers, block = zip(first, *islice(rows, _CELLS_AT_ONCE // len(first[1])), strict=True)
        filled = zip_longest(*block, fillvalue="")
        blocks.append(np.array([list(map(str.strip, cells)) for cells in filled], "T"))
        lines += numbers
        widths += map(len, block)
    whole, start = np.zeros((max(widths, default=0), len(lines)), "T"), 0
    for each in blocks:
        whole[: len(each), start : (start := start + each.shape[1])] = each
    columns = [Cells("", cells) for cells in whole]
    table = Table(str(path), columns, np.array(lines, int), path.parent, separator)
    return _without_empty_rows(table, np.array(widths, int))


def _split(
    path: Path, lines: Iterable[str], separator: str, is_unquoted: bool = False
) -> Iterator[tuple[int, list[str]]]:
    quoting: Any = csv.QUOTE_NONE if is_unquoted else csv.QUOTE_MINIMAL
    number, row = 0, list[str]()
    try:
        # The closing line stays a row of its own unless an open quote has swallowed it.
        closed = chain(lines, ["end"])
        reader = csv.reader(closed, delimiter=separator, skipinitialspace=True, quoting=quoting)
        for following in reader:
            if row:
                yield number, row
            start, number, row = number + 1, reader.line_num, following
    except (csv.Error, TypeError, ValueError) as error:
        raise InputError(f"Cannot read {path} as a table: {error}.") from error
    if row != ["end"]:
        raise InputError(f"{path}, line {start}: a quote is opened and never closed.")


def lines_of(text: str) -> Iterator[str]:
    """`StringIO` would hold four bytes for each character."""
    return (line[0] for line in re.finditer(r".*\n|.+", text))


def _sniff(path: Path, text: str) -> str:
    """The separator that gives the most rows of one width."""
    lines = list(islice(filter(str.strip, lines_of(text)), _LINES_TO_SNIFF))

    def even_rows(separator: str) -> int:
        rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        return max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)

    if even_rows(best := max(_SEPARATORS, key=even_rows)):
        return best
    # Sentences may be of one length too, but do not all have a number in the same place.
    words = [line.split() for line in lines[1:]]
    is_even = len(words) > 1 and len(set(map(len, words))) == 1 and len(words[0]) > 1
    columns = zip(*words, strict=True) if is_even and format_of(path) != ".csv" else ()
    return " " if any(all(map(is_number, column)) for column in columns) else ","


def _has_bare_quotes(text: str) -> bool:
    """Many TSVs quote nothing, so a text that opens a quote must not swallow the rows below."""
    if _OPEN_QUOTE.search(text) is None:
        return False
    return len({line.count("\t") for line in lines_of(text) if line.strip()}) == 1


def _without_empty_rows(table: Table, widths: np.ndarray) -> Grid:
    is_filled = np.zeros(len(table), bool)
    for cells in table.columns:
        is_filled |= cells.texts != ""
        if is_filled.all():
            return Grid(table, widths)
    filled = replace(table.keep(is_filled), empty_lines=table.lines[~is_filled].tolist())
    return Grid(filled, widths[is_filled])
