"""From whatever a user calls their labelled data to samples."""

import re
from collections import defaultdict
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from rotaframe.console import hushed, say, warn
from rotaframe.data.kinds.column import Schema
from rotaframe.data.kinds.decode import names_an_image
from rotaframe.data.readers import arrays, cifar, idx
from rotaframe.data.readers.archives import ARCHIVE_SUFFIXES, is_archive, unpack
from rotaframe.data.readers.decoding import SPLITS_AS_SUFFIXES, format_of
from rotaframe.data.readers.folders import (
    OTHER_TEXT_SUFFIXES,
    SPLIT_NAMES,
    TEXT_SUFFIXES,
    find_files,
    find_images,
    folders_with_files,
    read_folders,
)
from rotaframe.data.readers.formats import TABLE_SUFFIXES, is_file, is_frame, is_path
from rotaframe.data.readers.image_columns import names_text_files
from rotaframe.data.readers.label_files import names_images, read_image_folder
from rotaframe.data.readers.labels import LABEL_NAMES, NoLabels
from rotaframe.data.readers.locating import find_tables, side_of
from rotaframe.data.readers.records import from_frame
from rotaframe.data.readers.table import Cells, Table
from rotaframe.data.readers.tables import open_labelled, read_table
from rotaframe.data.reading import Reading
from rotaframe.data.samples import Samples, Splits
from rotaframe.data.spelling import respelt
from rotaframe.errors import InputError, some

# A folder of texts may also hold a logo or a chart.
_STRAY_IMAGES = 3
_SHARD = re.compile(r"-\d+-of-\d+(-[0-9a-f]+)?")

Source = Any
"""A path, a data frame, an (inputs, labels) pair, or a torch `Dataset`."""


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
        splits = _read_path(path, reading, schema)
    except OSError as error:
        raise InputError(f"Cannot read {error.filename or path}: {error.strerror}.") from error
    known = splits["train"].classes if "train" in splits else ()
    return {
        s: replace(each, classes=(*respelt(each.classes, known),)) for s, each in splits.items()
    }


def read_held_out(
    source: Source, reading: Reading, prefer: str = "test", schema: Schema | None = None
) -> Samples:
    """One split of a source: the preferred one if it has it, otherwise its least trained-on."""
    return _least_trained_on(read_source(source, reading, schema), prefer, schema)


def _least_trained_on(splits: Splits, prefer: str, schema: Schema | None) -> Samples:
    samples = next(splits[name] for name in (prefer, "test", "val", "train") if name in splits)
    return samples if schema is None else samples.with_columns(schema)


def _read_pair(inputs: Any, labels: Any, reading: Reading, schema: Schema | None) -> Splits:
    if is_frame(inputs) and not arrays.is_plain_matrix(inputs):
        table = from_frame("the data frame", inputs)
    elif arrays.are_strings(inputs):
        name = next(iter(schema)) if schema and len(schema) == 1 else "text"
        strings = list(map(arrays.as_string, inputs))
        are_images = all(map(names_an_image, filter(None, strings)))
        roles = {"path_column": None, "text_column": None}
        reading = reading.model_copy(
            update=roles | {"path_column" if are_images else "text_column": name}
        )
        table = Table.of("the images" if are_images else "the texts", [Cells.of(name, strings)])
    else:
        return {"train": arrays.from_arrays("the arrays", inputs, labels)}
    names = arrays.label_names(table.origin, labels)
    if len(names) != len(table):
        raise InputError(f"{table.origin}: {len(table):,} samples but {len(names):,} labels.")
    splits = read_table(table, reading, schema, Cells.of("label", names))
    return {s: replace(x, labels_are_text=arrays.are_strings(labels)) for s, x in splits.items()}


def _read_path(path: Path, reading: Reading, schema: Schema | None) -> Splits:
    if is_archive(path):
        folder = unpack(path, reading)
        return {
            side: replace(samples, origin=samples.origin.replace(str(folder), str(path)))
            for side, samples in _read_path(folder, reading, schema).items()
        }
    if idx.holds_idx(path):
        return idx.read_idx(path)
    if path.is_dir():
        return _read_folder(path, reading, schema)
    if path.suffix.lower() in arrays.ARRAY_SUFFIXES:
        return arrays.read_npz(path)
    if path.suffix and format_of(path) not in TABLE_SUFFIXES:
        raise InputError(
            f"{path} is not a kind of data that can be read. Give a folder, or a file ending in "
            f"{', '.join((*TABLE_SUFFIXES, *arrays.ARRAY_SUFFIXES, *ARCHIVE_SUFFIXES))}."
        )
    return read_table(open_labelled(path, reading), reading, schema)


def _read_folder(folder: Path, reading: Reading, schema: Schema | None) -> Splits:
    if (names_file := cifar.find_cifar(folder)) is not None:
        return cifar.read_cifar(names_file)
    images = sum(1 for _ in islice(find_images(folder), _STRAY_IMAGES + 1))
    if images > _STRAY_IMAGES:
        return read_image_folder(folder, reading, schema)
    texts = sum(1 for _ in islice(find_files(folder, TEXT_SUFFIXES), 10 * images + 1))
    tables = _tables_in(folder)
    if images and texts <= 10 * images and not _are_beside_charts(folder, tables, reading):
        return read_image_folder(folder, reading, schema)
    if reading.label_file not in (None, "none"):
        given = Path(reading.label_file or "").expanduser()
        rooted = reading.model_copy(update={"root": reading.root or (folder if texts else None)})
        return _read_path(folder / given if is_file(folder / given) else given, rooted, schema)
    if tables and len(folders_with_files(folder, TEXT_SUFFIXES)) < 2:
        return _read_tables(folder, tables, reading, schema)
    if tables and reading.label_file != "none":
        if listings := [table for table in tables if _labels_text_files(table, reading)]:
            warn(
                f"{folder}: labels are taken from {some(listings)}, and not from the folders. "
                "For those, give --label-file none."
            )
            return _read_tables(folder, listings, reading, schema)
        warn(
            f"{folder}: the folders are the classes, and {some(t.name for t in tables)} is not "
            "used. Name that file as the data, or give --label-file none."
        )
    if not (texts or folders_with_files(folder, OTHER_TEXT_SUFFIXES)):
        others = some(islice(find_files(folder, None), 2))
        raise InputError(
            f"{folder} holds no images, texts or tables that can be read"
            f"{f', only files such as {others}' if others else ''}. Expected one folder for each "
            "class, or a table of labels."
        )
    return read_folders(folder, reading, TEXT_SUFFIXES if texts else OTHER_TEXT_SUFFIXES)


def _tables_in(folder: Path) -> list[Path]:
    """A `.txt` file is a table only where it is named after a split, and no folder holds texts."""
    near = find_tables(folder)
    if tables := [table for table in near if format_of(table) != ".txt"]:
        return tables + [table for table in near if table.suffix in SPLITS_AS_SUFFIXES]
    if folders_with_files(folder, TEXT_SUFFIXES):
        return []
    return [table for table in near if side_of(table, folder)] or [
        table for table in find_tables(folder, anywhere=True) if format_of(table) != ".txt"
    ]


def _are_beside_charts(folder: Path, tables: list[Path], reading: Reading) -> bool:
    """Whether the tables are the data, and the folder's few images have nothing to do with them."""
    if not tables or reading.label_file or len(folders_with_files(folder)) > 1:
        return False
    with hushed():
        return not any(names_images(table, reading) for table in tables)


def _labels_text_files(path: Path, reading: Reading) -> bool:
    try:
        with hushed():
            table = open_labelled(path, reading)
            labels = table.find("--label-column", reading.label_column, LABEL_NAMES)
    except InputError:
        return False
    return labels is not None and any(
        names_text_files(table, cells, reading) for cells in table.columns
    )


def _read_tables(
    folder: Path, tables: list[Path], reading: Reading, schema: Schema | None
) -> Splits:
    """A folder of one table, or of one for each split. A table may be in shards."""
    shards = defaultdict(list)
    for table in tables:
        shards[table.with_name(_SHARD.sub("", table.name))].append(table)

    def read(table: Path, schema: Schema | None) -> Splits:
        if len(files := shards[table]) == 1:
            return _read_path(files[0], reading, schema)
        whole = Table.joined(str(table), [open_labelled(file, reading) for file in files])
        return read_table(whole, reading, schema)

    # Beside test.csv, a table such as test_unknown.csv is no rival.
    plain = {t: side_of(t, folder) for t in shards if t.name.split(".")[0].lower() in SPLIT_NAMES}
    tables = [t for t in shards if t in plain or side_of(t, folder) not in plain.values()]
    sides = [side_of(table, folder) for table in tables]
    if "train" not in sides and sides.count(None) == 1:  # Such as adult.data, beside adult.test.
        sides[sides.index(None)] = "train"
    by_side = {side: table for side, table in zip(sides, tables, strict=True) if side}
    if not by_side or len(by_side) < len(list(filter(None, sides))):
        raise InputError(
            f"{folder} holds several tables: {some(table.name for table in tables)}. Name one as "
            "the data, and others in --val and --test."
        )
    used = {file for table in by_side.values() for file in shards[table]}
    if others := {*find_tables(folder), *chain(*shards.values())} - used:
        # Beside tables of another format, a .txt file is more often notes than data.
        is_data = any(format_of(file) != ".txt" or side_of(file, folder) for file in others)
        (warn if is_data else say)(f"{folder}: left out {some(sorted(f.name for f in others))}.")
    splits = read(by_side.pop("train"), schema) if "train" in by_side else {}
    schema = schema or next((samples.schema for samples in splits.values()), None)
    for side, table in by_side.items():
        try:
            splits[side] = _least_trained_on(read(table, schema), side, schema)
        except NoLabels:
            if not splits:
                raise
            warn(f"{table} has no labels, so it is left out.")
    return splits
