"""The columns of a table that hold texts, or name files of them."""

from pathlib import Path

from rotaframe.console import warn
from rotaframe.data.kinds.strings import Texts
from rotaframe.data.readers import guessing
from rotaframe.data.readers.folders import TEXT_SUFFIXES, read_texts
from rotaframe.data.readers.locating import ENTRIES_TO_GLANCE_AT, FileIndex, locate_files, spread
from rotaframe.data.readers.table import Cells, Table
from rotaframe.data.reading import Reading
from rotaframe.data.spelling import plain_name, plain_text

_FILE_NAMES = ("path", "file", "filename", "file name", "filepath", "file path", "doc", "document")


def names_text_files(table: Table, cells: Cells, reading: Reading) -> bool:
    """By their suffix, or as ids: 7 for `letters/7.txt`."""
    if cells.is_nested or cells.gaps.all():
        return False
    is_written = cells.plain_numbers is None
    if is_written and all(
        name.lower().endswith(".txt") and " " not in name for name in cells.sample
    ):
        return True
    if not _is_named_as_files(cells) or (root := reading.root or table.folder) is None:
        return False
    index = FileIndex(root, None if reading.root else ENTRIES_TO_GLANCE_AT, TEXT_SUFFIXES)
    names = spread(cells)
    return 2 * sum(bool(index.matches(name)) for name in names) > len(names)


def read_text_column(table: Table, cells: Cells, notation: str | None, reading: Reading) -> Texts:
    """For a model that learnt from "cells", no file is opened unless `--root` says where."""
    are_names = not any(" " in cell for cell in cells.sample)
    may_be_files = notation == "files" or reading.root or (notation is None and table.folder)
    are_files = notation == "files" and are_names
    if are_files or (may_be_files and names_text_files(table, cells, reading)):
        names, root = cells.map(plain_name).tolist(), reading.root or table.folder or Path()
        files = locate_files(names, root, Path(table.origin).name, TEXT_SUFFIXES)
        return read_texts(files, reading.encoding).in_notation(notation)
    if are_names and (_is_named_as_files(cells) or cells.text(0).endswith(".txt")):
        warn(
            f"{table.origin}: the cells of {cells.key!r} are themselves read as the texts. "
            "If they name .txt files, give their folder in --root."
        )
    return Texts(cells.map(plain_text), notation=notation)


def _is_named_as_files(cells: Cells) -> bool:
    return cells.key in _FILE_NAMES or guessing.is_named_as_identifier(cells)
