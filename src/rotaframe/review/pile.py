"""Samples that no run has met: a pile without labels, perhaps beside some that have them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rotaframe.console import hushed
from rotaframe.data.kinds.column import Form, Schema
from rotaframe.data.named import full_names
from rotaframe.data.readers.archives import is_archive, unpack
from rotaframe.data.readers.arrays import ARRAY_SUFFIXES, read_npz_inputs
from rotaframe.data.readers.decoding import format_of
from rotaframe.data.readers.folders import TEXT_SUFFIXES, find_images, folders_with_files
from rotaframe.data.readers.formats import TABLE_SUFFIXES
from rotaframe.data.readers.labels import LABEL_NAMES, NoLabels
from rotaframe.data.readers.sources import read_source
from rotaframe.data.readers.table import Cells, Table
from rotaframe.data.readers.tables import open_table, read_table, read_table_inputs
from rotaframe.data.readers.unlabelled import read_unlabelled
from rotaframe.data.reading import Reading
from rotaframe.data.samples import Samples, Splits
from rotaframe.errors import InputError, some

_FILES_AT_ONCE = 2**16
_PILE_NAMES = {"unlabelled", "unlabeled", "unsorted"}


class Pile(NamedTuple):
    name: str
    labelled: Splits
    unlabelled: list[Samples]
    notices: list[str]


def read_pile(first: Path, others: Sequence[Path], reading: Reading, *, unlabelled: bool) -> Pile:
    """The first path decides the kind of sample, and may give labels unless it is `unlabelled`."""
    path, labelled, found, notices = (
        unpack(first, reading) if is_archive(first) else first,
        {},
        [],
        [],
    )
    if path.is_file() and format_of(path) in TABLE_SUFFIXES:
        table = open_with_header(path, reading, ["text", "path"])
        schema = _guess_schema(table, reading)
        found = [read_table_inputs(table, reading, schema)]
        if not unlabelled and table.find("--label-column", reading.label_column, LABEL_NAMES):
            with suppress(NoLabels), hushed():
                labelled = read_table(table, reading, schema)
    elif path.suffix.lower() in ARRAY_SUFFIXES:
        found = [Samples.unlabelled(str(path), read_npz_inputs(path))]
        schema = found[0].schema
    else:
        kind = "text" if path.is_dir() and not any(find_images(path)) else "image"
        schema = {kind: Form(kind)}
        with hushed():
            found = list(read_unlabelled([path], reading, schema, _FILES_AT_ONCE))
        if not found:
            raise InputError(f"{first} is no run, and holds no images or .txt files.")
        labelled = _read_labelled(path, reading, schema) if path.is_dir() and not unlabelled else {}
    if others:
        found += read_unlabelled(others, reading, schema, _FILES_AT_ONCE)

    known = {name for split in labelled.values() for name in full_names(split)}
    rest = [each.take(np.flatnonzero([n not in known for n in full_names(each)])) for each in found]
    classes = some(labelled["train"].classes) if "train" in labelled else None
    if classes and path.is_dir() and not any(map(len, rest)):
        # With nothing left to label, the folders are more likely days or places than classes.
        labelled, rest = {}, found
        notices.append(
            f"Every sample is taken as unlabelled. If {classes} are classes, review a run that is "
            "trained on them, or put the other samples in a folder named unlabelled."
        )
    elif classes:
        notices.append(
            f"{len(known):,} samples already have a class: {classes}. If those are not classes, "
            "start again with --unlabelled."
        )
    return Pile(first.resolve().name, labelled, [p.with_columns(schema) for p in rest], notices)


def open_with_header(path: Path, reading: Reading, names: Sequence[str]) -> Table:
    """A table whose header may have any of these names, or none."""
    flags = (reading.label_column, reading.text_column, reading.path_column)
    keys = {*names, *LABEL_NAMES, *(flag.lower() for flag in flags if flag)}
    return open_table(path, reading, keys, least_cells=1)


def _guess_schema(table: Table, reading: Reading) -> Schema:
    """The inputs that training would choose if every row had a label."""
    table = table.without(table.find("--label-column", reading.label_column, LABEL_NAMES))
    stand_in = Cells.of("label", np.resize(["a", "b"], len(table)))
    reading = reading.model_copy(update={"label_column": "label"})
    with hushed():
        splits = read_table(replace(table, columns=[*table.columns, stand_in]), reading, None)
    return next(iter(splits.values())).schema


def _read_labelled(folder: Path, reading: Reading, schema: Schema) -> Splits:
    """What class folders or a label file say. A folder named as a pile is no class."""
    inner = folders_with_files(folder, *[TEXT_SUFFIXES] * ("text" in schema))
    if not reading.label_file and all(each.name.lower() in _PILE_NAMES for each in inner):
        return {}
    with hushed():
        splits = read_source(folder, reading, schema)
        return {
            name: split.with_classes([c for c in split.classes if c.lower() not in _PILE_NAMES])
            for name, split in splits.items()
        }
