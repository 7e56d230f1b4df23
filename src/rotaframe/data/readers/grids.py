"""From a CSV, TSV or workbook, as people save them, to rows of cells."""

import csv
import io
import re
from pathlib import Path

from rotaframe.console import say
from rotaframe.data.limits import MAX_ROWS
from rotaframe.data.reading import Reading
from rotaframe.errors import InputError, first_line, look_up

Cell = str | float
"""Trimmed text, or a workbook's number."""
Grid = list[tuple[int, list[Cell]]]
"""The rows that are not empty, each with its line number."""

WORKBOOK_SUFFIXES = {".xlsx", ".xlsm", ".xls", ".ods"}

_SEPARATORS = [",", ";", "\t", "|"]
_LINES_TO_SNIFF = 50


def read_grids(path: Path, reading: Reading) -> tuple[dict[str, Grid], str | None]:
    """A workbook's sheets by name, or a text file's one grid and its separator."""
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        return _read_workbook(path, reading.sheet), None
    text = read_text(path, reading.encoding)
    separator = "\t" if reading.separator in ("tab", r"\t") else reading.separator
    if declared := re.match(r"sep=(.)\n", text, re.IGNORECASE):
        separator, text = separator or declared[1], text[declared.end() - 1 :]
    try:
        delimiter = separator or _sniff(path, text)
        # The closing line stays a row of its own unless an open quote has swallowed it.
        lines = io.StringIO(f"{text}\nend")
        rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        numbered: Grid = [(rows.line_num, [cell.strip() for cell in row]) for row in rows]
        if numbered.pop()[1] != ["end"]:
            line = numbered[-1][0] + 1 if numbered else 1
            raise InputError(f"{path}, line {line}: a quote is opened and never closed.")
        return {"": _without_empty_rows(numbered)}, delimiter
    except (csv.Error, TypeError) as error:
        raise InputError(f"Cannot read {path} as a table: {error}.") from error


def read_text(path: Path, encoding: str | None) -> str:
    """A file's text, with every kind of line end as a newline."""
    import chardet

    raw = path.read_bytes()
    if raw.count(b"\n") > MAX_ROWS:
        raise InputError(f"{path} has more than {MAX_ROWS:,} rows, which is the limit.")
    try:
        try:
            text = raw.decode(encoding or "utf-8")
        except UnicodeDecodeError:
            if encoding or not (encoding := chardet.detect(raw)["encoding"]):
                raise
            say(
                f"{path} is not UTF-8; reading it as {encoding}. If that is wrong, give --encoding."
            )
            text = raw.decode(encoding)
    except (UnicodeDecodeError, LookupError) as error:
        raise InputError(f"Cannot read {path} as text ({error}). Give its --encoding.") from error
    if "\0" in text:
        raise InputError(
            f"{path} is not text in a known encoding. If it is UTF-16, give --encoding."
        )
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def as_text(cell: Cell) -> str:
    """A cell as it looks in a spreadsheet, where the number 7 has no decimals."""
    return cell if isinstance(cell, str) else str(int(cell) if cell.is_integer() else cell)


def _sniff(path: Path, text: str) -> str:
    import clevercsv

    lines = [line for line in text.split("\n", 4 * _LINES_TO_SNIFF)[:-1] or [text] if line.strip()]
    sample = "\n".join(lines[:_LINES_TO_SNIFF])
    present = [separator for separator in _SEPARATORS if separator in sample]
    if len(present) < 2:
        return (present or _SEPARATORS)[0]
    dialect = clevercsv.Detector().detect(sample, delimiters=present, method="consistency")
    if dialect is None or not dialect.delimiter:
        raise InputError(f"Cannot tell what separates the columns of {path}. Give --separator.")
    return dialect.delimiter


def _read_workbook(path: Path, sheet: str | None) -> dict[str, Grid]:
    from python_calamine import CalamineError, CalamineWorkbook

    def cell(value: object) -> Cell:
        is_number = isinstance(value, int | float) and not isinstance(value, bool)
        return float(value) if is_number else str(value).strip()  # type: ignore[arg-type]

    try:
        workbook = CalamineWorkbook.from_path(path)
        names = {name: name for name in workbook.sheet_names}
        grids = {}
        for name in names if sheet is None else [look_up("sheet", sheet, names)]:
            rows = workbook.get_sheet_by_name(name).to_python(skip_empty_area=False)
            numbered = [(number, list(map(cell, row))) for number, row in enumerate(rows, start=1)]
            grids[name] = _without_empty_rows(numbered)
    except CalamineError as error:
        raise InputError(f"Cannot read {path} as a workbook: {first_line(error)}.") from error
    return grids


def _without_empty_rows(rows: Grid) -> Grid:
    return [(line, cells) for line, cells in rows if any(cell != "" for cell in cells)]
