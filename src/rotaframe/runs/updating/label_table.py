"""From a table of labels to the samples that it means, whether the run has them or not."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from rotaframe.console import hushed
from rotaframe.data.identity import ROW_HASH, ids_of, row_hashes
from rotaframe.data.kinds.decode import names_an_image
from rotaframe.data.matching import column_key
from rotaframe.data.named import ROW_NAME, NamedSamples, concatenate, full_source
from rotaframe.data.readers.formats import is_file, is_frame, is_path
from rotaframe.data.readers.image_columns import PATH_NAMES
from rotaframe.data.readers.inputs import read_as
from rotaframe.data.readers.labels import LABEL_NAMES, drop_unlabelled, split_off_labels
from rotaframe.data.readers.locating import Locator
from rotaframe.data.readers.records import from_frame
from rotaframe.data.readers.table import GAP_WORDS, Cells, Table
from rotaframe.data.readers.tables import open_table
from rotaframe.data.readers.unlabelled import read_unlabelled
from rotaframe.data.reading import Reading
from rotaframe.data.samples import Samples
from rotaframe.data.screening import screen
from rotaframe.errors import InputError, counted, some
from rotaframe.files import from_cell
from rotaframe.runs.updating.loading import LoadedRun
from rotaframe.runs.updating.pairing import Key, codes_of, is_unique, pair, plain_ids, shared_ids

_FILES_AT_ONCE = 2**16
_HASH = column_key(ROW_HASH)
_NAMING_COLUMNS = ("sample", *PATH_NAMES, "id", "row")


def read_label_table(source: Any, run: LoadedRun, reading: Reading) -> tuple[Samples, list[str]]:
    """Screened samples, and a class name for each."""
    whole = _open(source, run, reading)
    reading = _as_in_training(whole, run, reading)
    classes = set(run.samples.classes)
    table, labels = drop_unlabelled(*split_off_labels(whole, reading), reading, classes)
    schema, naming = run.model.schema, _naming_column(table, run, reading)
    ids = {c.key: c.map(from_cell) for c in table.columns if c.key in run.samples.identifiers}
    inputs = {name for name, form in schema.items() if form.kind != "image"}
    is_in_full = inputs and inputs <= set(table.keys)
    if is_in_full and _HASH in table.keys:  # We wrote it, so its cells are escaped.
        table = replace(table, columns=list(map(_unescaped, table.columns)))
    found: Samples
    if naming is not None and not is_in_full:
        found = _named(table, naming, run, reading, Path(source) if is_path(source) else None)
    elif inputs:
        found = Samples.unlabelled(table.origin, read_as(table, schema, reading))
        positions = np.searchsorted(whole.lines, table.lines)
        found = replace(found.with_columns(schema), positions=positions, identifiers=ids)
    else:
        raise InputError(
            f"{table.origin} has no column of paths among {some(table.keys, 20)}. "
            "Name it in --path-column."
        )
    readable, faults = screen(found, run.settings.cache)
    if faults:
        raise InputError(f"{table.origin} names images that cannot be read: {some(faults, 3)}.")
    return readable, labels.map(lambda cell: cell if cell in classes else from_cell(cell)).tolist()


def find_samples(
    names: Sequence[str], run: LoadedRun, reading: Reading
) -> tuple[list[Samples], list[str]]:
    """The samples of these full names, in no order, and the names that mean none."""
    pool = _candidates(names, run, reading)
    rows = {name: row for row, name in reversed(list(enumerate(pool.full_names)))}
    found = [rows[name] for name in dict.fromkeys(names) if name in rows]
    missing = [name for name in dict.fromkeys(names) if name not in rows]
    return [pool.take(np.array(found))] if found else [], missing


def read_new(paths: Sequence[Path], run: LoadedRun, reading: Reading) -> list[Samples]:
    """Unlabelled samples, with the very columns of the run's."""
    schema = run.model.schema
    found = read_unlabelled(paths, reading, schema, _FILES_AT_ONCE) if paths else ()
    return [samples.with_columns(schema) for samples in found]


def _open(source: Any, run: LoadedRun, reading: Reading) -> Table:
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
        named = _keys_in(reading.label_column or run.settings.label_column)
        table = open_table(path, reading, {*named, *LABEL_NAMES})
    if not len(table):
        raise InputError(f"{table.origin} has no labelled rows.")
    return table


def _as_in_training(table: Table, run: LoadedRun, reading: Reading) -> Reading:
    """The run's names for columns hold where the table has them, and its classes are no gaps."""
    kept: dict[str, Any] = {
        flag: name
        for flag in ("label_column", "path_column", "text_column")
        if not getattr(reading, flag) and (name := getattr(run.settings, flag))
        if set(table.keys) >= set(_keys_in(name)) or column_key(name) in table.keys
    }
    if reading.missing_labels is None:
        kept["missing_labels"] = run.settings.missing_labels
        if any(name.lower() in GAP_WORDS for name in run.samples.classes):
            gaps = run.settings.missing_labels or ("NaN", "nan", "<NA>", "#N/A")
            kept["missing_labels"] = tuple(set(gaps).difference(run.samples.classes))
    return reading.model_copy(update=kept)


def _unescaped(cells: Cells) -> Cells:
    if cells.is_nested or not any(text.startswith("'") for text in cells.distinct):
        return cells
    return Cells.of(cells.name, cells.map(from_cell))


def _keys_in(names: str | None) -> list[str]:
    return [column_key(name) for name in names.split(",")] if names else []


def _naming_column(table: Table, run: LoadedRun, reading: Reading) -> Cells | None:
    if reading.path_column:
        return table.find("--path-column", reading.path_column)
    usual = [cells for key in _NAMING_COLUMNS for cells in table.columns if cells.key == key]
    plain = (cells for cells in table.columns if not cells.is_nested)
    usual += [c for c in plain if names_an_image(c.text(0)) or ROW_NAME.fullmatch(c.text(0))]
    usual += [c for c in table.columns if c.key in run.samples.identifiers or c.key.endswith(" id")]
    return next(iter(usual), None)


def _named(
    table: Table, naming: Cells, run: LoadedRun, reading: Reading, file: Path | None
) -> NamedSamples:
    """The samples that a column of paths, names of rows or ids means. `file` holds the table."""
    written, full_name = naming.map(from_cell), _locator(table, run, reading)
    first = ROW_NAME.fullmatch(written[0])
    if naming.key in run.samples.identifiers and not (first or is_file(full_name(written[0]))):
        pool = _with_ids(ids := plain_ids(written), naming.key, run, reading)
        passes = [[(ids, plain_ids(pool.identifiers[naming.key]))]]
    else:
        names = np.fromiter(map(full_name, written), object)
        pool = _candidates(names, run, reading)
        if _HASH in table.keys:
            pool = concatenate([screen(pool, run.settings.cache)[0]])
        passes = [[(names, pool.full_names)]]
        if first and (evidence := _evidence(table, pool)):
            sources = (_sources(names), _sources(pool.full_names))
            passes = [[*evidence, *passes[0]], [*evidence, sources]]
        elif first:
            _check_row_numbers(set(_sources(names)), run, table.origin, file)
    lines = codes_of(ours for ours, _ in passes[0])
    once = np.unique(lines, return_index=True)[1]
    rows = pair(*([(ours[once], theirs) for ours, theirs in keys] for keys in passes))[lines]
    if len(missing := written[rows < 0]):
        advice = "If the paths start from another folder, give --root."
        if len(passes) > 1:
            advice = "Their table no longer has those rows. Predict again, or give them in full."
        elif ROW_NAME.fullmatch(example := run.samples.full_names[0]):
            advice = (
                f"Name a row as predict does, such as {Path(example).name}, or by an id that the "
                f"training table has once in a column {naming.key!r}; or give its columns here."
            )
        raise InputError(
            f"{table.origin} names {counted(len(missing), 'sample')} that cannot be found: "
            f"{some(missing, 3)}. {advice}"
        )
    return pool.take(rows)


def _evidence(table: Table, pool: NamedSamples) -> list[Key]:
    """What the table says of its rows besides their numbers: their hashes and unique ids."""
    ids = {name: cells for name, cells in ids_of(pool).items() if name in table.keys}
    given = {name: table.columns[table.keys.index(name)].map(from_cell) for name in ids}
    keys = shared_ids(given, ids)
    for hashes in (c for c in table.columns if c.key == _HASH and all(c.distinct)):
        return [*keys, (hashes.map(str), np.array(row_hashes(pool), object))]
    sources = _sources(pool.full_names)
    return [k for k in keys if np.bincount(codes_of([sources, k[1]])[k[1] != ""]).max() == 1]


def _check_row_numbers(sources: set[str], run: LoadedRun, origin: str, file: Path | None) -> None:
    """A number alone means a row only while its table stays as it was."""
    own = set(_sources(run.manifest.names[~run.manifest.is_stored]))
    for source in sorted(sources):
        if source in own:
            has_changed = run.is_reordered
        else:
            saved_at = file.expanduser().stat().st_mtime if file else np.inf
            has_changed = is_file(source) and Path(source).stat().st_mtime > saved_at
        if has_changed:
            since = f"{run.folder.path} was trained" if source in own else f"{origin} was saved"
            raise InputError(
                f"{source} has changed since {since}, so the numbers in {origin} may mean other "
                f"rows. Give each row's id, its columns, or the {ROW_HASH} that predict writes."
            )


def _candidates(names: Iterable[str], run: LoadedRun, reading: Reading) -> NamedSamples:
    """The run's samples, and those of any other files and tables that the full names point to."""
    in_data = set(run.manifest.names[~run.manifest.is_stored])
    others = [name for name in dict.fromkeys(names) if name not in in_data]
    files = list(filter(is_file, dict.fromkeys(_sources(others))))
    is_data = set(_sources(in_data)).__contains__
    with hushed():
        parts = read_new([Path(file) for file in files if is_data(file)], run, run.settings)
    parts += read_new([Path(file) for file in files if not is_data(file)], run, reading)
    pool, count = concatenate([run.samples, *parts]), len(run.samples)
    # The table that a sample was added from may hold other rows by now.
    is_read = np.fromiter(map(set(files).__contains__, _sources(run.manifest.names)), bool)
    is_new = [name not in in_data for name in pool.full_names[count:]]
    return pool.take(np.flatnonzero(np.r_[~(is_read & run.manifest.is_stored), is_new]))


def _with_ids(ids: np.ndarray, key: str, run: LoadedRun, reading: Reading) -> NamedSamples:
    """The samples whose ids in that column are unique. The data's rows without a label count."""
    pool, source = run.samples, _sources(run.manifest.names[:1])[0]
    if set(ids).difference(plain_ids(pool.identifiers[key])) and source != pool.full_names[0]:
        pool = _candidates([source], run, reading)
    return pool.take(np.flatnonzero(is_unique(plain_ids(pool.identifiers[key]))))


def _sources(names: Iterable[str]) -> np.ndarray:
    """The table of each row, and the name itself of a file."""
    return np.array([n.rpartition("[")[0] if n.endswith("]") else n for n in names], object)


def _locator(table: Table, run: LoadedRun, reading: Reading) -> Callable[[str], str]:
    """A path starts from --root, or else the table's folder, the working one or the data's."""
    data = Path(run.record["data"])
    usual = (table.folder, Path(), data if data.is_dir() else data.parent)
    roots = [reading.root.expanduser()] if reading.root else filter(None, usual)
    locators = list(map(Locator, roots))

    def locate(text: str) -> str:
        return next(filter(is_file, (each(text) for each in locators)), text)

    source = cache(lambda text: full_source(text, locate))

    def full_name(text: str) -> str:
        row = ROW_NAME.fullmatch(text)
        return f"{source(row['source'])}[{row['row']}]" if row else source(text)

    return full_name
