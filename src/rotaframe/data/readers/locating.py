"""Finding files: the tables in a folder, and those that a table names as another system would."""

import math
import os
import re
import unicodedata
from collections import defaultdict, deque
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path, PureWindowsPath

from rotaframe.data.kinds.decode import IMAGE_SUFFIXES, names_an_image
from rotaframe.data.readers.decoding import format_of
from rotaframe.data.readers.folders import side_in, visible_entries
from rotaframe.data.readers.formats import TABLE_SUFFIXES, is_file
from rotaframe.data.readers.table import Cells
from rotaframe.data.spelling import plain_name
from rotaframe.errors import InputError

_ABOUT_LABELS = re.compile(r"label|anno[ts]|meta|truth|^data$|\d-of-\d", re.IGNORECASE)
_NOT_ABOUT_LABELS = re.compile(r"submission|readme|licen[cs]e", re.IGNORECASE)
_MOST_TABLES_IN_A_FOLDER = 30
_NAMES_TO_TRY = 20
ENTRIES_TO_GLANCE_AT = 20_000
"""A table may lie in a home folder, all of which cannot be searched on the off chance."""


def walk(root: Path, depth: int = 200) -> Iterator[tuple[Path, list[os.DirEntry[str]]]]:
    """Each folder that can be listed, with its files, the nearest first. Runs are passed over."""
    folders, visited = deque([(root, 0)]), set()
    while folders:
        folder, level = folders.popleft()
        if (real := os.path.realpath(folder)) in visited or not os.access(folder, os.R_OK):
            continue
        visited.add(real)
        entries = visible_entries(folder)
        if not (level and any(entry.name == "run.json" for entry in entries)):
            folders += ((Path(e), level + 1) for e in entries if level < depth and e.is_dir())
            yield folder, [entry for entry in entries if not entry.is_dir()]


def find_tables(root: Path, *, anywhere: bool = False) -> list[Path]:
    """Those in a folder, its splits and its annotations, or five levels deep; not one an image."""
    found = []
    for folder, files in walk(root, 5 if anywhere else 1):
        images = {file.name.rpartition(".")[0] for file in files if names_an_image(file.name)}
        others = [Path(file) for file in files if not names_an_image(file.name)]
        tables = [p for p in others if format_of(p) in TABLE_SUFFIXES and p.stem not in images]
        is_likely = folder == root or side_in(folder.name) or _ABOUT_LABELS.search(folder.name)
        are_likely = (anywhere or is_likely) and len(tables) <= _MOST_TABLES_IN_A_FOLDER
        found += [table for table in tables if are_likely or _ABOUT_LABELS.search(table.name)]
    return [table for table in found if not _NOT_ABOUT_LABELS.search(table.name)]


def side_of(file: Path, root: Path) -> str | None:
    """By its own name, or else that of the nearest folder below `root` that has such a name."""
    parts = file.relative_to(root).parts if file.is_relative_to(root) else file.parts[-2:]
    return next(filter(None, map(side_in, reversed(parts))), None)


def spread(cells: Cells) -> list[str]:
    """A few names from all over a column."""
    return [plain_name(name) for name in cells.sample[:: len(cells.sample) // _NAMES_TO_TRY + 1]]


def locate_files(
    names: Sequence[str], root: Path, listed_in: str, suffixes: Collection[str]
) -> list[str]:
    """Names are paths from `root`. If none is, they may lack their folder or their suffix."""
    locate = Locator(root)
    if any(is_file(locate(name)) for name in names[:: len(names) // _NAMES_TO_TRY + 1]):
        return list(map(locate, names))
    index, side = FileIndex(root, suffixes=suffixes), side_in(listed_in)
    return [index.find(name, side) or locate(name) for name in names]


class Locator:
    """Resolves paths against `root`, allowing for backslashes, letter case and Unicode forms."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._meanings: dict[Path, str] = {}
        self._listings: dict[Path, dict[str, str]] = {}

    def __call__(self, written: str) -> str:
        """The file's real path, or the path as written if there is no such file."""
        literal = self._root / written
        if is_file(literal):
            return str(literal)
        foreign = PureWindowsPath(written)
        parts = foreign.parts[1:] if foreign.anchor else foreign.parts
        # Another machine's absolute path is matched by its longest ending that exists here.
        for start in range(len(parts) if foreign.anchor else 1):
            if found := self._follow(parts[start:]):
                meant = _folded("/".join(parts))
                if self._meanings.setdefault(found, meant) != meant:
                    raise InputError(
                        f"{written} and {self._meanings[found]} would both be {found}. "
                        "Give --root the folder that holds them all."
                    )
                return str(found)
        return str(literal)

    def _follow(self, parts: tuple[str, ...]) -> Path | None:
        path = self._root
        for part in parts:
            name = part if os.path.lexists(path / part) else self._listing(path).get(_folded(part))
            if name is None:
                return None
            path /= name
        return path

    def _listing(self, folder: Path) -> dict[str, str]:
        if folder not in self._listings:
            children = sorted(folder.iterdir()) if folder.is_dir() else []
            self._listings[folder] = {_folded(child.name): child.name for child in children}
        return self._listings[folder]


class FileIndex:
    """The files at any depth below `root`, to be found without their folder or their suffix."""

    def __init__(
        self, root: Path, most_entries: float = math.inf, suffixes: Collection[str] = IMAGE_SUFFIXES
    ) -> None:
        self._root, self._suffixes = root, suffixes
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        self.is_partial, seen = False, 0
        for _, files in walk(root) if root.is_dir() else ():
            for file in (file for file in files if self._has_suffix(file.name)):
                self._by_stem[self._stem(file.name).lstrip("0")].append(file.path)
            if (seen := seen + len(files) + 1) > most_entries:
                self.is_partial = True
                break

    def matches(self, written: str) -> list[str]:
        """The files whose paths end in what is written."""
        ending = "/" + _folded(written).replace("\\", "/").removeprefix("./")
        name = ending.rpartition("/")[2]
        if ending.startswith("//") or "://" in ending:
            # Of a server's path only the name is left here, perhaps without an upload's prefix.
            return self.matches(name) or self.matches(re.sub(r"^[\da-f]{8}-", "", name))
        found = self._by_stem.get(self._stem(name).lstrip("0"), [])
        form = _folded if self._has_suffix(written) else self._stem
        exact = [path for path in found if f"/{form(path)}".replace("\\", "/").endswith(ending)]
        # Spreadsheets drop the zeros of 007.
        return found if written.isdecimal() and not exact else exact

    def find(self, written: str, side: str | None) -> str | None:
        """The one match. Between `train/7.png` and `test/7.png`, the table's own side decides."""
        found = self.matches(written)
        if len(found) > 1:
            sides = (side_in(os.path.relpath(Path(path).parent, self._root)) for path in found)
            on_side = [path for path, its in zip(found, sides, strict=True) if side and its == side]
            found = on_side or [p for p in found if Path(p).parent == self._root] or found
        if len(found) > 1:
            raise InputError(
                f"{written!r} could be {found[0]} or {found[1]}. "
                "Give --root the folder that holds only the right files."
            )
        return found[0] if found else None

    def _has_suffix(self, name: str) -> bool:
        return name[name.rfind(".") :].lower() in self._suffixes

    def _stem(self, name: str) -> str:
        return _folded(name.rpartition(".")[0] if self._has_suffix(name) else name)


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
