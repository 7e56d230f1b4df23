"""Files of class names beside counts or descriptions."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from rotaframe.data.matching import column_key
from rotaframe.data.readers.decoding import format_of, read_text
from rotaframe.data.readers.guessing import is_named_as_identifier
from rotaframe.data.readers.headers import TOTALS, UNNAMED
from rotaframe.data.readers.labels import LABEL_NAMES
from rotaframe.data.readers.table import Cells, Table
from rotaframe.data.readers.tables import open_table
from rotaframe.data.readers.values import is_number, read_numbers
from rotaframe.data.reading import Reading
from rotaframe.data.spelling import composed, plain_name, plain_text, respelt
from rotaframe.errors import InputError, first_line, some

_DESCRIPTION_NAMES = ("description", "prompt", "text", "name")
_COUNT_NAMES = (
    *("count", "counts", "n", "frequency", "freq", "prior", "share", "proportion", "probability"),
    *("percent", "percentage", "%", "weight", "samples", "number"),
)


def read_counts(path: Path, classes: Sequence[str], reading: Reading) -> dict[str, float]:
    """A JSON object, or a table of class names beside counts, with or without a header."""
    if not path.is_file():
        raise InputError(f"--prior {path}: expected uniform, train, estimate or a file of counts.")
    names, table = _open(path, classes, reading, _COUNT_NAMES)
    is_class = np.array([name in classes or name.lower() not in TOTALS for name in names])
    if table.line_word == "line":  # Whatever lies above the first class is a title.
        is_class[: np.isin(names, list(classes)).argmax()] = False
    names, table = names[is_class], table.keep(is_class)
    numeric = [cells for cells in table.columns if any(map(is_number, cells.sample))]
    named = [cells for cells in numeric if cells.key and not is_named_as_identifier(cells)]
    if len(found := named or numeric or table.columns) != 1:
        raise InputError(
            f"{path}: cannot tell which of {some(table.keys)} holds the counts. "
            "Give the file a header, and call that column `count`."
        )
    (counts,) = read_numbers(table, {found[0]: None}, reading.decimal, "Give each class a count.")
    for row in np.flatnonzero(found[0].gaps)[:1]:
        raise InputError(f"{table.quote(found[0], row)}, not a count. Give 0 to rule a class out.")
    if len(set(names)) < len(names):
        raise InputError(f"{path} names a class more than once.")
    return dict(zip(names, counts.values.tolist(), strict=True))


def read_class_names(path: Path, classes: Sequence[str], reading: Reading) -> dict[str, str]:
    """A JSON object, or a table of labels beside descriptions, with or without a header.

    Labels are spelt as in `classes`, and may be new. An empty description is the label itself.
    """
    if not (path := path.expanduser()).is_file():
        raise InputError(f"--class-names {path}: there is no such file.")
    # The data's separator and sheet are not this file's.
    names, table = _open(path, classes, Reading(encoding=reading.encoding), _DESCRIPTION_NAMES)
    texts = [cells for cells in table.columns if cells.key]
    if len(texts) != 1 or texts[0].is_numeric:
        raise InputError(
            f"{path} must have a column of labels beside one of descriptions. If it has more, "
            "give it a header, and call that column `description`. Put quotes around a "
            "description that holds a comma."
        )
    if "" in names:
        raise InputError(f"{path} has a description without a label.")
    descriptions: dict[str, str] = {}
    for name, text in zip(names, texts[0].map(plain_text), strict=True):
        if descriptions.setdefault(name, text or name) != (text or name):
            raise InputError(f"{path} describes {name!r} in two ways.")
    return descriptions


def _open(
    path: Path, classes: Sequence[str], reading: Reading, headings: Sequence[str]
) -> tuple[np.ndarray, Table]:
    """Each row's class, and the column that has one of these headings, or else all the others."""
    known = set(map(plain_name, classes))
    keys = {*LABEL_NAMES, *headings} - set(map(column_key, known))
    if (
        format_of(path) == ".json"
        and (text := read_text(path, reading.encoding)).lstrip()[:1] == "{"
    ):
        try:  # Pairs, because a dictionary would hide a repeated class.
            labels, values = zip(*json.loads(text, object_pairs_hook=tuple), strict=True)
        except ValueError as error:
            raise InputError(f"{path} is not JSON of classes: {first_line(error)}") from error
        table = Table.of(str(path), [Cells.of("label", labels), Cells.of(headings[0], values)])
    elif keys.isdisjoint((table := open_table(path, reading, keys)).keys):
        table = open_table(path, reading, [UNNAMED.format(1)])

    def rank(cells: Cells) -> tuple[bool, int, bool, bool]:
        found = len(known.intersection(map(plain_name, cells.distinct)))
        is_index = not cells.key or is_named_as_identifier(cells)
        return not cells.is_named(_COUNT_NAMES), found, cells.is_named(LABEL_NAMES), not is_index

    best = max(table.columns, key=rank, default=None)
    names = respelt(best.map(composed), classes) if best else []
    if set(classes).isdisjoint(names):
        raise InputError(f"{path} has none of the classes ({some(classes)}) in any column.")
    table = table.without(best)
    named = [cells for name in headings for cells in table.columns if cells.is_named([name])]
    return np.array(names, object), replace(table, columns=named[:1] or table.columns)
