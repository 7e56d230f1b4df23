"""Predictions as a data frame."""

import re
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

from rotaframe.decide.priors import Classes
from rotaframe.serve.prediction import Prediction

_LABEL_TYPES: dict[str, Callable[[str], Any]] = {
    "True|False": "True".__eq__,
    r"0|-?[1-9]\d{0,17}": int,
    r"-?(0|[1-9]\d{0,14})(\.\d+)?": float,
}


def as_frame(predictions: Sequence[Prediction], inputs: Any, classes: Classes) -> Any:
    """Of the library that `inputs` are from, or else of pandas."""
    typed = dict(zip(classes.names, _typed(classes), strict=True))
    fullest = max(predictions, key=len, default=["path", "label", "probability", "error"])
    columns: dict[str, Any] = {name: [each.get(name) for each in predictions] for name in fullest}
    for name, cells in columns.items():
        if re.fullmatch(r"label(_\d+)?", name):
            columns[name] = list(map(typed.get, cells))
        elif name == "candidates":
            columns[name] = [each and [typed[label] for label in each] for each in cells]
        elif name not in Prediction.__annotations__ and name in _headings(inputs):
            column = inputs[name]  # An identifier keeps its type, so that it can be joined on.
            columns[name] = column.array if hasattr(column, "iloc") else column
    if (library := type(inputs).__module__.partition(".")[0]) in ("polars", "pyarrow"):
        lists = {
            n: [c and list(c) for c in columns[n]] for n in ("because", "nearest") if n in columns
        }
        module = import_module(library)
        return (module.DataFrame if library == "polars" else module.table)(columns | lists)
    import pandas

    has_rows = hasattr(inputs, "iloc") and len(inputs) == len(predictions)
    if None in columns["label"]:  # Or whole numbers would become floats.
        columns["label"] = pandas.array(columns["label"])
    return pandas.DataFrame(columns, inputs.index if has_rows else None)


def _typed(classes: Classes) -> Sequence[Any]:
    """The labels as they were given. 1 beside 1.0 are two classes, so those stay texts."""
    for pattern, convert in () if classes.labels_are_text else _LABEL_TYPES.items():
        if all(re.fullmatch(pattern, name) for name in classes.names):
            values = list(map(convert, classes.names))
            return values if len(set(values)) == len(values) else classes.names
    return classes.names


def _headings(inputs: Any) -> Sequence[str]:
    return getattr(inputs, "column_names" if hasattr(inputs, "num_rows") else "columns", ())
