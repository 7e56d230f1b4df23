"""Finding the file that a path in a table means, when it was typed on another system."""

import os
import re
import unicodedata
from collections import defaultdict, deque
from collections.abc import Collection, Sequence
from pathlib import Path, PureWindowsPath

from rotaframe.data.kinds.decode import IMAGE_SUFFIXES
from rotaframe.data.kinds.images import Images
from rotaframe.data.kinds.pictures import ImageFile
from rotaframe.data.readers.folders import is_visible, side_in
from rotaframe.data.readers.formats import is_file
from rotaframe.data.readers.table import Cells
from rotaframe.data.spelling import plain_name
from rotaframe.errors import InputError

_NAMES_TO_TRY = 20
ENTRIES_TO_GLANCE_AT = 20_000
"""A table may lie in a home folder, all of which cannot be searched on the off chance."""


def spread(cells: Cells) -> list[str]:
    """A few names from all over a column."""
    return [plain_name(name) for name in cells.sample[:: len(cells.sample) // _NAMES_TO_TRY + 1]]


def locate_images(names: Sequence[str], root: Path, listed_in: str) -> Images:
    return Images.of(map(ImageFile, locate_files(names, root, listed_in, IMAGE_SUFFIXES)))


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
        self,
        root: Path,
        most_entries: int | None = None,
        suffixes: Collection[str] = IMAGE_SUFFIXES,
    ) -> None:
        self._root, self._suffixes = root, suffixes
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        self.is_partial = False
        folders, visited, seen = deque([str(root)]), set(), 0
        while folders and not self.is_partial:
            if (real := os.path.realpath(folder := folders.popleft())) in visited:
                continue
            visited.add(real)
            try:
                with os.scandir(folder) as listing:
                    entries = sorted(filter(is_visible, listing), key=lambda entry: entry.name)
            except OSError:  # The files in it will be named as missing.
                continue
            for entry in entries:
                if entry.is_dir():
                    folders.append(entry.path)
                elif self._has_suffix(entry.name):
                    self._by_stem[self._stem(entry.name).lstrip("0")].append(entry.path)
            seen += len(entries)
            self.is_partial = most_entries is not None and seen > most_entries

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
        return exact or (
            found if written.isdecimal() else []
        )  # Spreadsheets drop the zeros of 007.

    def find(self, written: str, side: str | None) -> str | None:
        """The one match. Between `train/7.png` and `test/7.png`, the table's own side decides."""
        found = self.matches(written)
        if len(found) > 1:
            on_side = [
                p
                for p in found
                if side and side_in(os.path.relpath(Path(p).parent, self._root)) == side
            ]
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
