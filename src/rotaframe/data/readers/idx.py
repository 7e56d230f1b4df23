"""MNIST and its relatives in their own IDX files, compressed or not."""

import gzip
import zlib
from pathlib import Path

import numpy as np

from rotaframe.data.readers.arrays import from_arrays
from rotaframe.data.samples import Splits
from rotaframe.errors import InputError, first_line

_UNSIGNED_BYTES = b"\0\0\x08"


def holds_idx(folder: Path) -> bool:
    return _find(folder, "train-images") is not None


def read_idx(folder: Path) -> Splits:
    splits = {}
    for split, prefix in (("train", "train"), ("test", "t10k")):
        if images := _find(folder, f"{prefix}-images"):
            if (labels := _find(folder, f"{prefix}-labels")) is None:
                raise InputError(f"{folder} has {images.name}, but no {prefix}-labels file.")
            splits[split] = from_arrays(f"{folder}:{split}", _array(images), _array(labels))
    return splits


def _find(folder: Path, stem: str) -> Path | None:
    return next(
        (path for path in sorted(folder.glob(f"{stem}?idx?-ubyte*")) if path.is_file()), None
    )


def _array(path: Path) -> np.ndarray:
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        if content[:3] != _UNSIGNED_BYTES:
            raise ValueError("it does not hold unsigned bytes")
        shape = np.frombuffer(content, ">u4", count=content[3], offset=4)
        return np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape)
    except (OSError, EOFError, IndexError, ValueError, zlib.error) as error:
        raise InputError(f"{path} is not a whole IDX file: {first_line(error)}.") from error
