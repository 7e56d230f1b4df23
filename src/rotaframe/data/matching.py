"""Finding, among the columns of new data, those that a model was trained on."""

import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from rotaframe.data.kinds.column import Column, Form, Schema
from rotaframe.data.kinds.numbers import Numbers, Vectors
from rotaframe.errors import InputError, some


def column_key(name: str) -> str:
    """A column's name, free of letter case and spacing."""
    return re.sub(r"[\s_]+", " ", name).strip().casefold()


def find_columns(origin: str, present: Sequence[str], wanted: Iterable[str]) -> list[int]:
    index = {name: position for position, name in reversed(list(enumerate(present)))}
    if missing := [name for name in wanted if name not in index]:
        raise InputError(f"{origin} lacks columns that training used: {some(missing)}.")
    return [index[name] for name in wanted]


def match_columns(origin: str, columns: Mapping[str, Column], schema: Schema) -> dict[str, Column]:
    """Match by name where both sides have names, and otherwise by place."""
    found = [column.form for column in columns.values()]
    if _has_names(found) and _has_names(schema.values()):
        find_columns(origin, list(columns), schema)
        chosen = [columns[name] for name in schema]
    elif _as_one(found) != _as_one(schema.values()):
        raise InputError(
            f"{origin} holds {some(_as_one(found))}, "
            f"but training used {some(_as_one(schema.values()))}."
        )
    elif _has_names(found):
        chosen = [Vectors(as_matrix(columns.values()))]
    elif _has_names(schema.values()):
        chosen = list(map(Numbers, as_matrix(columns.values()).T))
    else:
        chosen = list(columns.values())
    return dict(zip(schema, chosen, strict=True))


def as_matrix(columns: Iterable[Column]) -> np.ndarray:
    """Numbers or vectors, side by side."""
    parts = [column.values for column in columns]
    return parts[0] if parts[0].ndim == 2 and len(parts) == 1 else np.column_stack(parts)


def _has_names(forms: Iterable[Form]) -> bool:
    return any(form.kind == "number" for form in forms)


def _as_one(forms: Iterable[Form]) -> list[Form]:
    """Columns of numbers are as good as one vector."""
    forms = list(forms)
    return [Form("vector", len(forms))] if set(forms) == {Form("number")} else forms
