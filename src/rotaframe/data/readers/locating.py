"""Finding the file that a path in a table means, when it was typed on another system."""

import unicodedata
from pathlib import Path, PureWindowsPath

from rotaframe.errors import InputError


class Locator:
    """Resolves paths against `root`, allowing for backslashes, letter case and Unicode forms."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._meanings: dict[Path, str] = {}
        self._listings: dict[Path, dict[str, str]] = {}

    def __call__(self, written: str) -> str:
        """The file's real path, or the path as written if there is no such file."""
        literal = self._root / written
        if literal.exists():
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
            name = part if (path / part).exists() else self._listing(path).get(_folded(part))
            if name is None:
                return None
            path /= name
        return path

    def _listing(self, folder: Path) -> dict[str, str]:
        if folder not in self._listings:
            children = sorted(folder.iterdir()) if folder.is_dir() else []
            self._listings[folder] = {_folded(child.name): child.name for child in children}
        return self._listings[folder]


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
