"""The tables that lie in a folder, and the split that each one's name speaks of."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from rotaframe.data.kinds.decode import names_an_image
from rotaframe.data.readers.decoding import format_of
from rotaframe.data.readers.folders import side_in, visible_entries
from rotaframe.data.readers.formats import TABLE_SUFFIXES

_ABOUT_LABELS = re.compile(r"label|anno[ts]|meta|truth|^data$", re.IGNORECASE)
_NOT_ABOUT_LABELS = re.compile(r"submission|readme|licen[cs]e", re.IGNORECASE)
_MOST_TABLES_IN_A_FOLDER = 30
_DEEPEST = 5


def find_tables(root: Path) -> list[Path]:
    """The tables in a folder, its splits and its annotations, but not those of single images."""
    found = []
    for folder, tables in _tables_by_folder(root, 1, set()):
        is_likely = folder == root or side_in(folder.name) or _ABOUT_LABELS.search(folder.name)
        found += [table for table in tables if is_likely or _ABOUT_LABELS.search(table.name)]
    return found


def find_deep_tables(root: Path) -> list[Path]:
    """Those in any folder, down to five levels below."""
    return [table for _, tables in _tables_by_folder(root, _DEEPEST, set()) for table in tables]


def side_of(file: Path, root: Path) -> str | None:
    """By its own name, or else that of the nearest folder below `root` that has such a name."""
    parts = file.relative_to(root).parts if file.is_relative_to(root) else file.parts[-2:]
    return next(filter(None, map(side_in, reversed(parts))), None)


def _tables_by_folder(
    folder: Path, depth: int, visited: set[str]
) -> Iterator[tuple[Path, list[Path]]]:
    if (real := os.path.realpath(folder)) in visited:
        return
    visited.add(real)
    entries = visible_entries(folder)
    if len(visited) > 1 and any(entry.name == "run.json" for entry in entries):
        return  # A run's tables hold what a model said.
    images = {entry.name.rpartition(".")[0] for entry in entries if names_an_image(entry.name)}
    files = [Path(entry) for entry in entries if not names_an_image(entry.name) and entry.is_file()]
    tables = [f for f in files if format_of(f) in TABLE_SUFFIXES and f.stem not in images]
    if len(tables) > _MOST_TABLES_IN_A_FOLDER:
        tables = [table for table in tables if _ABOUT_LABELS.search(table.name)]
    yield folder, [table for table in tables if not _NOT_ABOUT_LABELS.search(table.name)]
    for entry in entries:
        if depth and entry.is_dir():
            yield from _tables_by_folder(Path(entry), depth - 1, visited)
