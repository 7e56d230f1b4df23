"""A table's inputs: chosen and typed for training, or read as a model's schema says."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from rotaframe.data.kinds.column import Column, Form, Schema
from rotaframe.data.kinds.numbers import Vectors
from rotaframe.data.kinds.strings import Texts, Truths
from rotaframe.data.matching import find_columns
from rotaframe.data.readers import guessing
from rotaframe.data.readers.folders import TEXT_SUFFIXES, read_texts
from rotaframe.data.readers.guessing import LeftOut
from rotaframe.data.readers.image_columns import find_image_column, names_text_files
from rotaframe.data.readers.labels import LABEL_NAMES, restates_labels
from rotaframe.data.readers.locating import locate_files
from rotaframe.data.readers.relevance import tells
from rotaframe.data.readers.table import GAP_WORDS, Cells, Table
from rotaframe.data.readers.values import OTHER_USES, read_dates, read_numbers
from rotaframe.data.reading import Reading
from rotaframe.data.samples import Columns
from rotaframe.data.spelling import as_truth, plain_name, plain_text
from rotaframe.errors import InputError, some

_BOOKKEEPING = re.compile(
    r"(annotator|labell?er|reviewer)( id)?|lead time|(creat|updat|modifi|complet)ed ?(at|by|on)"
)
_LEAST_ROWS_TO_TEST = 40


def choose_inputs(table: Table, reading: Reading, labels: Cells) -> tuple[Columns, dict[str, str]]:
    """The inputs among a table's columns, and the reason for leaving out each of the others."""
    columns: dict[str, Column] = {}
    if found := find_image_column(table, reading):
        table, columns["image"] = table.without(found[0]), found[1]
    texts = table.find_all("--text-column", [reading.text_column or ""])
    categories = table.find_all("--category-columns", reading.category_columns)
    kept = table.find_all("--keep-columns", reading.keep_columns)

    def judge(cells: Cells) -> Form | LeftOut:
        if cells in categories and cells not in texts:
            return guessing.category_form(cells)
        if cells in kept and cells not in texts:
            return guessing.guess_form(cells)
        if found and cells not in texts:
            # Boxes, sources and second labels are seldom known for a new image.
            return LeftOut("beside images, only --keep-columns are used")
        if names_text_files(table, cells, reading):
            return Form("text", notation="files")
        form = Form("text") if cells in texts else guessing.guess_form(cells)
        if isinstance(form, LeftOut) or cells in texts:
            return form
        if restates_labels(cells, labels):
            return LeftOut("follows from the label")
        if not cells.key:
            return LeftOut("has no name")
        return guessing.as_input(cells, form, labels, is_alone=len(table.columns) == 1)

    verdicts = {cells: judge(cells) for cells in table.columns}
    verdicts |= _second_texts(table, verdicts, texts, kept)
    forms = {
        cells: Form("text", notation="cells") if form == Form("text") else form
        for cells, form in verdicts.items()
        if isinstance(form, Form)
    }
    find_columns(table.origin, [*columns, *table.keys], [cells.key for cells in forms])
    left_out = {
        cells.key or f"column {place}": verdict.reason
        for place, (cells, verdict) in enumerate(verdicts.items(), start=1)
        if isinstance(verdict, LeftOut) and (cells.key or not cells.gaps.all())
    }
    if not (columns := columns | _read_columns(table, forms, reading)):
        seen = some(f"{name} ({reason})" for name, reason in left_out.items())
        raise InputError(
            f"{table.origin} has no column to learn from{f': {seen}' if seen else ''}. If one "
            "names images, give their folder in --root; otherwise name it in --text-column or "
            "--keep-columns."
        )
    idle = _idle_beside_texts(columns, labels, {cells.key for cells in categories + kept})
    return {name: each for name, each in columns.items() if name not in idle}, left_out | idle


def read_as(table: Table, schema: Schema, reading: Reading) -> Columns:
    """The columns that a model takes. Nothing is guessed from the cells."""
    names = {name: form for name, form in schema.items() if form.kind != "image"}
    if [form.kind for form in schema.values()] == ["vector"] and not any(
        cells.is_nested or cells.vectors is not None for cells in table.columns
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
    columns |= _read_columns(table, forms, reading, advice="Training had those in this column.")
    return {name: columns[name] for name in schema}


def _numbers_by_place(table: Table, reading: Reading) -> Columns:
    """For a model of embeddings, whose places have no names."""
    unused = {"", "split", "group", *LABEL_NAMES, *table.listed(reading.ignore_columns)}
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
    is_plain = len(names) == 1 and names[0] not in table.keys and "text" in table.keys
    asked = [reading.text_column] if reading.text_column else ["text"] if is_plain else names
    chosen = table.find_all("--text-column", asked)
    if len(chosen) != len(names):
        raise InputError(f"--text-column must name a column for each of {some(names)}.")
    if {cells.key for cells in chosen} == set(names):
        return table
    table = table.without(*chosen, *names)
    renamed = [replace(cells, name=name) for cells, name in zip(chosen, names, strict=True)]
    return replace(table, columns=[*table.columns, *renamed])


def _second_texts(
    table: Table, verdicts: dict[Cells, Form | LeftOut], chosen: list[Cells], kept: list[Cells]
) -> dict[Cells, LeftOut]:
    """A subject goes with its body, but other prose may be a reply that gives the label away."""
    texts = [cells for cells, form in verdicts.items() if getattr(form, "kind", None) == "text"]
    chosen = chosen or [cells for cells in texts if cells.key == "text"]
    prose = [cells for cells in texts if guessing.is_prose(cells)]
    if len(prose) > 1 and not chosen and any(c.key not in guessing.WORDY_NAMES for c in prose):
        raise InputError(
            f"{table.origin} has several columns of text: {some(cells.key for cells in prose)}. "
            "Name one in --text-column, or several with commas between them."
        )
    others = [cells for cells in texts if chosen and cells not in chosen + kept]
    return dict.fromkeys(others, LeftOut("a second text; --text-column chooses"))


def _idle_beside_texts(columns: Columns, labels: Cells, kept: set[str]) -> dict[str, str]:
    """Those that would only stop a model from answering for a text alone, each with the reason."""
    texts = [column.values for column in columns.values() if column.kind == "text"]
    others = {n: c.values for n, c in columns.items() if c.kind in ("number", "date", "category")}
    idle = {}
    for name in (name for name in others if texts and name not in kept):
        if _BOOKKEEPING.fullmatch(name):
            idle[name] = "is about the labelling"
        elif others[name].dtype.kind == "f" and len(np.unique(others[name])) == 1:
            idle[name] = "has only one value"
        elif len(labels.values) >= _LEAST_ROWS_TO_TEST and not tells(others[name], labels):
            idle[name] = "beside a text, and unrelated to the label"
    # If the texts say nothing either, the label may follow from several columns together.
    return idle if idle and any(tells(each, labels, by_words=True) for each in texts) else {}


def _read_columns(
    table: Table, forms: Mapping[Cells, Form], reading: Reading, advice: str = OTHER_USES
) -> dict[str, Column]:
    numbers = {_truths_as_numbers(c): f.notation for c, f in forms.items() if f.kind == "number"}
    dates = {cells: form.notation for cells, form in forms.items() if form.kind == "date"}
    parsed: dict[str, Iterator[Column]] = {
        "number": iter(read_numbers(table, numbers, reading.decimal, advice)),
        "date": iter(read_dates(table, dates, reading.dates, advice)),
    }

    def read(cells: Cells, form: Form) -> Column:
        match form.kind:
            case "number" | "date":
                return next(parsed[form.kind])
            case "text":
                return _texts(table, cells, form.notation, reading)
            case "vector":
                return _vectors(table, cells, form.width)
            case "category" if form.is_truth:
                return Truths(cells.map(lambda text: as_truth(text) or _category(text)))
        return Column.kinds[form.kind].of_cells(cells.map(_category))

    return {cells.key: read(cells, form) for cells, form in forms.items()}


def _texts(table: Table, cells: Cells, notation: str | None, reading: Reading) -> Texts:
    """For a model that learnt from "cells", no file is opened unless `--root` says where."""
    are_files = notation == "files" and not any(" " in cell for cell in cells.sample)
    may_be_files = notation == "files" or reading.root or (notation is None and table.folder)
    if not (are_files or (may_be_files and names_text_files(table, cells, reading))):
        if table.folder and names_text_files(table, cells, reading):
            raise InputError(f"{table.origin}: {cells.key!r} names files. Give their --root.")
        return Texts(cells.map(plain_text), notation=notation)
    names, root = cells.map(plain_name).tolist(), reading.root or table.folder or Path()
    files = locate_files(names, root, Path(table.origin).name, TEXT_SUFFIXES)
    return read_texts(files, reading.encoding).in_notation(notation)


def _category(text: str) -> str:
    return "" if text.lower() in GAP_WORDS else plain_name(plain_text(text))


def _truths_as_numbers(cells: Cells) -> Cells:
    """A column that was 0 and 1 in training may be False and True now."""
    if cells.plain_numbers is not None or not all(map(as_truth, cells.sample)):
        return cells
    digits = {"True": "1", "False": "0"}
    return Cells.of(cells.name, cells.map(lambda text: digits.get(as_truth(text) or "", text)))


def _vectors(table: Table, cells: Cells, width: int) -> Vectors:
    if (rows := cells.vectors) is not None and rows.shape[1] == width and np.isfinite(rows).all():
        return Vectors(rows.astype(np.promote_types(rows.dtype, np.float32), copy=False))
    raise InputError(f"{table.origin}: each cell of {cells.key!r} must hold {width} finite floats.")
