"""Embeddings and images held in arrays: .npz files, and arrays or datasets from Python."""

import math
import os
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from rotaframe.console import warn
from rotaframe.data.kinds.decode import shared_white
from rotaframe.data.kinds.images import Images
from rotaframe.data.kinds.numbers import Vectors
from rotaframe.data.kinds.pictures import ImageInMemory
from rotaframe.data.matching import column_key
from rotaframe.data.readers.folders import SPLIT_NAMES
from rotaframe.data.samples import Columns, Samples, Splits
from rotaframe.errors import InputError, first_line, some

ARRAY_SUFFIXES = (".npz", ".npy")

_INPUT_KEYS = ("x", "features", "embeddings", "images", "data")
_LABEL_KEYS = ("y", "labels", "label", "targets", "target")


def read_npz(path: Path) -> Splits:
    """Read `x` and `y`, or `x_train`, `y_train`, `x_test` and so on, with any `class_names`."""
    arrays = load_arrays(path)
    names = _find(arrays, ("class_names", "classes"))
    splits = {}
    for part, split in {"": "train", **SPLIT_NAMES}.items():
        inputs, labels = _find(arrays, _INPUT_KEYS, part), _find(arrays, _LABEL_KEYS, part)
        if inputs is not None and labels is not None:
            origin = f"{path}:{part}" if part else str(path)
            groups = _find(arrays, ("groups", "group"), part)
            splits[split] = from_arrays(origin, inputs, labels, names, groups)
    if not splits:
        raise InputError(
            f"{path} holds {some(arrays, 10) or 'nothing'}. Expected arrays named x and y, or "
            "x_train and y_train with any of x_val, y_val, x_test and y_test."
        )
    return splits


def read_npz_inputs(path: Path) -> Columns:
    """The inputs of a file that may have no labels: its test inputs, if it has splits."""
    arrays = load_arrays(path)
    for part in ("", "test", "val", "train"):
        if (inputs := _find(arrays, _INPUT_KEYS, part)) is not None:
            return as_inputs(str(path), inputs)
    if len(arrays) == 1:
        return as_inputs(str(path), *arrays.values())
    raise InputError(f"{path} holds {some(arrays, 10) or 'nothing'}. Expected an array named x.")


def from_arrays(
    origin: str, inputs: Any, labels: Any, class_names: Any = None, groups: Any = None
) -> Samples:
    if groups is not None and len(groups) != len(inputs):
        raise InputError(f"{origin} has {len(inputs):,} samples but {len(groups):,} groups.")
    names = label_names(origin, labels, class_names)
    samples = _labelled(Samples.of(origin, as_inputs(origin, inputs), names, groups=groups))
    return replace(samples, labels_are_text=class_names is not None or are_strings(labels))


def from_dataset(dataset: Any) -> Samples:
    """Any torch `Dataset` of (image or vector, label) pairs, without random transforms."""
    origin = type(dataset).__name__
    try:
        dataset = dataset if hasattr(dataset, "__len__") else list(dataset)
        pairs = (dataset[index][:2] for index in range(len(dataset)))
        # Only labels and vectors are kept; images are fetched again when they are needed.
        seen = [(np.asarray(x) if np.ndim(x) == 1 else None, np.asarray(y)) for x, y in pairs]
    except (TypeError, ValueError, KeyError) as error:
        raise InputError(
            f"{origin} is no path or data frame, and gives no (input, label) pairs: "
            f"{first_line(error)}"
        ) from error
    names = label_names(origin, [label for _, label in seen], getattr(dataset, "classes", None))
    if seen and seen[0][0] is not None:
        return from_arrays(origin, [vector for vector, _ in seen], names)
    return _labelled(Samples.of(origin, _images(origin, dataset), names))


def as_inputs(origin: str, values: Any) -> Columns:
    """An (N, d) array is embeddings, and one with more dimensions is images."""
    if isinstance(values, list) and values and np.ndim(values[0]) > 1:  # Sizes may differ.
        return _images(origin, values)
    array = np.asarray(values)
    if array.dtype.kind not in "biuf" or array.ndim not in (2, 3, 4) or 0 in array.shape:
        raise InputError(
            f"{origin}: expected numbers of shape (samples, features) or (samples, height, width"
            f"[, channels]), not {array.dtype} of shape {array.shape}."
        )
    if array.ndim == 2:
        array = np.ascontiguousarray(array, dtype=np.promote_types(array.dtype, np.float32))
        if len(bad := np.flatnonzero(~np.isfinite(array).all(1))):
            raise InputError(f"{origin}: rows {some(bad)} hold NaN or infinity.")
        return {"vector": Vectors(array)}
    return _images(origin, array)


def is_plain_matrix(frame: Any, *, whatever_its_names: bool = False) -> bool:
    """Whether a data frame is only finite numbers, in columns that names cannot tell apart."""
    names = list(getattr(frame, "column_names", frame.columns))
    keys = {column_key(name) for name in names if isinstance(name, str)}
    if len(keys) == len(names) and not whatever_its_names:
        return False
    array = np.asarray(frame)
    return array.dtype.kind in "biuf" and bool(np.isfinite(array).all())


def are_strings(values: Any) -> bool:
    """Whether this is a list, an array or a series of strings or paths, perhaps with gaps."""
    is_flat = isinstance(values, list | tuple) or len(getattr(values, "shape", ())) == 1
    filled = (each for each in values if not is_gap(each)) if is_flat else iter(())
    return isinstance(next(filled, None), str | os.PathLike)


def as_string(value: object) -> str:
    return "" if is_gap(value) else str(value)


def is_gap(value: object) -> bool:
    is_nan = isinstance(value, float | np.floating) and math.isnan(value)
    return value is None or is_nan or type(value).__name__ == "NAType"


def _labelled(samples: Samples) -> Samples:
    if "" not in samples.classes:
        return samples
    is_missing = samples.labels == samples.classes.index("")
    if is_missing.all():
        raise InputError(f"{samples.origin}: every label is missing.")
    warn(f"{samples.origin}: left out rows without a label: {some(np.flatnonzero(is_missing))}.")
    named = [name for name in samples.classes if name]
    return samples.take(np.flatnonzero(~is_missing)).with_classes(named)


def _images(origin: str, collection: Any) -> Columns:
    images = Images.of(ImageInMemory(collection, n, origin) for n in range(len(collection)))
    first, white = images.values[0].content if len(images) else None, None
    try:
        if hasattr(first, "dtype") and np.asarray(first).dtype not in (np.uint8, np.uint16):
            white = shared_white(np.asarray(picture.content) for picture in images.values)
    except (TypeError, ValueError) as error:
        raise InputError(f"{origin}: {error}.") from error
    notation = "grey" * (getattr(first, "ndim", 0) == 2) + f" {white or ''}"
    return {"image": images.in_notation(notation.strip() or None)}


def label_names(origin: str, values: Any, class_names: Any = None) -> list[str]:
    """The name of each label, or an empty one where it is missing."""
    if isinstance(values, list | tuple) and are_strings(values):
        return list(map(as_string, values))
    labels = np.asarray(values)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1:
        raise InputError(f"{origin}: expected one label a sample, not shape {labels.shape}.")
    gaps = np.isnan(labels) if labels.dtype.kind == "f" else np.zeros(len(labels), bool)
    if labels.dtype.kind == "f":
        labels = np.where(gaps, 0, labels)
        if not (np.isfinite(labels) & (labels == labels.round())).all():
            raise InputError(f"{origin}: labels must be names or whole numbers.")
        labels = labels.astype(np.int64)
    if class_names is not None and labels.dtype.kind in "iu":
        if labels.min() < 0 or labels.max() >= len(class_names):
            raise InputError(f"{origin}: some labels are not among the {len(class_names)} names.")
        labels = np.asarray(class_names)[labels]
    names = (np.char.decode(labels, "utf-8") if labels.dtype.kind == "S" else labels).tolist()
    return ["" if gap else as_string(name) for name, gap in zip(names, gaps, strict=True)]


def load_arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        loaded = np.load(path, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {"x": loaded}
        with loaded:
            return {key.lower(): loaded[key] for key in loaded}
    except (ValueError, OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        cause = first_line(error)
        if "Object arrays" in cause:
            cause = "it holds Python objects, which are never loaded; save labels with .astype(str)"
        elif "pickle" in cause:
            cause = "it is not a NumPy file"
        raise InputError(f"Cannot read {path}: {cause}.") from error


def _find(arrays: Mapping[str, np.ndarray], keys: tuple[str, ...], part: str = "") -> Any:
    forms = (f"{{}}_{part}", f"{part}_{{}}") if part else ("{}",)
    return next((arrays[n] for k in keys for f in forms if (n := f.format(k)) in arrays), None)
