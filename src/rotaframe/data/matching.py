"""Finding, among the columns of new data, those that a model was trained on."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache

import numpy as np

from rotaframe.data.kinds.column import Column, Form, Schema
from rotaframe.data.kinds.numbers import Numbers, Vectors
from rotaframe.data.limits import MAX_WIDTH
from rotaframe.errors import InputError, some


@lru_cache(MAX_WIDTH)
def column_key(name: str) -> str:
    """A column's name, free of letter case and spacing."""
    return re.sub(r"[\s_]+", " ", name).strip().casefold()


def find_columns(origin: str, present: Sequence[str], wanted: Collection[str]) -> list[int]:
    """The place of each of the `wanted` keys, which must be `present` exactly once."""
    index = {name: position for position, name in enumerate(present)}
    if len(index) < len(present) and (twice := [n for n in wanted if present.count(n) > 1]):
        raise InputError(
            f"{origin} has two columns of the same name, but for case and spacing: {some(twice)}. "
            "Rename one."
        )
    if missing := [name for name in wanted if name not in index]:
        raise InputError(f"{origin} lacks columns that training used: {some(missing)}.")
    return [index[name] for name in wanted]


def match_columns(origin: str, columns: Mapping[str, Column], schema: Schema) -> dict[str, Column]:
    """Match by name where both sides have names, and otherwise by place."""
    found = {name: column.form._replace(notation=None) for name, column in columns.items()}
    notations = {name: form.notation for name, form in schema.items()}
    schema = {name: form._replace(notation=None) for name, form in schema.items()}
    if all(found.get(name) == form for name, form in schema.items()):
        return {name: columns[name].in_notation(notations[name]) for name in schema}
    if _has_names(found.values()) and _has_names(schema.values()):
        find_columns(origin, list(columns), schema)
    ours, theirs = _as_one(found.values()), _as_one(schema.values())
    if ours != theirs or len(ours) > 1:
        used = theirs if len(theirs) == 1 else [f"the columns {some(schema)}"]
        raise InputError(f"{origin} holds {some(ours)}, but training used {some(used)}.")
    chosen = list(columns.values())
    if ours[0].kind == "vector" and _has_names(schema.values()):
        chosen = list(map(Numbers, as_matrix(chosen).T))
    elif ours[0].kind == "vector":
        chosen = [Vectors(as_matrix(chosen))]
        if _has_names(found.values()) and len(gaps := np.argwhere(np.isnan(chosen[0].values))):
            raise InputError(
                f"{origin} has a gap in the column {list(columns)[gaps[0, 1]]!r}, "
                "but the model was trained on embeddings, which have none."
            )
    return {n: each.in_notation(notations[n]) for n, each in zip(schema, chosen, strict=True)}


def as_one_vector(schema: Schema) -> Schema | None:
    """The schema of the matrix that can stand for these columns, if they are all numbers."""
    are_numbers = {form.kind for form in schema.values()} == {"number"}
    return {"vector": Form("vector", len(schema))} if are_numbers else None


def as_matrix(columns: Iterable[Column]) -> np.ndarray:
    """Numbers or vectors, side by side."""
    parts = [column.values for column in columns]
    return parts[0] if parts[0].ndim == 2 and len(parts) == 1 else np.column_stack(parts)


def _has_names(forms: Iterable[Form]) -> bool:
    return any(form.kind in ("number", "date", "category") for form in forms)


def _as_one(forms: Iterable[Form]) -> list[Form]:
    """Columns of numbers are as good as one vector."""
    forms = list(forms)
    return [Form("vector", len(forms))] if set(forms) == {Form("number")} else forms
