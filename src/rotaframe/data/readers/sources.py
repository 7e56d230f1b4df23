"""From whatever a user calls their data to manifests."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from rotaframe.console import warn
from rotaframe.data.kinds.pictures import ImageFile, ImageInMemory
from rotaframe.data.manifest import Inputs, Manifest, Splits, column_keys, find_columns
from rotaframe.data.readers import arrays, cifar, idx
from rotaframe.data.readers.folders import find_images, read_folders
from rotaframe.data.readers.grids import WORKBOOK_SUFFIXES
from rotaframe.data.readers.lists import read_list
from rotaframe.data.readers.tables import read_table, read_table_inputs
from rotaframe.data.reading import Reading
from rotaframe.errors import InputError

Source = Any
"""A path, an (inputs, labels) pair of arrays, or a torch `Dataset`."""

_TABLE_SUFFIXES = {".csv", ".tsv", ".tab", *WORKBOOK_SUFFIXES}

_FILE_READERS: dict[str, Callable[[Path, Reading], Splits]] = {
    ".npz": lambda path, reading: arrays.read_npz(path),
    ".txt": lambda path, reading: read_list(path, reading) or read_table(path, reading),
    **dict.fromkeys(sorted(_TABLE_SUFFIXES), read_table),
}


def is_path(source: Source) -> bool:
    return isinstance(source, str | os.PathLike)


def read_source(source: Source, reading: Reading) -> Splits:
    """Read labelled data. Images are listed, not opened."""
    if isinstance(source, Manifest):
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
    if (reader := _FILE_READERS.get(path.suffix.lower())) is None:
        raise InputError(
            f"{path} is not a kind of data that can be read. Give a folder of class folders, or a "
            f"file ending in {', '.join(_FILE_READERS)}."
        )
    try:
        return reader(path, reading)
    except OSError as error:
        raise InputError(f"Cannot read {error.filename or path}: {error.strerror}.") from error


def read_held_out(source: Source, reading: Reading, prefer: str = "test") -> Manifest:
    """One split of a source: the preferred one if it has it, otherwise its least trained-on."""
    splits = read_source(source, reading)
    return next(splits[name] for name in (prefer, "test", "val", "train") if name in splits)


def read_unlabelled(
    sources: Any, reading: Reading, columns: Sequence[str] | None
) -> Iterator[tuple[str, Inputs]]:
    """Name and yield what there is to predict, a piece at a time, without listing it all first."""
    if columns is not None and (names := column_keys(sources)) is not None:
        yield (
            "input",
            arrays.as_inputs("input", sources.iloc[:, find_columns("input", names, columns)]),
        )
    elif is_path(sources) or _is_one_image(sources):
        yield from read_unlabelled([sources], reading, columns)
    elif hasattr(sources, "__array__") and np.asarray(sources).dtype.kind in "biuf":
        yield "input", arrays.as_inputs("input", sources)
    else:
        for position, source in enumerate(sources):
            item = source[0] if isinstance(source, tuple) and not np.isscalar(source[0]) else source
            if is_path(item):
                yield from _read_unlabelled_path(Path(item).expanduser(), reading, columns)
            elif np.ndim(item) == 1:
                yield f"input {position}", arrays.as_inputs("input", [item])
            else:
                yield "input", [ImageInMemory({position: item}, position, "input")]


def _read_unlabelled_path(
    path: Path, reading: Reading, columns: Sequence[str] | None
) -> Iterator[tuple[str, Inputs]]:
    suffix = path.suffix.lower() if path.is_file() else None
    if path.is_dir():
        try:
            if not any(find_images(path)):
                warn(f"{path} holds no images.")
            for file in find_images(path):
                yield file, [ImageFile(file)]
        except InputError as error:
            warn(f"{error} The rest of {path} was left out.")
    elif suffix in (".npz", ".npy"):
        yield str(path), arrays.read_npz_inputs(path)
    elif suffix == ".txt" and (listed := read_list(path, reading)):
        yield str(path), listed["train"].inputs
    elif suffix in (*_TABLE_SUFFIXES, ".txt"):
        yield str(path), read_table_inputs(path, reading, columns)
    else:
        yield str(path), [ImageFile(str(path))]


def _is_one_image(source: Any) -> bool:
    """A PIL image, or an array whose last axis can only be colour channels."""
    shape = list(getattr(source, "shape", ()))
    return isinstance(source, Image.Image) or (len(shape) == 3 and shape[2] <= 4)
