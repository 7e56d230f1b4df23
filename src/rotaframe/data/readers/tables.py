"""From a table in any format to samples."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import numpy as np

from rotaframe.console import say, warn
from rotaframe.data.kinds.column import Schema
from rotaframe.data.kinds.decode import names_an_image
from rotaframe.data.matching import column_key
from rotaframe.data.readers import sides
from rotaframe.data.readers.decoding import format_of
from rotaframe.data.readers.formats import WORKBOOK_SUFFIXES
from rotaframe.data.readers.grids import read_delimited, read_sheets
from rotaframe.data.readers.guessing import LEAST_ROWS_TO_JUDGE, is_identifier
from rotaframe.data.readers.headers import UNNAMED, find_header, name_columns
from rotaframe.data.readers.image_columns import PATH_NAMES
from rotaframe.data.readers.inputs import choose_inputs, read_as
from rotaframe.data.readers.labels import LABEL_NAMES, drop_unlabelled, split_off_labels
from rotaframe.data.readers.records import RECORD_READERS
from rotaframe.data.readers.table import Cells, Table
from rotaframe.data.reading import Reading
from rotaframe.data.samples import Samples, Splits
from rotaframe.errors import InputError, some


def open_table(path: Path, reading: Reading, keys: Collection[str], least_cells: int = 2) -> Table:
    """The file's one table. Its header is the first row that holds one of `keys`, if any does."""
    suffix = format_of(path)
    if suffix in RECORD_READERS and (table := RECORD_READERS[suffix](path, reading)) is not None:
        return table
    is_workbook = suffix in WORKBOOK_SUFFIXES
    grids = read_sheets(path, reading.sheet) if is_workbook else {"": read_delimited(path, reading)}
    if not (grids := {name: grid for name, grid in grids.items() if len(grid.table)}):
        raise InputError(f"{path} is empty.")
    if len(grids) > 1:
        headed = {n: g for n, g in grids.items() if find_header(g, keys, least_cells) is not None}
        grids = headed or {n: g for n, g in grids.items() if len(g.table.columns) > 1} or grids
    if len(grids) > 1:
        raise InputError(f"{path} has several sheets of data: {some(grids)}. Name one in --sheet.")
    (grid,) = grids.values()
    is_one_column = grid.widths[0] == 1 and find_header(grid, keys, least_cells) == 0
    if is_one_column and not reading.separator and grid.table.separator not in (None, ","):
        # What was taken for a separator is only part of the texts.
        grid = read_delimited(path, reading.model_copy(update={"separator": ","}))
    return name_columns(grid, keys, least_cells)


def open_labelled(path: Path, reading: Reading) -> Table:
    chosen = reading.label_column
    keys = {column_key(name) for name in (chosen, *chosen.split(","))} if chosen else LABEL_NAMES
    return open_table(path, reading, keys)


def read_table(
    table: Table, reading: Reading, schema: Schema | None, labels: Cells | None = None
) -> Splits:
    """Labelled samples. With `labels` given apart, no column has a role by its name alone."""
    _check_rows(table)
    is_whole, whole, inputs = labels is None, table, set(schema or ())
    # A column has one role at most, and none if it is ignored.
    ignored = set(table.listed(reading.ignore_columns)) - inputs
    for key in sorted(ignored.difference(table.keys)) if schema is None else ():
        table.find("--ignore-columns", key)
    ignored = ignored.intersection(table.keys) - set(table.listed([reading.label_column or ""]))
    table = table.without(*ignored)
    inputs |= set(table.listed(reading.keep_columns + reading.category_columns))
    if labels is None:
        table, labels = split_off_labels(table, reading, schema or ())
        if schema is None and not reading.label_column:
            say(f"{table.origin}: the labels are in {labels.name!r}")
    are_text = table.separator is None and any(isinstance(v, str) for v in labels.values)
    table, labels = drop_unlabelled(table, labels, reading)
    spare = table.without(*inputs) if is_whole else table.without(*table.keys)
    group = (table if reading.group_column else spare).find(
        "--group-column", reading.group_column, ["group"]
    )
    if group and not reading.group_column and schema is None and _are_arms(group):
        group = None
    split = sides.find_split_column(
        (table if reading.split_column else spare).without(group), reading
    )

    left_out: dict[str, str] = {}
    if schema is None:
        columns, left_out = choose_inputs(table.without(group, split), reading, labels)
    else:
        unused = None if group and group.key in schema else group
        columns = read_as(table.without(split, unused), schema, reading)
    roles = {group: "gives the groups", split: "gives the split"}
    left_out |= {cells.key: role for cells, role in roles.items() if cells is not None}
    # A row without a group is related to no other.
    groups = [name or f"\n{row}" for row, name in enumerate(group.map(str))] if group else None
    # A row has one name, whether it is trained on or predicted.
    rows = np.searchsorted(whole.lines, table.lines)
    identifiers = _identifiers(whole.without(labels.key if is_whole else None), reading)
    samples = replace(
        Samples.of(table.origin, columns, labels.map(str), groups=groups),
        positions=whole.positions[rows],
        left_out=left_out | dict.fromkeys(sorted(ignored), "named in --ignore-columns"),
        identifiers={name: cells[rows] for name, cells in identifiers.items()},
        label_column=labels.name if is_whole else None,
        labels_are_text=are_text,
    )
    if split is None:
        return {"train": samples}
    is_plain = all(column.kind not in ("image", "text") for column in columns.values())
    if is_plain and split.key.endswith("valid") and not (reading.split_column or schema):
        raise InputError(
            f"{table.origin}: {split.key!r} could mark the validation rows, or be a feature. "
            "Name it in --split-column or --keep-columns."
        )
    return sides.divide(samples, sides.read_sides(table, split))


def read_table_inputs(source: Path | Table, reading: Reading, schema: Schema) -> Samples:
    """The columns that a model takes, from a table that may have no labels."""
    if isinstance(source, Path):
        named = [name for name, form in schema.items() if form.kind not in ("image", "vector")]
        chosen = [column_key(each) for each in (reading.path_column, reading.text_column) if each]
        keys = {*named, *chosen} or {*PATH_NAMES, *LABEL_NAMES}
        source = open_table(source, reading, keys, least_cells=min(2, len(schema)))
    _check_rows(source)
    if skipped := [n for n in source.empty_lines if n < source.lines[-1]]:
        warn(f"{source.origin}: empty rows get no prediction, on lines {some(skipped)}.")
    samples = Samples.unlabelled(source.origin, read_as(source, schema, reading))
    identifiers = _identifiers(source.without(*schema.keys() - {"group"}), reading)
    headings = {cells.key: cells.name for cells in source.columns}
    return replace(samples, positions=source.positions, identifiers=identifiers, headings=headings)


def _are_arms(group: Cells) -> bool:
    """Whether a column called `group` holds the arms of a trial, which are a feature."""
    names = {name.lower() for name in group.distinct}
    is_few = len(names) <= 2 or not names.isdisjoint({"control", "placebo"})
    return is_few and len(group.values) >= LEAST_ROWS_TO_JUDGE * len(names)


def _identifiers(table: Table, reading: Reading) -> dict[str, np.ndarray]:
    """Labels and the names of images may look like codes too, but have their own roles."""
    labels, group = column_key(reading.label_column or "label"), reading.group_column or "group"
    return {
        cells.key or UNNAMED.format(place): cells.map(str)
        for place, cells in enumerate(table.without(labels, *LABEL_NAMES).columns, start=1)
        if cells.key == column_key(group)
        or (is_identifier(cells) and not names_an_image(cells.sample[0]))
    }


def _check_rows(table: Table) -> None:
    if not len(table):
        raise InputError(f"{table.origin} has no rows below its header.")
