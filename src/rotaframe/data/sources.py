"""From whatever a user calls their data to manifests."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from rotaframe.data import arrays, cifar
from rotaframe.data.folders import find_images, read_folders
from rotaframe.data.grids import WORKBOOK_SUFFIXES
from rotaframe.data.lists import read_list
from rotaframe.data.manifest import Inputs, Manifest, Splits
from rotaframe.data.pictures import ImageFile, ImageInMemory
from rotaframe.data.reading import Reading
from rotaframe.data.tables import read_table, read_table_inputs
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
    if (
        hasattr(sources, "__array__")
        and not isinstance(sources, Image.Image)
        and not _holds_text(sources)
    ):
        yield "input", arrays.as_inputs("input", sources)
        return
    for position, source in enumerate(
        [sources] if is_path(sources) or isinstance(sources, Image.Image) else sources
    ):
        if is_path(source):
            yield from _read_unlabelled_path(Path(source).expanduser(), reading, columns)
        elif np.ndim(source) == 1:
            yield f"input {position}", arrays.as_inputs("input", [source])
        else:
            yield "input", [ImageInMemory({position: source}, position, "input")]


def _read_unlabelled_path(
    path: Path, reading: Reading, columns: Sequence[str] | None
) -> Iterator[tuple[str, Inputs]]:
    suffix = path.suffix.lower()
    if path.is_dir():
        if not any(find_images(path)):
            raise InputError(f"{path} holds no images.")
        for file in find_images(path):
            yield file, [ImageFile(file)]
    elif path.is_file() and suffix in (".npz", ".npy"):
        yield str(path), arrays.read_npz_inputs(path)
    elif path.is_file() and suffix in _TABLE_SUFFIXES:
        yield str(path), read_table_inputs(path, reading, columns)
    else:
        yield str(path), [ImageFile(str(path))]


def _holds_text(values: Any) -> bool:
    return getattr(getattr(values, "dtype", None), "kind", "") in ("O", "U")
