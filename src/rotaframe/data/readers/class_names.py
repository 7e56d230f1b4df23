"""A file of labels beside descriptions."""

import json
from collections.abc import Sequence
from pathlib import Path

from rotaframe.data.matching import column_key
from rotaframe.data.readers.decoding import format_of, read_text
from rotaframe.data.readers.headers import UNNAMED
from rotaframe.data.readers.labels import LABEL_NAMES
from rotaframe.data.readers.tables import open_table
from rotaframe.data.reading import Reading
from rotaframe.data.spelling import composed, plain_name, respelt
from rotaframe.errors import InputError, first_line, some

_DESCRIPTION_NAMES = ("description", "prompt", "text", "name")


def read_class_names(path: Path, classes: Sequence[str], reading: Reading) -> dict[str, str]:
    """A JSON object, or a table of labels beside descriptions, with or without a header.

    Labels are spelt as in `classes`, and may be new. An empty description is the label itself.
    """
    if not (path := path.expanduser()).is_file():
        raise InputError(f"--class-names {path}: there is no such file.")
    # The data's separator and sheet are not this file's.
    reading = Reading(encoding=reading.encoding)
    is_json = format_of(path) == ".json"
    pairs = _from_json(path, reading) if is_json else _from_table(path, classes, reading)
    labels = respelt((composed(label.strip()) for label, _ in pairs), classes)
    if set(classes).isdisjoint(labels):
        raise InputError(f"{path} describes none of the classes ({some(classes)}).")
    if "" in labels:
        raise InputError(f"{path} has a description without a label.")
    descriptions: dict[str, str] = {}
    for label, (_, text) in zip(labels, pairs, strict=True):
        if descriptions.setdefault(label, text := text.strip() or label) != text:
            raise InputError(f"{path} describes {label!r} in two ways.")
    return descriptions


def _from_json(path: Path, reading: Reading) -> Sequence[tuple[str, str]]:
    try:
        # Pairs, because a dictionary would hide a repeated label.
        pairs = json.loads(read_text(path, reading.encoding), object_pairs_hook=tuple)
    except ValueError as error:
        raise InputError(f"{path} is not JSON: {first_line(error)}") from error
    if not (isinstance(pairs, tuple) and all(isinstance(text, str) for _, text in pairs)):
        raise InputError(f'{path} must be one JSON object, such as {{"007": "a grey heron"}}.')
    return pairs


def _from_table(path: Path, classes: Sequence[str], reading: Reading) -> list[tuple[str, str]]:
    known = set(map(plain_name, classes))
    keys = {*LABEL_NAMES, *_DESCRIPTION_NAMES} - set(map(column_key, known))
    table = open_table(path, reading, keys)
    if keys.isdisjoint(table.keys):
        table = open_table(path, reading, [UNNAMED.format(1)])
    named = [c for name in _DESCRIPTION_NAMES for c in table.columns if c.is_named([name])]
    # Between equals a name such as `label` decides, and then the order, but an index never wins.
    labels = max(
        table.columns,
        key=lambda cells: (
            len(known.intersection(map(plain_name, cells.distinct))),
            cells.is_named(LABEL_NAMES),
            bool(cells.key),
        ),
    )
    texts = [cells for cells in named if cells is not labels][:1]
    texts = texts or [cells for cells in table.without(labels).columns if cells.key]
    if len(texts) != 1:
        raise InputError(
            f"{path} must have a column of labels beside one of descriptions. If it has more, "
            "give it a header, and call that column `description`. Put quotes around a "
            "description that holds a comma."
        )
    return list(zip(labels.map(str), texts[0].map(str), strict=True))
