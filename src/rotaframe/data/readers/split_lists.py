"""Class folders that are divided by files such as `train.txt` and `test.csv`."""

import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

import numpy as np

from rotaframe.console import hushed, say, warn
from rotaframe.data.readers.finding import side_of
from rotaframe.data.readers.headers import UNNAMED
from rotaframe.data.readers.locating import FileIndex
from rotaframe.data.readers.sides import divide
from rotaframe.data.readers.tables import open_table
from rotaframe.data.reading import Reading
from rotaframe.data.samples import Samples, Splits
from rotaframe.errors import InputError, some

Listed = Mapping[Path, Mapping[str, Collection[str]]]
"""For each file, the paths of the images that it puts on each side."""


def read_bare_lists(root: Path, files: Iterable[Path], reading: Reading) -> Listed:
    """Those of the files that are named after a split, and hold nothing but images' names."""
    if not (sides := {file: side for file in files if (side := side_of(file, root))}):
        return {}
    index, listed = FileIndex(root), {}
    for file, side in sides.items():
        try:
            with hushed():
                table = open_table(file, reading, [UNNAMED.format(1)], least_cells=1)
        except InputError:
            continue
        if len(table.columns) == 1 and not table.columns[0].is_nested:
            found = [index.matches(name) for name in table.columns[0].distinct]
            if all(len(each) < 2 for each in found) and 2 * sum(map(len, found)) >= len(found):
                listed[file] = {side: [os.path.normpath(each[0]) for each in found if each]}
    return listed


def divided(root: Path, whole: Samples, listed: Listed) -> Splits | None:
    """None if the files hold nothing out, or put one image on two sides."""
    sides: dict[str, str] = {}
    for side, paths in (pair for each in listed.values() for pair in each.items()):
        if any(sides.setdefault(path, side) != side for path in paths):
            return None
    names = list(map(os.path.normpath, whole.names()))
    if not {"val", "test"}.intersection(map(sides.get, names)):
        return None
    say(f"{root}: the splits are taken from {some(file.name for file in listed)}")
    rest = "" if "train" in sides.values() else "train"
    if not rest and (others := [name for name in names if name not in sides]):
        warn(f"{root}: left out {len(others):,} images that no split lists: {some(others, 3)}.")
    return divide(whole, np.array([sides.get(name, rest) for name in names]))
