"""A file of class names beside counts."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from rotaframe.data.matching import column_key
from rotaframe.data.readers.decoding import format_of, read_text
from rotaframe.data.readers.guessing import is_named_as_identifier
from rotaframe.data.readers.headers import UNNAMED
from rotaframe.data.readers.labels import LABEL_NAMES
from rotaframe.data.readers.numbers import is_number, read_numbers
from rotaframe.data.readers.table import Cells, Table
from rotaframe.data.readers.tables import open_table
from rotaframe.data.reading import Reading
from rotaframe.data.spelling import composed, plain_name, respelt
from rotaframe.errors import InputError, first_line, some

_COUNT_NAMES = (
    *("count", "counts", "n", "frequency", "freq", "prior", "share", "proportion", "probability"),
    *("percent", "percentage", "%", "weight", "samples", "number"),
)
_TOTALS = ("total", "sum", "all", "grand total")


def read_counts(path: Path, classes: Sequence[str], reading: Reading) -> Mapping[str, float]:
    """A JSON object, or a table of class names beside counts, with or without a header."""
    if not path.is_file():
        raise InputError(f"--prior {path}: expected uniform, train, estimate or a file of counts.")
    if format_of(path) == ".json":
        try:
            content = json.loads(read_text(path, reading.encoding))
            if not (isinstance(content, list) and content and isinstance(content[0], dict)):
                return dict(content)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"{path} is not a JSON object of counts: {first_line(error)}"
            ) from error
    known = {plain_name(name) for name in classes}
    table = _open(path, known, reading)
    names = _find_names(table, known)
    is_class = names.map(lambda name: name in classes or name.lower() not in _TOTALS, bool)
    # Whatever lies above the first class is a title.
    is_class[: names.map(lambda name: plain_name(name) in known, bool).argmax()] = False
    table, names = table.without(names).keep(is_class), names.keep(is_class)
    cells = _find_counts(table)
    (values,) = read_numbers(table, [cells], reading.decimal, advice="Give each class a count.")
    for row in np.flatnonzero(cells.gaps)[:1]:
        raise InputError(f"{table.quote(cells, row)}, not a count. Give 0 to rule a class out.")
    counts = dict(zip(respelt(names.map(composed), classes), values.tolist(), strict=True))
    if len(counts) < len(table):
        raise InputError(f"{path} names a class more than once.")
    return counts


def _open(path: Path, known: set[str], reading: Reading) -> Table:
    keys = {*LABEL_NAMES, *_COUNT_NAMES} - set(map(column_key, known))
    table = open_table(path, reading, keys)
    begins_with_a_class = any(plain_name(cells.name) in known for cells in table.columns)
    if begins_with_a_class and keys.isdisjoint(table.keys):
        return open_table(path, reading, [UNNAMED.format(1)])
    return table


def _find_names(table: Table, known: set[str]) -> Cells:
    """The column with most of the classes in it. Between equals, a name such as `label` decides."""

    def rank(cells: Cells) -> tuple[bool, int, bool, bool]:
        found = len(known.intersection(map(plain_name, cells.distinct)))
        is_index = not cells.key or is_named_as_identifier(cells)
        return not cells.is_named(_COUNT_NAMES), found, cells.is_named(LABEL_NAMES), not is_index

    best = max(table.columns, key=rank, default=None)
    if best is None or len(table.columns) < 2 or not rank(best)[1]:
        raise InputError(
            f"{table.origin} must have a column of class names ({some(sorted(known))}) beside "
            "one of counts."
        )
    return best


def _find_counts(table: Table) -> Cells:
    named = [cells for name in _COUNT_NAMES for cells in table.columns if cells.is_named([name])]
    numeric = [cells for cells in table.columns if any(map(is_number, cells.sample))]
    others = [cells for cells in numeric if cells.key and not is_named_as_identifier(cells)]
    if len(found := named[:1] or others or numeric) != 1:
        raise InputError(
            f"{table.origin}: cannot tell which of {some(table.keys)} holds the counts. "
            "Give the file a header, and call that column `count`."
        )
    return found[0]
