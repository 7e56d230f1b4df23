"""From a table of labels to the samples that it means, whether the run has them or not."""

import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from rotaframe.console import hushed, warn
from rotaframe.data.kinds.decode import names_an_image
from rotaframe.data.readers.formats import is_file, is_frame, is_path
from rotaframe.data.readers.image_columns import PATH_NAMES
from rotaframe.data.readers.inputs import read_as
from rotaframe.data.readers.labels import drop_unlabelled, split_off_labels
from rotaframe.data.readers.locating import Locator
from rotaframe.data.readers.records import from_frame
from rotaframe.data.readers.table import Cells, Table
from rotaframe.data.readers.tables import open_labelled
from rotaframe.data.readers.unlabelled import read_unlabelled
from rotaframe.data.reading import Reading
from rotaframe.data.samples import Samples
from rotaframe.data.screening import screen
from rotaframe.data.spelling import plain_name
from rotaframe.errors import InputError, some
from rotaframe.files import from_cell
from rotaframe.runs.updating.gathered import (
    ROW_NAME,
    Gathered,
    are_rows,
    contents,
    full_source,
)
from rotaframe.runs.updating.reopening import Reopened

_FILES_AT_ONCE = 2**16
_NAMING_COLUMNS = ("sample", *PATH_NAMES, "id", "row")


def read_label_table(source: Any, run: Reopened, reading: Reading) -> tuple[Gathered, list[str]]:
    """Screened samples, and a class name for each."""
    whole = _open(source, reading)
    table, labels = drop_unlabelled(*split_off_labels(whole, reading), reading)
    schema = run.model.schema
    naming = _naming_column(table, reading)
    inputs = {name for name, form in schema.items() if form.kind != "image"}
    if naming is None or (inputs and inputs <= set(table.keys)):
        if naming is None and not inputs:
            raise InputError(
                f"{table.origin} has no column of paths among {some(table.keys, 20)}. "
                "Name it in --path-column."
            )
        samples = Samples.unlabelled(table.origin, read_as(table, schema, reading))
        samples = replace(samples, positions=np.searchsorted(whole.lines, table.lines))
        found = _as_the_runs_own(Gathered.from_parts([samples.with_columns(schema)]), run)
    else:
        found = _named(table, naming, run, reading)
    readable, faults = screen(found, run.settings.cache)
    if faults:
        raise InputError(f"{table.origin} names images that cannot be read: {some(faults, 3)}.")
    assert isinstance(readable, Gathered)
    return readable, labels.map(from_cell).tolist()


def find_samples(
    names: Sequence[str], run: Reopened, reading: Reading
) -> tuple[list[Samples], list[str]]:
    """The samples of these full names, in no order, and the names that mean none."""
    own = {name: row for row, name in enumerate(run.samples.names())}
    wanted: dict[str, set[int]] = defaultdict(set)
    files, rows = [], []
    for name in dict.fromkeys(names):
        row = ROW_NAME.fullmatch(name)
        can_be_read = is_file(row["source"] if row else name)
        # The table that a sample was added from may hold other rows by now.
        if name in own and not (can_be_read and run.parts[own[name]] == "added"):
            rows.append(own[name])
        elif row and can_be_read:
            wanted[row["source"]].add(int(row["row"]))
        elif can_be_read:
            files.append(Path(name))
    parts: list[Samples] = [run.samples.take(np.array(rows))] if rows else []
    parts += read_new(files, run, reading)
    for source, numbers in wanted.items():
        for whole in read_new([Path(source)], run, reading):
            parts.append(whole.take(np.flatnonzero(np.isin(whole.positions, list(numbers)))))
    parts = [Gathered.from_parts([part]) for part in parts if len(part)]
    found = {name for part in parts for name in part.names()}
    return parts, [name for name in dict.fromkeys(names) if name not in found]


def read_new(paths: Sequence[Path], run: Reopened, reading: Reading) -> list[Samples]:
    """Unlabelled samples, with the very columns of the run's."""
    schema = run.model.schema
    found = read_unlabelled(paths, reading, schema, _FILES_AT_ONCE) if paths else ()
    return [samples.with_columns(schema) for samples in found]


def _open(source: Any, reading: Reading) -> Table:
    if is_frame(source):
        table = from_frame("the data frame", source)
    elif isinstance(source, Mapping):
        paths, labels = list(map(os.fspath, source)), list(map(str, source.values()))
        table = Table.of("the labels", [Cells.of("path", paths), Cells.of("label", labels)])
    elif not is_path(source):
        raise InputError("The labels must be a file, a data frame, or a dictionary by path.")
    elif not (path := Path(source).expanduser()).is_file():
        raise InputError(f"{path} {'is not a file' if path.exists() else 'does not exist'}.")
    else:
        table = open_labelled(path, reading)
    if not len(table):
        raise InputError(f"{table.origin} has no labelled rows.")
    return table


def _naming_column(table: Table, reading: Reading) -> Cells | None:
    if reading.path_column:
        return table.find("--path-column", reading.path_column)
    usual = [cells for key in _NAMING_COLUMNS for cells in table.columns if cells.key == key]
    usual += [cells for cells in table.columns if cells.key.endswith(" id")]
    plain = (cells for cells in table.columns if not cells.is_nested)
    usual += [c for c in plain if names_an_image(c.text(0)) or ROW_NAME.fullmatch(c.text(0))]
    return next(iter(usual), None)


def _named(table: Table, naming: Cells, run: Reopened, reading: Reading) -> Gathered:
    written = naming.map(from_cell).tolist()
    full_name = _locator(table, run, reading)
    by_id = cache(lambda: _rows_by_id(run, naming.key))

    def meaning(text: str) -> str:
        if row := ROW_NAME.fullmatch(text):
            return f"{full_source(row['source'], full_name)}[{row['row']}]"
        name = full_name(text)
        return os.path.abspath(name) if is_file(name) else by_id().get(plain_name(text), text)  # noqa: PTH100

    names = list(map(meaning, written))
    parts, missing = find_samples(names, run, reading)
    if missing:
        as_written = dict(zip(names, written, strict=True))
        advice = "If the paths start from another folder, give --root."
        if ROW_NAME.fullmatch(example := run.samples.full_names[0]):
            advice = (
                f"Name a row as predict does, such as {Path(example).name}, or by an id that the "
                f"training table has once in a column {naming.key!r}; or give its columns here."
            )
        raise InputError(
            f"{table.origin} names {len(missing):,} samples that cannot be found: "
            f"{some(map(as_written.get, missing), 3)}. {advice}"
        )
    samples = Gathered.from_parts(parts)
    rows = {name: row for row, name in enumerate(samples.names())}
    return samples.take(np.array([rows[name] for name in names]))


def _locator(table: Table, run: Reopened, reading: Reading) -> Callable[[str], str]:
    """A path starts from --root, or else the table's folder, the working one or the data's."""
    data = Path(run.record["data"])
    usual = (table.folder, Path(), data if data.is_dir() else data.parent)
    roots = [reading.root.expanduser()] if reading.root else filter(None, usual)
    locators = list(map(Locator, roots))
    return cache(lambda text: next(filter(is_file, (each(text) for each in locators)), text))


def _rows_by_id(run: Reopened, key: str) -> dict[str, str]:
    """The full names of the training table's rows, by their cells in that column, if unique."""
    first = ROW_NAME.fullmatch(run.samples.full_names[0])
    if first is None or not is_file(source := first["source"]) or source.endswith(".npz"):
        return {}
    with hushed():
        table = open_labelled(Path(source), run.settings)
    if key not in table.keys:
        return {}
    ids = table.columns[table.keys.index(key)].map(plain_name)
    _, rows, counts = np.unique(ids, return_index=True, return_counts=True)
    return {ids[row]: f"{source}[{row}]" for row in rows[counts == 1]}


def _as_the_runs_own(given: Gathered, run: Reopened) -> Gathered:
    """A row that equals just one of the run's is that one. If it equals several, it is one more."""
    if not are_rows(given):
        return given
    own = defaultdict(list)
    for content, name in zip(contents(run.samples), run.samples.names(), strict=True):
        own[content].append(name)
    equals = [own.get(content, []) for content in contents(given)]
    if doubtful := sum(len(each) > 1 for each in equals):
        warn(
            f"{doubtful:,} rows of {given.origin} each equal several of the run's, so they are "
            f"taken for new samples. To correct one, name it: {Path(max(equals, key=len)[0]).name}."
        )
    names = [e[0] if len(e) == 1 else name for e, name in zip(equals, given.names(), strict=True)]
    return replace(given, full_names=np.array(names, object))
