"""From whatever a user gives to be predicted to a model's columns."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import groupby, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from rotaframe.console import warn
from rotaframe.data.kinds.column import Schema
from rotaframe.data.kinds.decode import IMAGE_SUFFIXES
from rotaframe.data.kinds.images import Images
from rotaframe.data.kinds.pictures import ImageFile, ImageInMemory, Picture
from rotaframe.data.kinds.strings import Texts
from rotaframe.data.matching import as_one_vector, column_key
from rotaframe.data.readers import arrays
from rotaframe.data.readers.archives import is_archive, unpack
from rotaframe.data.readers.decoding import format_of
from rotaframe.data.readers.folders import (
    OTHER_TEXT_SUFFIXES,
    TEXT_SUFFIXES,
    find_files,
    read_texts,
)
from rotaframe.data.readers.formats import TABLE_SUFFIXES, is_frame, is_path
from rotaframe.data.readers.records import from_frame, from_records
from rotaframe.data.readers.tables import read_table_inputs
from rotaframe.data.reading import Reading
from rotaframe.data.samples import Samples
from rotaframe.data.spelling import plain_text
from rotaframe.errors import InputError, some


class _Text(NamedTuple):
    name: str
    text: str


_Piece = Samples | Picture | _Text


def read_unlabelled(
    sources: Any, reading: Reading, schema: Schema, at_once: int
) -> Iterator[Samples]:
    """What there is to predict, as a model's columns, without listing it all first.

    For a model of numbers alone, a matrix stays one column of vectors, in the schema's order.
    """
    pieces, by_place = _pieces(sources, reading, schema), as_one_vector(schema)
    for are_whole, alike in groupby(pieces, lambda piece: isinstance(piece, Samples)):
        for samples in alike if are_whole else _gathered(alike, at_once):
            assert isinstance(samples, Samples)
            yield samples if samples.schema == by_place else samples.with_columns(schema)


def _gathered(pieces: Iterator[Any], count: int) -> Iterator[Samples]:
    for are_texts, alike in groupby(pieces, lambda piece: isinstance(piece, _Text)):
        while batch := list(islice(alike, count)):
            if are_texts:
                names, texts = np.array(batch, object).T
                yield Samples.unlabelled(names[0], Texts(texts, names))
            else:
                yield Samples.unlabelled(batch[0].name, Images.of(batch))


def _pieces(sources: Any, reading: Reading, schema: Schema) -> Iterator[_Piece]:
    by_place = [form.kind for form in schema.values()] == ["vector"]
    if isinstance(sources, str) and _takes_texts(schema):
        sources = [Path(sources) if _is_table(reading) else _lone_text(sources)]
    elif is_path(sources) or _is_row(sources, schema) or _is_one_image(sources, schema):
        sources = [sources]
    are_rows = isinstance(sources, list) and sources and all(_is_row(s, schema) for s in sources)
    if are_rows or (
        is_frame(sources) and not arrays.is_plain_matrix(sources, whatever_its_names=by_place)
    ):
        yield _table(list(map(dict, sources)) if are_rows else sources, reading, schema)
    elif hasattr(sources, "__array__") and np.asarray(sources).dtype.kind in "biuf":
        yield _in_memory("input", sources)
    else:
        for position, source in enumerate(sources):
            is_pair = isinstance(source, tuple) and (is_path(source[0]) or np.ndim(source[0]) > 0)
            yield from _pieces_of(source[0] if is_pair else source, position, reading, schema)


def _pieces_of(item: Any, position: int, reading: Reading, schema: Schema) -> Iterator[_Piece]:
    if _takes_texts(schema) and (isinstance(item, str) or arrays.is_gap(item)):
        yield _Text(f"input[{position}]", plain_text(arrays.as_string(item)))
    elif is_path(item):
        yield from _pieces_at(Path(item).expanduser(), reading, schema)
    elif _is_row(item, schema):
        yield replace(_table([dict(item)], reading, schema), positions=np.array([position]))
    elif np.isscalar(item):
        raise InputError(f"Input {position} is only {item!r}. Give a row as a dictionary.")
    elif np.ndim(item) == 1:
        yield _in_memory(f"input {position}", [item])
    else:
        yield ImageInMemory({position: item}, position, "input")


def _pieces_at(path: Path, reading: Reading, schema: Schema) -> Iterator[_Piece]:
    takes_texts = _takes_texts(schema)
    suffixes = TEXT_SUFFIXES if takes_texts else IMAGE_SUFFIXES

    def piece(file: str) -> _Piece:
        if takes_texts:
            return _Text(file, read_texts([file], reading.encoding).values[0])
        if all(form.kind != "image" for form in schema.values()):
            problem = "is not a table" if os.path.lexists(file) else "does not exist"
            raise InputError(f"{file} {problem}. The model takes the columns {some(schema)}.")
        return ImageFile(file)

    if is_archive(path):
        yield from _pieces_at(unpack(path, reading), reading, schema)
    elif path.is_dir():
        found = partial(find_files, path, on_error=lambda error: None)
        suffixes = OTHER_TEXT_SUFFIXES if takes_texts and not any(found(suffixes)) else suffixes
        if not any(found(suffixes)):
            warn(f"{path} holds no {'.txt files' if takes_texts else 'images'}.")
        for file in find_files(path, suffixes, on_error=_skip):
            try:
                yield piece(file)
            except InputError as error:
                if not takes_texts:
                    raise
                _skip(error)
    elif not path.is_file() or (path.suffix.lower() in suffixes and not _is_table(reading)):
        yield piece(str(path))
    elif path.suffix.lower() in arrays.ARRAY_SUFFIXES:
        yield Samples.unlabelled(str(path), arrays.read_npz_inputs(path))
    elif format_of(path) in TABLE_SUFFIXES:
        yield _table(path, reading, schema)
    else:
        yield piece(str(path))


def _skip(error: InputError) -> None:
    warn(f"{error} It gets no prediction.")


def _table(source: Any, reading: Reading, schema: Schema) -> Samples:
    """From a path, a list of records or a data frame."""
    if not isinstance(source, Path):
        source = (from_frame if is_frame(source) else from_records)("input", source)
    return read_table_inputs(source, reading, schema)


def _is_table(reading: Reading) -> bool:
    return bool(reading.text_column or reading.separator)


def _is_row(source: Any, schema: Schema) -> bool:
    """A dictionary, or a row of a pandas frame."""
    if hasattr(source, "iloc") and source.ndim == 1:
        return any(isinstance(key, str) and column_key(key) in schema for key in source.index)
    return isinstance(source, Mapping)


def _takes_texts(schema: Schema) -> bool:
    return [form.kind for form in schema.values()] == ["text"]


def _lone_text(text: str) -> str:
    if re.search(r"\w", text) and os.path.lexists(os.path.expanduser(text)):  # noqa: PTH111
        raise InputError(
            f"{text!r} could be a text or a path. Give Path({text!r}) to read what is there, or "
            f"[{text!r}] to classify those words."
        )
    if format_of(Path(text)) in TABLE_SUFFIXES and len(text.split()) == 1:
        warn(f"There is no file {text!r}, so those words are classified as a text.")
    return text


def _in_memory(origin: str, values: Any) -> Samples:
    return Samples.unlabelled(origin, arrays.as_inputs(origin, values))


def _is_one_image(source: Any, schema: Schema) -> bool:
    """A PIL image, or an array whose first or last axis is colour channels."""
    if len(shape := list(getattr(source, "shape", ()))) != 3:
        return isinstance(source, Image.Image)
    if any("grey" in (form.notation or "") for form in schema.values()):
        return shape[2] <= 4  # Three arrays such as those of training are three images.
    if shape[0] == 3 and shape[2] > 4:
        warn(
            f"An array of shape {tuple(shape)} is taken for one image with its channels first. "
            "If it is three grey images, pass a list of them."
        )
    return shape[2] <= 4 or shape[0] == 3
