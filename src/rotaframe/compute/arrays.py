"""Fitted state as plain arrays: run by NumPy, traced by torch for ONNX, and saved without pickle.

A record's formula is written once, in what the two libraries have in common.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar

import numpy as np
from safetensors.numpy import load, save_file

Array = Any
"""A NumPy array, or a tensor while a model is exported."""


def namespace(array: Array) -> ModuleType:
    return np if isinstance(array, np.ndarray) else import_module("torch")


def cast(array: Array, dtype: str) -> Array:
    if isinstance(array, np.ndarray):
        return array.astype(dtype, copy=False)
    return array.to(getattr(namespace(array), dtype))


def unit_rows(rows: Array) -> Array:
    """(B, d) rows scaled to length 1. A row of zeros stays so."""
    return rows / ((rows * rows).sum(1) ** 0.5).clip(min=1e-12)[:, None]


@dataclass(frozen=True, eq=False)
class ArrayRecord:
    """A dataclass of arrays, JSON values, other records and tuples of these.

    A saved model holds the names of its class and its fields, so those are part of the format.
    """

    kinds: ClassVar[dict[str, type["ArrayRecord"]]] = {}

    def __init_subclass__(cls) -> None:
        cls.kinds[cls.__name__] = cls


def map_arrays(function: Callable[[Array], Array], value: Any) -> Any:
    """A copy of a record, with `function` applied to every array in it."""
    if isinstance(value, ArrayRecord):
        return replace(value, **{name: map_arrays(function, v) for name, v in _fields(value)})
    if isinstance(value, tuple):
        return tuple(map_arrays(function, each) for each in value)
    return function(value) if isinstance(value, np.ndarray) else value


def save_record(record: ArrayRecord, file: Path) -> dict[str, Any]:
    """Write its arrays, and return the rest as JSON."""
    names: dict[int, str] = {}
    arrays = {}

    def described(value: Any) -> Any:
        if isinstance(value, ArrayRecord):
            return {"kind": type(value).__name__} | {n: described(v) for n, v in _fields(value)}
        if isinstance(value, np.ndarray):
            arrays[name := names.setdefault(id(value), str(len(names)))] = value
            return {"array": name}
        return list(map(described, value)) if isinstance(value, tuple) else value

    description = described(record)
    write_arrays(file, **arrays)
    return description


def open_record(description: dict[str, Any], file: Path) -> Any:
    arrays = read_arrays(file)

    def built(value: Any) -> Any:
        if not isinstance(value, dict):
            return tuple(map(built, value)) if isinstance(value, list) else value
        if "array" in value:
            return arrays[value["array"]]
        given = {name: built(each) for name, each in value.items()}
        return ArrayRecord.kinds[given.pop("kind")](**given)

    return built(description)


def write_arrays(file: Path, **arrays: np.ndarray) -> None:
    save_file({name: np.asarray(array, order="C") for name, array in arrays.items()}, file)


def read_arrays(file: Path) -> dict[str, np.ndarray]:
    """Read whole, because Windows cannot replace a file that is mapped."""
    arrays = load(file.read_bytes())
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise ValueError(f"{file.name} holds numbers that are not finite")
    return arrays


def _fields(record: ArrayRecord) -> list[tuple[str, Any]]:
    return [(field.name, getattr(record, field.name)) for field in fields(record)]
