"""MNIST and its relatives in their own IDX files, compressed or not."""

import re
from pathlib import Path

import numpy as np

from rotaframe.data.readers.arrays import from_arrays
from rotaframe.data.readers.decoding import read_bytes
from rotaframe.data.samples import Splits
from rotaframe.errors import InputError, first_line, some

_UNSIGNED_BYTES = b"\0\0\x08"
_NAME = re.compile(r"(?P<set>(?:.*[-_])?)(?P<part>train|t10k|test)-images.idx.-ubyte.*")


def holds_idx(path: Path) -> bool:
    """Whether this is a file of IDX images, or a folder with some to train on."""
    return bool(_sets(path)) if path.is_dir() else _NAME.fullmatch(path.name) is not None


def read_idx(path: Path) -> Splits:
    """A folder's one set, or the set that a file of training images belongs to."""
    named = None if path.is_dir() else _NAME.fullmatch(path.name)
    folder, sets = (path.parent, {named["set"]: path}) if named else (path, _sets(path))
    if len(sets) > 1 and "" not in sets:
        files = some(file.name for file in sets.values())
        raise InputError(f"{folder} holds several sets. Name the file of one: {files}.")
    prefix = min(sets)
    splits = {}
    for part in (
        [named["part"]] if named and named["part"] != "train" else ["train", "test", "t10k"]
    ):
        if images := _find(folder, f"{prefix}{part}-images"):
            if (labels := _find(folder, f"{prefix}{part}-labels")) is None:
                raise InputError(f"{folder} has {images.name}, but no {part}-labels file.")
            pixels, split = _array(images), "train" if part == "train" else "test"
            if prefix.startswith("emnist"):  # It stores each image column by column.
                pixels = pixels.swapaxes(-1, -2)
            splits[split] = from_arrays(f"{folder}:{split}", pixels, _array(labels))
    return splits


def _sets(folder: Path) -> dict[str, Path]:
    files = [file for file in sorted(folder.glob("*train-images*")) if file.is_file()]
    return {found["set"]: file for file in files if (found := _NAME.fullmatch(file.name))}


def _find(folder: Path, stem: str) -> Path | None:
    files = sorted(folder.glob("*?idx?-ubyte*"))
    return next((file for file in files if file.name.startswith(stem) and file.is_file()), None)


def _array(path: Path) -> np.ndarray:
    try:
        content = read_bytes(path)
        if content[:3] != _UNSIGNED_BYTES:
            raise ValueError("it does not hold unsigned bytes")
        shape = np.frombuffer(content, ">u4", count=content[3], offset=4)
        return np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape)
    except (OSError, IndexError, ValueError) as error:
        raise InputError(f"{path} is not a whole IDX file: {first_line(error)}.") from error
