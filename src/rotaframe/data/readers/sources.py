"""From whatever a user calls their data to samples."""

import os
from collections.abc import Callable, Iterator
from itertools import groupby, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from rotaframe.console import warn
from rotaframe.data.kinds.column import Schema
from rotaframe.data.kinds.images import Images
from rotaframe.data.kinds.pictures import ImageFile, ImageInMemory, Picture
from rotaframe.data.matching import find_columns
from rotaframe.data.readers import arrays, cifar, idx
from rotaframe.data.readers.folders import find_images, read_folders
from rotaframe.data.readers.grids import WORKBOOK_SUFFIXES
from rotaframe.data.readers.lists import read_list
from rotaframe.data.readers.tables import read_table, read_table_inputs
from rotaframe.data.reading import Reading
from rotaframe.data.samples import Columns, Samples, Splits
from rotaframe.errors import InputError

Source = Any
"""A path, an (inputs, labels) pair of arrays, or a torch `Dataset`."""


class _Reader(NamedTuple):
    """One type of file, read with its labels, or as the columns that a model takes."""

    labelled: Callable[[Path, Reading], Splits]
    unlabelled: Callable[[Path, Reading, Schema], Columns]


def _read_list_inputs(path: Path, reading: Reading, schema: Schema) -> Columns:
    listed = read_list(path, reading)
    return listed["train"].columns if listed else read_table_inputs(path, reading, schema)


_TABLE = _Reader(read_table, read_table_inputs)
_ARRAYS = _Reader(
    lambda path, _: arrays.read_npz(path), lambda path, *_: arrays.read_npz_inputs(path)
)
_READERS = {
    ".npz": _ARRAYS,
    ".npy": _ARRAYS,
    ".txt": _Reader(lambda *file: read_list(*file) or read_table(*file), _read_list_inputs),
    **dict.fromkeys([".csv", ".tsv", ".tab", *sorted(WORKBOOK_SUFFIXES)], _TABLE),
}


def is_path(source: Source) -> bool:
    return isinstance(source, str | os.PathLike)


def read_source(source: Source, reading: Reading) -> Splits:
    """Read labelled data. Images are listed, not opened."""
    if isinstance(source, Samples):
        return {"train": source}
    if isinstance(source, tuple) and len(source) == 2:
        return {"train": arrays.from_arrays("the arrays", *source)}
    if not is_path(source):
        return {"train": arrays.from_dataset(source)}
    path = Path(source).expanduser()
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if path.is_dir():
        if idx.holds_idx(path):
            return idx.read_idx(path)
        names_file = cifar.find_cifar(path)
        return read_folders(path) if names_file is None else cifar.read_cifar(names_file)
    if (reader := _READERS.get(path.suffix.lower())) is None:
        raise InputError(
            f"{path} is not a kind of data that can be read. Give a folder of class folders, or a "
            f"file ending in {', '.join(_READERS)}."
        )
    try:
        return reader.labelled(path, reading)
    except OSError as error:
        raise InputError(f"Cannot read {error.filename or path}: {error.strerror}.") from error


def read_held_out(source: Source, reading: Reading, prefer: str = "test") -> Samples:
    """One split of a source: the preferred one if it has it, otherwise its least trained-on."""
    splits = read_source(source, reading)
    return next(splits[name] for name in (prefer, "test", "val", "train") if name in splits)


def read_unlabelled(
    sources: Any, reading: Reading, schema: Schema, images_at_once: int
) -> Iterator[Samples]:
    """What there is to predict, as a model's columns, without listing it all first."""
    pieces = _pieces(sources, reading, schema)
    for are_whole, alike in groupby(pieces, lambda piece: isinstance(piece, Samples)):
        for samples in alike if are_whole else _gathered(alike, images_at_once):
            assert isinstance(samples, Samples)
            yield samples.with_columns(schema)


def _gathered(pictures: Iterator[Any], count: int) -> Iterator[Samples]:
    while batch := list(islice(pictures, count)):
        yield Samples.unlabelled(batch[0].name, Images.of(batch))


def _pieces(sources: Any, reading: Reading, schema: Schema) -> Iterator[Samples | Picture]:
    if (names := arrays.column_keys(sources)) and any(f.kind == "number" for f in schema.values()):
        yield _in_memory("input", sources.iloc[:, find_columns("input", names, schema)])
    elif is_path(sources) or _is_one_image(sources):
        yield from _pieces([sources], reading, schema)
    elif hasattr(sources, "__array__") and np.asarray(sources).dtype.kind in "biuf":
        yield _in_memory("input", sources)
    else:
        for position, source in enumerate(sources):
            item = source[0] if isinstance(source, tuple) and not np.isscalar(source[0]) else source
            if is_path(item):
                yield from _pieces_at(Path(item).expanduser(), reading, schema)
            elif np.ndim(item) == 1:
                yield _in_memory(f"input {position}", [item])
            else:
                yield ImageInMemory({position: item}, position, "input")


def _pieces_at(path: Path, reading: Reading, schema: Schema) -> Iterator[Samples | Picture]:
    if path.is_dir():
        try:
            if not any(find_images(path)):
                warn(f"{path} holds no images.")
            yield from map(ImageFile, find_images(path))
        except InputError as error:
            warn(f"{error} The rest of {path} was left out.")
    elif path.is_file() and (reader := _READERS.get(path.suffix.lower())):
        yield Samples.unlabelled(str(path), reader.unlabelled(path, reading, schema))
    else:
        yield ImageFile(str(path))


def _in_memory(origin: str, values: Any) -> Samples:
    return Samples.unlabelled(origin, arrays.as_inputs(origin, values))


def _is_one_image(source: Any) -> bool:
    """A PIL image, or an array whose first or last axis is colour channels."""
    if len(shape := list(getattr(source, "shape", ()))) != 3:
        return isinstance(source, Image.Image)
    if shape[0] == 3 and shape[2] > 4:
        warn(
            f"An array of shape {tuple(shape)} is taken for one image with its channels first. "
            "If it is three grey images, pass a list of them."
        )
    return shape[2] <= 4 or shape[0] == 3
