"""Embeddings and images held in arrays: .npz files, and arrays or datasets from Python."""

import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rotaframe.data.kinds.decode import to_8_bits
from rotaframe.data.kinds.images import Images
from rotaframe.data.kinds.numbers import Numbers, Vectors
from rotaframe.data.kinds.pictures import ImageInMemory
from rotaframe.data.matching import column_key
from rotaframe.data.readers.folders import SPLIT_NAMES
from rotaframe.data.samples import Columns, Samples, Splits
from rotaframe.errors import InputError, first_line, some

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
    names = _label_names(origin, labels, class_names)
    return Samples.of(origin, as_inputs(origin, inputs), names, groups=groups)


def from_dataset(dataset: Any) -> Samples:
    """Any torch `Dataset` of (image or vector, label) pairs, without random transforms."""
    origin = type(dataset).__name__
    if not hasattr(dataset, "__len__"):
        return from_dataset(list(dataset))
    try:
        pairs = (dataset[index][:2] for index in range(len(dataset)))
        # Only labels and vectors are kept; images are fetched again when they are needed.
        seen = [(np.asarray(x) if np.ndim(x) == 1 else None, np.asarray(y)) for x, y in pairs]
    except (TypeError, ValueError, KeyError) as error:
        raise InputError(f"{origin} must give (input, label) pairs: {first_line(error)}") from error
    names = _label_names(origin, [label for _, label in seen], getattr(dataset, "classes", None))
    if seen and seen[0][0] is not None:
        return Samples.of(origin, as_inputs(origin, [vector for vector, _ in seen]), names)
    return Samples.of(origin, _images(origin, dataset), names)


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
        if (names := column_keys(values)) is None:
            return {"vector": Vectors(array)}
        return dict(zip(names, map(Numbers, array.T), strict=True))
    try:
        # The whole array decides the range, or a dark image would be brightened.
        array = to_8_bits(array)
    except ValueError as error:
        raise InputError(f"{origin}: {error}.") from error
    return _images(origin, array)


def column_keys(frame: Any) -> list[str] | None:
    """The keys of a data frame's columns, if it is one and they have distinct names."""
    names = getattr(frame, "columns", None)
    if names is None or not all(isinstance(name, str) for name in names):
        return None
    keys = list(map(column_key, names))
    return keys if len(set(keys)) == len(keys) else None


def _images(origin: str, collection: Any) -> Columns:
    pictures = (ImageInMemory(collection, index, origin) for index in range(len(collection)))
    return {"image": Images.of(pictures)}


def _label_names(origin: str, values: Any, class_names: Any) -> list[Any]:
    labels = np.asarray(values)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1:
        raise InputError(f"{origin}: expected one label a sample, not shape {labels.shape}.")
    if labels.dtype.kind == "f":
        if not (np.isfinite(labels) & (labels == labels.round())).all():
            raise InputError(f"{origin}: labels must be names or whole numbers.")
        labels = labels.astype(np.int64)
    if class_names is not None and labels.dtype.kind in "iu":
        if labels.min() < 0 or labels.max() >= len(class_names):
            raise InputError(f"{origin}: some labels are not among the {len(class_names)} names.")
        labels = np.asarray(class_names)[labels]
    return (np.char.decode(labels, "utf-8") if labels.dtype.kind == "S" else labels).tolist()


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
