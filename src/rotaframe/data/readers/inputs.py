"""A table's inputs: chosen and typed for training, or read as a model's schema says."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from rotaframe.data.kinds.column import Column, Form, Schema
from rotaframe.data.kinds.numbers import Dates, Numbers, Vectors
from rotaframe.data.kinds.strings import Categories, Truths
from rotaframe.data.matching import column_key, find_columns
from rotaframe.data.readers import guessing
from rotaframe.data.readers.dates import read_dates
from rotaframe.data.readers.guessing import LeftOut
from rotaframe.data.readers.image_columns import find_image_column
from rotaframe.data.readers.labels import LABEL_NAMES, restates_labels
from rotaframe.data.readers.numbers import read_numbers
from rotaframe.data.readers.table import GAP_WORDS, Cells, Table
from rotaframe.data.readers.text_columns import chosen_texts, names_text_files, read_text_column
from rotaframe.data.reading import Reading
from rotaframe.data.samples import Columns
from rotaframe.data.spelling import as_truth, plain_name, plain_text
from rotaframe.errors import InputError, some

_AS_IN_TRAINING = "The model was trained on numbers in this column."


def choose_inputs(table: Table, reading: Reading, labels: Cells) -> tuple[Columns, dict[str, str]]:
    """The inputs among a table's columns, and the reason for leaving out each of the others."""
    columns: dict[str, Column] = {}
    if found := find_image_column(table, reading):
        table, columns["image"] = table.without(found[0]), found[1]
    texts = chosen_texts(table, reading)
    categories = {table.find("--category-columns", name) for name in reading.category_columns}
    kept = {table.find("--keep-columns", name) for name in reading.keep_columns}

    def judge(cells: Cells) -> Form | LeftOut:
        if cells in texts:
            return Form("text")
        if cells in categories:
            return guessing.category_form(cells)
        if found and cells not in kept:
            # Boxes, sources and second labels are seldom known for a new image.
            return LeftOut("beside images, only --keep-columns are used")
        if cells not in kept and names_text_files(table, cells, reading):
            return Form("text")
        form = guessing.guess_form(cells)
        if isinstance(form, LeftOut) or cells in kept:
            return form
        if form.kind == "category" and len(table.columns) == 1 and guessing.could_be_text(cells):
            form = Form("text")
        if restates_labels(cells, labels):
            return LeftOut("follows from the label")
        reason = guessing.why_useless(cells, form) if cells.key else "has no name"
        return LeftOut(reason) if reason else form

    verdicts = _with_chosen_texts(table, {cells: judge(cells) for cells in table.columns}, texts)
    forms = {cells: form for cells, form in verdicts.items() if isinstance(form, Form)}
    left_out = {
        cells.key or f"column {place}": verdict.reason
        for place, (cells, verdict) in enumerate(verdicts.items(), start=1)
        if isinstance(verdict, LeftOut) and (cells.key or not cells.gaps.all())
    }
    if len({*columns, *(cells.key for cells in forms)}) < len(columns) + len(forms):
        raise InputError(f"{table.origin} has two columns of the same name. Rename one.")
    if not (columns or forms):
        seen = some(f"{name} ({reason})" for name, reason in left_out.items())
        raise InputError(
            f"{table.origin} has no column to learn from{f': {seen}' if seen else ''}. If one "
            "names images, give their folder in --root; otherwise name it in --text-column or "
            "--keep-columns."
        )
    return columns | _read_columns(table, forms, reading), left_out


def read_as(table: Table, schema: Schema, reading: Reading) -> Columns:
    """The columns that a model takes. Nothing is guessed from the cells."""
    names = {name: form for name, form in schema.items() if form.kind != "image"}
    if [form.kind for form in schema.values()] == ["vector"] and not any(
        cells.is_nested or cells.float_lists is not None for cells in table.columns
    ):
        return _numbers_by_place(table, reading)
    columns: dict[str, Column] = {}
    for name in schema.keys() - names.keys():
        if (found := find_image_column(table, reading, are_expected=True)) is None:
            raise InputError(
                f"{table.origin} has no column of images among {some(table.keys, 20)}. "
                "Name it in --path-column, and their folder in --root."
            )
        columns[name] = found[1]
    if texts := [name for name, form in names.items() if form.kind == "text"]:
        table = _with_texts_named(table, texts, reading)
    chosen_cells = [table.columns[n] for n in find_columns(table.origin, table.keys, names)]
    forms = dict(zip(chosen_cells, names.values(), strict=True))
    columns |= _read_columns(table, forms, reading, advice=_AS_IN_TRAINING)
    return {name: columns[name] for name in schema}


def _numbers_by_place(table: Table, reading: Reading) -> Columns:
    """For a model of embeddings, whose places have no names."""
    unused = {"", "split", "group", *LABEL_NAMES, *map(column_key, reading.ignore_columns)}
    forms = {
        cells: Form("number")
        for cells in table.columns
        if not (cells.is_named(unused) or guessing.is_named_as_identifier(cells))
        and guessing.guess_form(cells) == Form("number")
    }
    if not forms:
        raise InputError(f"{table.origin} has no columns of numbers, which the model takes.")
    return _read_columns(table, forms, reading)


def _with_texts_named(table: Table, names: list[str], reading: Reading) -> Table:
    """The columns that `--text-column` names take the names of the model's texts."""
    chosen = chosen_texts(table, reading)
    chosen = chosen or list(filter(None, (table.find("--text-column", name) for name in names)))
    if len(chosen) != len(names):
        raise InputError(f"--text-column must name a column for each of {some(names)}.")
    if {cells.key for cells in chosen} == set(names):
        return table
    table = table.without(*chosen, *(cells for cells in table.columns if cells.key in names))
    renamed = [replace(cells, name=name) for cells, name in zip(chosen, names, strict=True)]
    return replace(table, columns=[*table.columns, *renamed])


def _with_chosen_texts(
    table: Table, verdicts: dict[Cells, Form | LeftOut], chosen: list[Cells]
) -> dict[Cells, Form | LeftOut]:
    texts = [cells for cells, verdict in verdicts.items() if verdict == Form("text")]
    chosen = chosen or [cells for cells in texts if cells.key == "text"]
    if len(texts) > 1 and not chosen:
        raise InputError(
            f"{table.origin} has several columns of text: {some(cells.key for cells in texts)}. "
            "Name one in --text-column, or several with commas between them."
        )
    others = [cells for cells in texts if chosen and cells not in chosen]
    return verdicts | dict.fromkeys(others, LeftOut("a second text; --text-column chooses"))


def _read_columns(
    table: Table, forms: Mapping[Cells, Form], reading: Reading, **advice: str
) -> dict[str, Column]:
    numbers = [_truths_as_numbers(c) for c, form in forms.items() if form.kind == "number"]
    dates = [cells for cells, form in forms.items() if form.kind == "date"]
    number_values = iter(read_numbers(table, numbers, reading.decimal, **advice))
    date_values = iter(read_dates(table, dates, reading.dates))

    def read(cells: Cells, form: Form) -> Column:
        match form.kind:
            case "number":
                return Numbers(next(number_values))
            case "date":
                return Dates(next(date_values))
            case "text":
                return read_text_column(table, cells, reading)
            case "vector":
                return _vectors(table, cells, form.width)
        if form.is_truth:
            return Truths(cells.map(lambda text: as_truth(text) or _category(text)))
        return Categories(cells.map(_category))

    return {cells.key: read(cells, form) for cells, form in forms.items()}


def _category(text: str) -> str:
    return "" if text.lower() in GAP_WORDS else plain_name(plain_text(text))


def _truths_as_numbers(cells: Cells) -> Cells:
    """A column that was 0 and 1 in training may be False and True now."""
    if cells.plain_numbers is not None or not cells.sample or not cells.sample[0].isalpha():
        return cells
    digits = {"True": "1", "False": "0"}
    return Cells.of(cells.name, cells.map(lambda text: digits.get(as_truth(text) or "", text)))


def _vectors(table: Table, cells: Cells, width: int) -> Vectors:
    if guessing.vector_width(cells) == width:
        values = pc.list_flatten(cells.float_lists).to_numpy().reshape(-1, width)
        if np.isfinite(values).all():
            return Vectors(values.astype(np.promote_types(values.dtype, np.float32)))
    raise InputError(f"{table.origin}: each cell of {cells.key!r} must hold {width} finite floats.")
