"""The samples that a run keeps itself, because its data lacks them and their tables may change."""

import io
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rotaframe.data.kinds.column import Column, Form, Schema
from rotaframe.data.kinds.images import Images
from rotaframe.data.kinds.numbers import Vectors
from rotaframe.data.kinds.pictures import ImageBytes, ImageFile, ImageInMemory, Picture
from rotaframe.data.kinds.strings import Truths
from rotaframe.data.named import NamedSamples
from rotaframe.data.samples import Samples
from rotaframe.errors import InputError, first_line
from rotaframe.files import atomically
from rotaframe.runs.stored.manifest import Manifest


def write_added(path: Path, samples: Samples) -> None:
    """A column for each of the model's. An image file is only named, in the manifest."""
    table = pa.table({name: _cells(column) for name, column in samples.columns.items()})
    with atomically(path) as partial:
        pq.write_table(table, partial)


def read_added(path: Path, schema: Schema, manifest: Manifest) -> NamedSamples:
    """Unlabelled samples, whose positions are their rows in the manifest."""
    rows = np.flatnonzero(manifest.is_stored)
    names, ids = manifest.names[rows], manifest.take(rows).ids
    try:
        with pq.ParquetFile(path) as file:
            table = file.read()
        if len(table) != len(rows):
            raise ValueError("it does not match the run's samples")
        columns = {
            name: _column(table[name], form, names).in_notation(form.notation)
            for name, form in schema.items()
        }
    except (OSError, KeyError, ValueError, pa.ArrowException) as error:
        raise InputError(f"{path} is missing or damaged: {first_line(error)}") from error
    labels = np.full(len(rows), -1)
    return NamedSamples(str(path), columns, labels, (), rows, identifiers=ids, full_names=names)


def _cells(column: Column) -> pa.Array:
    if isinstance(column, Images):
        return pa.array(map(_content, column.values), pa.large_binary())
    if isinstance(column, Vectors):
        return pa.FixedSizeListArray.from_arrays(column.values.ravel(), column.form.width)
    return pa.array(column.values)


def _content(picture: Picture) -> bytes | None:
    """An array stays one, so that it keeps its depth and its hash."""
    if isinstance(picture, ImageFile):
        return None
    if isinstance(picture, ImageBytes):
        return picture.content
    assert isinstance(picture, ImageInMemory)
    pixels = picture.content if isinstance(picture.content, np.ndarray) else picture.open()
    np.save(content := io.BytesIO(), np.asarray(pixels))
    return content.getvalue()


def _picture(name: str, content: bytes | None) -> Picture:
    if content is None:
        return ImageFile(name)
    if content.startswith(np.lib.format.MAGIC_PREFIX):
        return ImageInMemory([np.load(io.BytesIO(content))], 0, name)
    return ImageBytes(name, content)


def _column(cells: Any, form: Form, names: np.ndarray) -> Column:
    if form.kind == "image":
        return Images.of(map(_picture, names, cells.to_pylist()))
    if form.kind == "vector":
        return Vectors(cells.combine_chunks().flatten().to_numpy().reshape(-1, form.width))
    return (Truths if form.is_truth else Column.kinds[form.kind])(cells.to_numpy())
