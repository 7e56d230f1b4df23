"""Samples that no run has met: a pile without labels, perhaps beside some that have them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rotaframe.console import hushed
from rotaframe.data.kinds.column import Form
from rotaframe.data.kinds.decode import IMAGE_SUFFIXES
from rotaframe.data.named import full_names
from rotaframe.data.readers.archives import is_archive, unpack
from rotaframe.data.readers.arrays import ARRAY_SUFFIXES, read_npz_inputs
from rotaframe.data.readers.decoding import format_of
from rotaframe.data.readers.folders import TEXT_SUFFIXES, find_images, folders_with_files
from rotaframe.data.readers.formats import TABLE_SUFFIXES
from rotaframe.data.readers.labels import LABEL_NAMES, NoLabels
from rotaframe.data.readers.locating import find_tables
from rotaframe.data.readers.sources import read_source
from rotaframe.data.readers.table import Cells, Table
from rotaframe.data.readers.tables import open_table, read_table, read_table_inputs
from rotaframe.data.readers.unlabelled import read_unlabelled
from rotaframe.data.reading import Reading
from rotaframe.data.samples import Samples, Splits
from rotaframe.data.spelling import means_unlabelled
from rotaframe.errors import InputError, some

_FILES_AT_ONCE = 2**16


class Pile(NamedTuple):
    name: str
    labelled: Splits
    unlabelled: list[Samples]
    notices: list[str]


def read_pile(first: Path, others: Sequence[Path], reading: Reading, *, unlabelled: bool) -> Pile:
    """The first path decides the kind of sample, and may give labels unless it is `unlabelled`."""
    path = unpack(first, reading) if is_archive(first) else first
    found, labelled, notices = _read_everything(path, reading), Splits(), []
    schema = found[0].schema
    if not unlabelled and _may_have_labels(path, reading):
        try:
            with hushed():
                labelled = read_source(path, reading, schema)
        except InputError as error:
            if reading.label_column or reading.label_file:
                raise
            notices += [] if isinstance(error, NoLabels) else [f"No labels were read. {error}"]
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


def _read_everything(path: Path, reading: Reading) -> list[Samples]:
    if path.is_file() and format_of(path) in TABLE_SUFFIXES:
        table = open_with_header(path, reading, ["text", "path"])
        # The inputs must not depend on any labels, since samples are known by their values.
        inputs = table.without(table.find("--label-column", reading.label_column, LABEL_NAMES))
        stand_in = Cells.of("label", np.full(len(table), "all"))
        inputs = replace(inputs, columns=[*inputs.columns, stand_in])
        with hushed():
            splits = read_table(inputs, reading.model_copy(update={"label_column": "label"}), None)
        return [read_table_inputs(table, reading, next(iter(splits.values())).schema)]
    if path.suffix.lower() in ARRAY_SUFFIXES:
        return [Samples.unlabelled(str(path), read_npz_inputs(path))]
    kind = "text" if path.is_dir() and not any(find_images(path)) else "image"
    with hushed():
        if found := list(read_unlabelled([path], reading, {kind: Form(kind)}, _FILES_AT_ONCE)):
            return found
    raise InputError(f"{path} is no run, and holds no images or .txt files.")


def _may_have_labels(path: Path, reading: Reading) -> bool:
    if not path.is_dir():
        return format_of(path) in TABLE_SUFFIXES
    names = (folder.name for folder in folders_with_files(path, {*IMAGE_SUFFIXES, *TEXT_SUFFIXES}))
    tables = [each for each in find_tables(path) if each.suffix != ".txt"]
    return bool(reading.label_file or tables) or not all(map(means_unlabelled, names))
