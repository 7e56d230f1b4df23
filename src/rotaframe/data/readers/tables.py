"""Tables of path and label, or of numeric features and a label."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath

import numpy as np

from rotaframe.console import say, warn
from rotaframe.data.kinds.column import Schema
from rotaframe.data.kinds.decode import IMAGE_SUFFIXES
from rotaframe.data.kinds.images import Images
from rotaframe.data.kinds.numbers import Numbers
from rotaframe.data.kinds.pictures import ImageFile
from rotaframe.data.matching import column_key, find_columns
from rotaframe.data.readers.folders import SPLIT_NAMES
from rotaframe.data.readers.grids import Cell, Grid, as_text, read_grids
from rotaframe.data.readers.locating import Locator
from rotaframe.data.readers.numbers import read_numbers
from rotaframe.data.reading import Reading
from rotaframe.data.samples import Columns, Samples, Splits
from rotaframe.errors import InputError, some

_LABEL_NAMES = ("label", "labels", "class", "class name", "category", "species", "target")
_PATH_NAMES = (
    "path",
    "file",
    "filename",
    "file name",
    "filepath",
    "file path",
    "image",
    "image path",
)
_ROW_NUMBER_NAMES = ("id", "index", "unnamed: 0")
_ROWS_TO_SEARCH = 50
_STARTS_A_NUMBER = re.compile(r"\W*\d")


@dataclass(frozen=True)
class _Table:
    path: Path
    separator: str | None
    header: list[str]
    """Column names, folded by `column_key`."""
    rows: Grid

    def find(self, flag: str, chosen: str | None, usual: Sequence[str]) -> int | None:
        """The column named by a flag, or else the one with a usual name, the first for choice."""
        wanted = (
            [column_key(chosen)] if chosen else [usual[0]] if usual[0] in self.header else usual
        )
        found = [column for column, name in enumerate(self.header) if name in wanted]
        if len(found) > 1 or (chosen and not found):
            problem = "more than one column" if found else "no column"
            raise InputError(
                f"{self.path} has {problem} named {' or '.join(wanted)}. Its columns are "
                f"{some(self.header, 20)}. Name one in {flag}."
            )
        return found[0] if found else None

    def without(self, names: Iterable[str], column: int) -> "_Table":
        """The table with these columns' names blanked, so that nothing finds them."""
        keys = set(map(column_key, names))
        return replace(
            self,
            header=[
                "" if i == column or name in keys else name for i, name in enumerate(self.header)
            ],
        )

    def texts(self, column: int) -> list[str]:
        return [as_text(cells[column]) for _, cells in self.rows]


def read_table(path: Path, reading: Reading) -> Splits:
    table = _open(path, reading, [reading.label_column] if reading.label_column else _LABEL_NAMES)
    label = table.find("--label-column", reading.label_column, _LABEL_NAMES)
    assert label is not None
    if unlabelled := [line for line, cells in table.rows if cells[label] == ""]:
        warn(f"{path}: left out rows without a label, on lines {some(unlabelled)}.")
        table = replace(table, rows=[row for row in table.rows if row[1][label] != ""])
    if not table.rows:
        raise InputError(f"{path} has no labelled rows.")
    # A column has one role at most, and none if it is ignored.
    table = table.without(reading.ignore_columns, label)
    group = table.find("--group-column", reading.group_column, ["group"])
    split = table.find("--ignore-columns", None, ["split"])

    columns = _read_inputs(table, reading, used={group, split})
    groups = None
    if group is not None:
        # A row without a group is related to no other.
        groups = [name or f"\n{row}" for row, name in enumerate(table.texts(group))]
    labels = [name.replace("\N{NO-BREAK SPACE}", " ") for name in table.texts(label)]
    whole = Samples.of(str(path), columns, labels, groups=groups)
    if split is None:
        return {"train": whole}
    sides = np.array([SPLIT_NAMES.get(name.lower(), "") for name in table.texts(split)])
    if len(unknown := np.flatnonzero(sides == "")):
        line, cells = table.rows[unknown[0]]
        raise InputError(
            f"{path}, line {line}: the split is {cells[split]!r}, not train, val or test."
        )
    return {
        side: replace(whole.take(np.flatnonzero(sides == side)), origin=f"{path}:{side}")
        for side in ("train", "val", "test")
        if side in sides
    }


def read_table_inputs(path: Path, reading: Reading, schema: Schema) -> Columns:
    """The columns that a model takes, from a table that may have no labels."""
    named = [name for name, form in schema.items() if form.kind == "number"]
    usual = [reading.path_column] if reading.path_column else [*_PATH_NAMES, *_LABEL_NAMES]
    table = _open(path, reading, named or usual, least_cells=1)
    if not named:
        return _read_inputs(table, reading, used=set())
    return _read_features(table, find_columns(str(path), table.header, named), reading)


def _open(path: Path, reading: Reading, names: Iterable[str], least_cells: int = 2) -> _Table:
    """Find the one grid with a header that holds one of `names`."""
    keys = set(map(column_key, names))
    grids, separator = read_grids(path, reading)
    tables = {}
    for sheet, grid in grids.items():
        for position, (_, cells) in enumerate(grid[:_ROWS_TO_SEARCH]):
            header = [column_key(as_text(cell)) for cell in cells]
            if keys & set(header) and sum(map(bool, header)) >= least_cells:
                tables[sheet] = _squared_off(path, separator, header, grid[position + 1 :])
                break
            if position == 0 and least_cells <= len(cells) <= 2 and _names_an_image(cells[0]):
                tables[sheet] = _squared_off(path, separator, ["path", "label"], grid)
                break
    if len(tables) > 1:
        raise InputError(f"{path} has several sheets of data: {some(tables)}. Name one in --sheet.")
    if not tables:
        rows = [cells for grid in grids.values() for _, cells in grid[:_ROWS_TO_SEARCH]]
        if not rows:
            raise InputError(f"{path} is empty.")
        widest = max(rows, key=lambda cells: sum(cell != "" for cell in cells))
        raise InputError(
            f"{path} has no column named {some(sorted(keys), 8)}. Its columns seem to be "
            f"{some(map(as_text, widest), 20)}. Name yours in --label-column or "
            "--path-column, or give --separator if the columns are not split correctly."
        )
    return next(iter(tables.values()))


def _squared_off(path: Path, separator: str | None, header: list[str], rows: Grid) -> _Table:
    width = len(header)
    kept = []
    for line, cells in rows:
        if any(cell != "" for cell in cells[width:]):
            raise InputError(
                f"{path}, line {line} has {len(cells)} cells, but the header has {width}. "
                "Put quotes around values that hold the separator, or give --separator."
            )
        cells = [*cells[:width], *[""] * (width - len(cells))]
        # Files joined end to end repeat their header.
        if [column_key(as_text(cell)) for cell in cells] != header:
            kept.append((line, cells))
    return _Table(path, separator, header, kept)


def _read_inputs(table: _Table, reading: Reading, used: set[int | None]) -> Columns:
    if not table.rows:
        raise InputError(f"{table.path} has no rows below its header.")
    free = [column for column, name in enumerate(table.header) if name and column not in used]
    sample = table.rows[:_ROWS_TO_SEARCH]
    paths = [c for c in free if any(_names_an_image(cells[c]) for _, cells in sample)]
    if reading.path_column or len(paths) != 1:
        named = table.find("--path-column", reading.path_column, _PATH_NAMES)
        if named is None and paths:
            raise InputError(
                f"{table.path} has several columns of images. Name one in --path-column."
            )
        paths = [] if named is None else [named]
    if paths:
        locate = Locator(reading.root or table.path.parent)
        return {"image": Images.of(ImageFile(locate(path)) for path in table.texts(paths[0]))}

    features = [column for column in free if table.header[column] not in _ROW_NUMBER_NAMES]
    if prose := [c for c in features if not any(map(_STARTS_A_NUMBER.match, table.texts(c)))]:
        warn(f"{table.path}: left out columns of text: {some(table.header[c] for c in prose)}.")
        features = [column for column in features if column not in prose]
    if not features:
        raise InputError(f"{table.path} has neither a column of image paths nor one of numbers.")
    names = tuple(table.header[column] for column in features)
    if len(set(names)) < len(names):
        raise InputError(f"{table.path} has two columns of the same name. Rename one.")
    say(f"{table.path}: the features are {some(names, 8)}")
    return _read_features(table, features, reading)


def _read_features(table: _Table, columns: list[int], reading: Reading) -> Columns:
    def locate(row: int, position: int) -> str:
        return (
            f"{table.path}, line {table.rows[row][0]}, column {table.header[columns[position]]!r}"
        )

    cells = [[cells[column] for column in columns] for _, cells in table.rows]
    numbers = read_numbers(cells, reading.decimal, table.separator, locate)
    return {table.header[c]: Numbers(v) for c, v in zip(columns, numbers.T, strict=True)}


def _names_an_image(cell: Cell) -> bool:
    return isinstance(cell, str) and PureWindowsPath(cell).suffix.lower() in IMAGE_SUFFIXES
