"""The samples that updates added to a run. It keeps them, since their tables often change."""

import io
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rotaframe.data.kinds.column import Column, Form, Schema
from rotaframe.data.kinds.images import Images
from rotaframe.data.kinds.numbers import Dates, Numbers, Vectors
from rotaframe.data.kinds.pictures import ImageBytes, ImageFile, Picture
from rotaframe.data.kinds.strings import Categories, Texts, Truths
from rotaframe.data.samples import Samples
from rotaframe.errors import InputError, first_line
from rotaframe.files import atomically
from rotaframe.runs.updating.gathered import Gathered

_KINDS = {each.kind: each for each in (Texts, Categories, Numbers, Dates)}


def write_added(path: Path, samples: Samples) -> None:
    """A column for each of the model's. An image file is only named, by its line in samples.csv."""
    table = pa.table({name: _cells(column) for name, column in samples.columns.items()})
    with atomically(path) as partial:
        pq.write_table(table, partial)


def read_added(path: Path, schema: Schema, names: list[str]) -> Gathered:
    try:
        table = pq.read_table(path)
        columns = {name: _column(table[name], form, names) for name, form in schema.items()}
        if len(table) != len(names):
            raise ValueError("it does not match samples.csv")
    except (OSError, KeyError, ValueError, pa.ArrowException) as error:
        raise InputError(f"{path} is missing or damaged: {first_line(error)}") from error
    samples = Samples.unlabelled(str(path), columns)
    return Gathered(**vars(samples), full_names=np.array(names, object))


def _cells(column: Column) -> pa.Array:
    if isinstance(column, Images):
        return pa.array(map(_content, column.values), pa.large_binary())
    if isinstance(column, Vectors):
        return pa.FixedSizeListArray.from_arrays(column.values.ravel(), column.form.width)
    return pa.array(column.values)


def _content(picture: Picture) -> bytes | None:
    if isinstance(picture, ImageFile):
        return None
    if isinstance(picture, ImageBytes):
        return picture.content
    picture.open().save(content := io.BytesIO(), "PNG")
    return content.getvalue()


def _column(cells: Any, form: Form, names: list[str]) -> Column:
    if form.kind == "image":
        pairs = zip(names, cells.to_pylist(), strict=True)
        return Images.of(
            ImageBytes(name, data) if data else ImageFile(name) for name, data in pairs
        )
    if form.kind == "vector":
        return Vectors(cells.combine_chunks().flatten().to_numpy().reshape(-1, form.width))
    return (Truths if form.is_truth else _KINDS[form.kind])(cells.to_numpy())
