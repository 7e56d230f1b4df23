"""Telling a grid's header from the titles above it and from the rows below."""

import re
from collections.abc import Collection
from dataclasses import replace
from itertools import takewhile

import numpy as np

from rotaframe.console import warn
from rotaframe.data.kinds.decode import names_an_image
from rotaframe.data.matching import column_key
from rotaframe.data.readers.grids import Grid
from rotaframe.data.readers.guessing import LEAST_ROWS_TO_JUDGE
from rotaframe.data.readers.table import GAP_WORDS, Table
from rotaframe.data.readers.values import is_number
from rotaframe.errors import InputError, some

UNNAMED = "column {}"
"""The names in a table that has no header. To ask for one of them is to say that it has none."""
TOTALS = ("total", "totals", "sum", "all", "grand total")

# Titles are narrower than the table, but a header may leave its index unnamed.
_LEAST_SHARE_OF_NAMES = 0.6
_MOST_FURTHER_HEADERS = 2
_TYPE_OR_UNIT = re.compile(
    r"[(\[<].*[)\]>]|str(ing)?|text|object|u?int(eger)?\d*|float\d*|double|real|num(ber|eric)?"
    r"|bool(ean)?|date(time)?|continuous|discrete|nominal|categor(y|ical)|factor|class|meta|units?",
    re.IGNORECASE,
)


def find_header(grid: Grid, keys: Collection[str], least_cells: int) -> int | None:
    """The first row that holds one of these names, unless it looks like a title or a sample."""
    top = list(takewhile(lambda row: not any(map(names_an_image, row)), grid.top_rows))
    filled = [sum(map(bool, row)) for row in top]
    narrow = None
    for position, row in enumerate(top):
        places = [n for n, cell in enumerate(row) if _is_one_of(cell, keys)]
        if not places or filled[position] < least_cells:
            continue
        if position and filled[position - 1] >= filled[position]:
            recurs = any(each != row and each[places[0]] == row[places[0]] for each in top)
            if recurs or any(map(is_number, row)):
                continue
        if filled[position] > _LEAST_SHARE_OF_NAMES * max(filled):
            return position
        narrow = position if narrow is None else narrow
    return narrow


def name_columns(grid: Grid, keys: Collection[str], least_cells: int) -> Table:
    """The rows below the header. Without a header, columns are named `column 1` and so on."""
    top = grid.top_rows
    if (position := find_header(grid, keys, least_cells)) is None:
        filled = [sum(map(bool, row)) for row in top]
        position = next(
            n for n, count in enumerate(filled) if count > _LEAST_SHARE_OF_NAMES * max(filled)
        )
        rows = grid.table.keep(slice(position, None))
        is_asked_for = any(re.fullmatch(UNNAMED.format(r"\d+"), key) for key in keys)
        if is_asked_for or _is_data(top[position]) or _starts_as_it_goes_on(rows):
            return _numbered(rows)
    names, table = (
        top[position][: grid.widths[position]],
        grid.table.keep(slice(position + 1, None)),
    )
    table = replace(
        table, empty_lines=[n for n in table.empty_lines if n > grid.table.lines[position]]
    )
    # R writes a name before each row, and no heading above those.
    if set(grid.widths[position + 1 :]) == {len(names) + 1} and _are_row_names(table):
        names = ("", *names)
    width = len(names)
    for cells in table.columns[width:]:
        for row in np.flatnonzero(cells.texts != "")[:1]:
            raise InputError(
                f"{table.origin}, line {table.lines[row]} has {grid.widths[position + 1 + row]} "
                f"cells, but the header has {width}. Put quotes around values that hold the "
                "separator, or give --separator."
            )
    named = zip(table.columns, names, strict=False)
    table = replace(table, columns=[replace(cells, name=name) for cells, name in named])
    below = [row[:width] for row in top[position + 1 :]]
    return _without_total(_without_repeated_headers(_without_further_headers(table, below)))


def _are_row_names(table: Table) -> bool:
    first, last = table.columns[0], table.columns[-1]
    return len(first.distinct) == len(table) > 2 and 2 * last.gaps.sum() < len(table)


def _is_one_of(cell: str, keys: Collection[str]) -> bool:
    return (key := column_key(cell)) in keys or key.lstrip("# ") in keys


def _is_data(row: tuple[str, ...]) -> bool:
    cells = [cell for cell in row if cell]
    numbers = list(filter(is_number, cells))
    are_numbers = 2 * len(numbers) >= len(cells) and not _is_counting(cells)
    return are_numbers or any(map(names_an_image, cells))


def _is_counting(row: list[str]) -> bool:
    """pandas names columns 0, 1, 2..., and so do classes in one-hot columns."""
    numbers = list(filter(is_number, row))
    return len(numbers) > 1 and numbers == list(map(str, range(len(numbers))))


def _starts_as_it_goes_on(table: Table) -> bool:
    """Whether the first row is a sample: most columns of few values hold its cell again."""
    recurs = []
    for cells in table.columns:
        first, rest = cells.text(0), cells.keep(slice(1, None))
        if rest.sample and all(map(is_number, rest.sample)) and not is_number(first):
            return False
        if 2 * len(rest.distinct) <= len(rest.values):
            recurs.append(bool(first) and first in rest.distinct)
    return 2 * sum(recurs) > len(recurs) and not _is_counting([c.text(0) for c in table.columns])


def _numbered(table: Table) -> Table:
    columns = [replace(cells, name=UNNAMED.format(n)) for n, cells in enumerate(table.columns, 1)]
    # In `a.jpg heron 0 0 15 15`, the class can only be the word.
    others = [cells for cells in columns if not all(map(names_an_image, cells.sample))]
    words = [cells for cells in others if not all(map(is_number, cells.sample))] or others
    is_label = len(words) == 1 and len(others) < len(columns)
    # Numbers that never repeat are those of the images.
    is_index = is_label and len(words[0].distinct) == len(table) >= LEAST_ROWS_TO_JUDGE
    label = words[0].name if is_label and not (is_index and words[0].text(0).isdecimal()) else None
    return replace(table, columns=columns, label=label)


def _without_repeated_headers(table: Table) -> Table:
    """Files joined end to end repeat their header."""
    named, rows = [cells for cells in table.columns if cells.name], np.arange(len(table))
    for cells in named:
        rows = rows[[text.lower() == cells.name.lower() for text in cells.texts[rows].tolist()]]
    return (
        table.keep(np.delete(np.arange(len(table)), rows))
        if len(named) > 1 and len(rows)
        else table
    )


def _without_total(table: Table) -> Table:
    if len(table) <= LEAST_ROWS_TO_JUDGE:
        return table
    first, *sums = [cells.texts for cells in table.columns if cells.texts[-1]]
    is_total = first[-1].lower().rstrip(":") in TOTALS and all(is_number(s[-1]) for s in sums)
    if not (is_total and sums) or first[-1] in first[:-1]:
        return table
    warn(f"{table.origin}: line {table.lines[-1]} is taken for a row of totals, and left out.")
    return table.keep(slice(-1))


def _without_further_headers(table: Table, top: list[tuple[str, ...]]) -> Table:
    count = 0
    while count < _MOST_FURTHER_HEADERS and _describes_columns(top[count:]):
        shown = some(filter(None, top[count]))
        warn(f"{table.origin}: line {table.lines[count]} is taken for a second header: {shown}.")
        count += 1
    return table.keep(slice(count, None)) if count else table


def _describes_columns(rows: list[tuple[str, ...]]) -> bool:
    """Whether the first row gives types or units: words, where the rows below have values."""
    if len(rows) < 3 or any(map(_is_value, rows[0])):
        return False
    first, *rest = rows
    below = [
        [cell for cell in column if cell.lower() not in GAP_WORDS]
        for column in zip(*rest, strict=True)
    ]
    words = [n for n, cell in enumerate(first) if cell.lower() not in GAP_WORDS]
    if any(first[n] in below[n][1:] for n in words):
        return False
    # The row after it may be a header too.
    above_values = [n for n in words if below[n][1:] and all(map(_is_value, below[n][1:]))]
    are_types = [bool(_TYPE_OR_UNIT.fullmatch(first[n])) for n in words]
    # One word above numbers may be a slip in a real row, unless the rest of the row agrees.
    is_no_slip = len(above_values) > 1 or any(are_types) or above_values == words
    above_images = any(names_an_image(below[n][-1]) for n in above_values)
    has_support = (is_no_slip or above_images) if above_values else all(are_types)
    return len(first) > 1 and bool(words) and has_support


def _is_value(cell: str) -> bool:
    return bool(re.match(r"[^\w(\[]*\d(?!/[^\W\d])", cell)) or names_an_image(cell)
