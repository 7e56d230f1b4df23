"""From whatever a user calls their labelled data to samples."""

import os
from pathlib import Path
from typing import Any

from rotaframe.data.kinds.column import Schema
from rotaframe.data.readers import arrays, cifar, idx
from rotaframe.data.readers.decoding import format_of
from rotaframe.data.readers.folders import TEXT_SUFFIXES, folders_with_files, read_folders
from rotaframe.data.readers.lists import read_list
from rotaframe.data.readers.records import from_frame, is_frame
from rotaframe.data.readers.table import Cells, Table
from rotaframe.data.readers.tables import TABLE_SUFFIXES, open_labelled, read_table
from rotaframe.data.reading import Reading
from rotaframe.data.samples import Samples, Splits
from rotaframe.errors import InputError

Source = Any
"""A path, a data frame, an (inputs, labels) pair, or a torch `Dataset`."""


def is_path(source: Source) -> bool:
    return isinstance(source, str | os.PathLike)


def read_source(source: Source, reading: Reading, schema: Schema | None = None) -> Splits:
    """Read labelled data. Images are listed, not opened.

    A table's columns are read as `schema` says; without one, their kinds are worked out.
    """
    if isinstance(source, Samples):
        return {"train": source}
    if is_frame(source):
        return read_table(from_frame("the data frame", source), reading, schema)
    if isinstance(source, tuple) and len(source) == 2:
        return _read_pair(*source, reading, schema)
    if not is_path(source):
        return {"train": arrays.from_dataset(source)}
    path = Path(source).expanduser()
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    try:
        return (_read_folder if path.is_dir() else _read_file)(path, reading, schema)
    except OSError as error:
        raise InputError(f"Cannot read {error.filename or path}: {error.strerror}.") from error


def read_held_out(
    source: Source, reading: Reading, prefer: str = "test", schema: Schema | None = None
) -> Samples:
    """One split of a source: the preferred one if it has it, otherwise its least trained-on."""
    splits = read_source(source, reading, schema)
    samples = next(splits[name] for name in (prefer, "test", "val", "train") if name in splits)
    return samples if schema is None else samples.with_columns(schema)


def _read_pair(inputs: Any, labels: Any, reading: Reading, schema: Schema | None) -> Splits:
    if is_frame(inputs) and not arrays.is_plain_matrix(inputs):
        table = from_frame("the data frame", inputs)
    elif arrays.are_strings(inputs):
        name = next(iter(schema)) if schema and len(schema) == 1 else "text"
        reading = reading.model_copy(update={"text_column": None})
        table = Table.of("the texts", [Cells.of(name, [arrays.as_string(each) for each in inputs])])
    else:
        return {"train": arrays.from_arrays("the arrays", inputs, labels)}
    names = arrays.label_names(table.origin, labels)
    if len(names) != len(table):
        raise InputError(f"{table.origin}: {len(table):,} samples but {len(names):,} labels.")
    return read_table(table, reading, schema, Cells.of("label", names))


def _read_folder(folder: Path, reading: Reading, schema: Schema | None) -> Splits:
    if idx.holds_idx(folder):
        return idx.read_idx(folder)
    if (names_file := cifar.find_cifar(folder)) is not None:
        return cifar.read_cifar(names_file)
    if not folders_with_files(folder) and folders_with_files(folder, TEXT_SUFFIXES):
        return read_folders(folder, TEXT_SUFFIXES, reading.encoding)
    return read_folders(folder)


def _read_file(path: Path, reading: Reading, schema: Schema | None) -> Splits:
    if path.suffix.lower() in arrays.ARRAY_SUFFIXES:
        return arrays.read_npz(path)
    if format_of(path) not in TABLE_SUFFIXES:
        raise InputError(
            f"{path} is not a kind of data that can be read. Give a folder, or a file ending in "
            f"{', '.join((*TABLE_SUFFIXES, *arrays.ARRAY_SUFFIXES))}."
        )
    listed = read_list(path, reading) if format_of(path) == ".txt" else None
    return listed or read_table(open_labelled(path, reading), reading, schema)
