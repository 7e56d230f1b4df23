"""A file of class names beside counts."""

import json
import unicodedata
from collections.abc import Mapping
from pathlib import Path

from rotaframe.data.readers.grids import Cell, as_text, read_grids
from rotaframe.data.readers.numbers import read_numbers
from rotaframe.data.reading import Reading
from rotaframe.errors import InputError, first_line


def read_counts(path: Path, classes: tuple[str, ...], reading: Reading) -> Mapping[str, float]:
    """A JSON object, or a table of class names beside counts, with or without a header."""
    if not path.is_file():
        raise InputError(f"--prior {path}: expected uniform, train, estimate or a file of counts.")
    if path.suffix.lower() == ".json":
        try:
            return dict(json.loads(path.read_bytes()))
        except (TypeError, ValueError) as error:
            raise InputError(
                f"{path} is not a JSON object of counts: {first_line(error)}"
            ) from error

    def name_in(cells: list[Cell]) -> str:
        return unicodedata.normalize("NFC", as_text(cells[0]))

    grids, separator = read_grids(path, reading)
    grid = next(iter(grids.values()))
    rows = [(line, [cell for cell in cells if cell != ""]) for line, cells in grid]
    first = next((i for i, (_, cells) in enumerate(rows) if name_in(cells) in classes), None)
    if first is None or any(len(cells) < 2 for _, cells in rows[first:]):
        raise InputError(f"{path} must have a class name and then its count on each line.")
    rows = rows[first:]
    numbers = read_numbers(
        [cells[1:2] for _, cells in rows],
        reading.decimal,
        separator,
        lambda row, _: f"{path}, line {rows[row][0]}",
    )
    counts = dict(zip((name_in(cells) for _, cells in rows), numbers[:, 0].tolist(), strict=True))
    if len(counts) < len(rows):
        raise InputError(f"{path} names a class more than once.")
    return counts
