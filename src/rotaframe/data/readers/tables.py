"""From a table in any format to samples."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import numpy as np

from rotaframe.console import warn
from rotaframe.data.kinds.column import Schema
from rotaframe.data.kinds.decode import names_an_image
from rotaframe.data.matching import column_key
from rotaframe.data.readers import sides
from rotaframe.data.readers.decoding import format_of
from rotaframe.data.readers.formats import WORKBOOK_SUFFIXES
from rotaframe.data.readers.grids import read_delimited, read_sheets
from rotaframe.data.readers.guessing import is_identifier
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
    is_whole = labels is None
    # A column has one role at most, and none if it is ignored.
    unwanted = set(map(column_key, reading.ignore_columns))
    unwanted -= {column_key(reading.label_column or "")}
    ignored = [cells for cells in table.columns if cells.key in unwanted]
    if schema is None and (unknown := unwanted.difference(table.keys)):
        warn(f"{table.origin} has no column {some(sorted(unknown))}, named in --ignore-columns.")
    if schema is not None:
        ignored = [cells for cells in ignored if cells.key not in schema]
    identifiers = _identifiers(table, reading)
    table = table.without(*ignored)
    if labels is None:
        table, labels = split_off_labels(table, reading)
    identifiers.pop(labels.key, None)
    lines = table.lines
    table, labels = drop_unlabelled(table, labels, reading)
    inputs = {*(schema or ()), *map(column_key, reading.keep_columns + reading.category_columns)}
    spare = table.without(*(cells for cells in table.columns if cells.key in inputs))
    group = (table if reading.group_column else spare).find(
        "--group-column", reading.group_column, ["group"] if is_whole else []
    )
    split = None
    if is_whole or reading.split_column:
        split = sides.find_split_column(spare.without(group), reading)

    left_out: dict[str, str] = {}
    if schema is None:
        columns, left_out = choose_inputs(table.without(group, split), reading, labels)
    else:
        columns = read_as(
            table.without(split, None if group and group.key in schema else group), schema, reading
        )
    roles = {group: "gives the groups", split: "gives the split"}
    roles |= dict.fromkeys(ignored, "named in --ignore-columns")
    left_out |= {cells.key: role for cells, role in roles.items() if cells is not None}
    groups = None
    if group is not None:
        # A row without a group is related to no other.
        groups = [name or f"\n{row}" for row, name in enumerate(group.map(str))]
    whole = Samples.of(table.origin, columns, labels.map(str), groups=groups)
    # A row has one name, whether it is trained on or predicted.
    positions = np.searchsorted(lines, table.lines)
    identifiers = {name: cells[positions] for name, cells in identifiers.items()}
    whole = replace(whole, left_out=left_out, positions=positions, identifiers=identifiers)
    if split is None:
        return {"train": whole}
    if not reading.split_column:
        sides.warn_if_perhaps_a_feature(whole, split)
    return sides.divide(whole, sides.read_sides(table, split))


def read_table_inputs(source: Path | Table, reading: Reading, schema: Schema) -> Samples:
    """The columns that a model takes, from a table that may have no labels."""
    if isinstance(source, Path):
        named = [name for name, form in schema.items() if form.kind not in ("image", "vector")]
        chosen = [column_key(each) for each in (reading.path_column, reading.text_column) if each]
        keys = {*named, *chosen} or {*PATH_NAMES, *LABEL_NAMES}
        source = open_table(source, reading, keys, least_cells=min(2, len(schema)))
    _check_rows(source)
    if skipped := [n for n in source.empty_lines if source.lines[0] < n < source.lines[-1]]:
        warn(f"{source.origin}: empty rows get no prediction, on lines {some(skipped)}.")
    samples = Samples.unlabelled(source.origin, read_as(source, schema, reading))
    spare = source.without(*(cells for cells in source.columns if cells.key in schema))
    return replace(samples, identifiers=_identifiers(spare, reading))


def _identifiers(table: Table, reading: Reading) -> dict[str, np.ndarray]:
    """Labels and the names of images may look like codes too, but have their own roles."""
    others = {*LABEL_NAMES, column_key(reading.label_column or "label")}
    return {
        cells.key or UNNAMED.format(place): cells.map(str)
        for place, cells in enumerate(table.columns, start=1)
        if cells.key not in others and is_identifier(cells) and not names_an_image(cells.sample[0])
    }


def _check_rows(table: Table) -> None:
    if not len(table):
        raise InputError(f"{table.origin} has no rows below its header.")
