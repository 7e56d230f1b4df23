"""Copying or linking files into folders by their answers. Nothing is moved or overwritten."""

import filecmp
import hashlib
import os
import re
import shutil
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from pathlib import Path

from rotaframe.console import warn
from rotaframe.data.cache import default_cache_folder
from rotaframe.errors import InputError
from rotaframe.files import PARTIAL
from rotaframe.serve.prediction import Prediction

# What some system forbids in a name, or takes for a way out, a hidden file or a device.
_UNSAFE = re.compile(r'[<>:"/\\|?*\x00-\x1f\x7f\ud800-\udfff]|^[. ]|[. ]$')
_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)
_LONGEST_NAME_IN_BYTES = 200


class Sorter:
    """Sure answers go to `CLASS/`, doubtful ones to `check/CLASS/`, and the rest to `unknown/`."""

    def __init__(
        self, folder: Path, classes: Sequence[str], inputs: Iterable[object], *, link: bool
    ) -> None:
        self.folder, self.link = folder.expanduser().resolve(), link
        paths = [Path(each).expanduser() for each in inputs if isinstance(each, str | os.PathLike)]
        for path in filter(os.path.isdir, paths):
            if self.folder.is_relative_to(path.resolve()) or path.resolve().is_relative_to(
                self.folder
            ):
                raise InputError(f"--sort-into {folder} overlaps the input {path}. Name another.")
        if self.folder.exists() and not self.folder.is_dir():
            raise InputError(f"--sort-into {folder} is a file. Name a folder.")
        if self.folder.exists() and any(self.folder.iterdir()):
            warn(f"{folder} is not empty. What it holds stays, beside what is sorted now.")
        self.names = _folder_names(classes)
        self._placed: dict[Path, Path] = {}

    def sorting(self, predictions: Iterable[Prediction]) -> Iterator[Prediction]:
        """The same predictions, each once its file is in place."""
        for each in predictions:
            if each.label is not None:
                name = self.names[each.label]
                parts = {"unknown": ["unknown"], "check": ["check", name]}
                self._place(Path(each.path), parts.get(each.status or "sure", [name]))
            yield each

    def _place(self, file: Path, parts: list[str]) -> None:
        if not file.is_file():
            raise InputError(f"--sort-into needs files, and {file} is not one.")
        source, folder = file.resolve(), self.folder.joinpath(*parts)
        if not folder.resolve().is_relative_to(self.folder):
            raise InputError(f"{folder} is a link that leads out of {self.folder}.")
        folder.mkdir(parents=True, exist_ok=True)
        for target in _names_for(file, folder):
            try:
                self._create(source, target)
            except FileExistsError:
                is_its_copy = self._placed.get(target, source) == source and target.is_file()
                if not (is_its_copy and filecmp.cmp(source, target, shallow=False)):
                    continue
            self._placed[target] = source
            return

    def _create(self, source: Path, target: Path) -> None:
        # An archive is unpacked into the cache, which may be deleted at any time.
        if self.link and not source.is_relative_to(default_cache_folder().expanduser().resolve()):
            target.symlink_to(source)
            return
        if os.path.lexists(target):
            raise FileExistsError(target)
        # Named after its source, so that sorting again clears what a killed run left.
        partial = self.folder / f".{hashlib.sha256(bytes(source)).hexdigest()[:16]}{PARTIAL}"
        try:
            partial.unlink(missing_ok=True)
            shutil.copy2(source, partial)
            partial.rename(target)
        finally:
            partial.unlink(missing_ok=True)


def _names_for(file: Path, folder: Path) -> Iterator[Path]:
    """Its own name first. Cameras reuse names, so the others are told apart by where it lies."""
    yield folder / file.name
    stem = f"{_shortened(file.stem)}-{hashlib.sha256(bytes(file.absolute())).hexdigest()[:6]}"
    yield folder / f"{stem}{file.suffix}"
    yield from (folder / f"{stem}-{number}{file.suffix}" for number in count(2))


def _folder_names(classes: Sequence[str]) -> dict[str, str]:
    """Names that every system accepts, and tells apart though it ignore case."""
    names, taken = {}, {"check", "unknown"}
    safe = {name: _UNSAFE.sub("_", _shortened(name)) or "_" for name in classes}
    for name in sorted(classes, key=lambda name: safe[name] != name):
        base = f"_{safe[name]}" if _DEVICE.match(name) else safe[name]
        choices = (base if number == 1 else f"{base} ({number})" for number in count(1))
        names[name] = next(choice for choice in choices if _folded(choice) not in taken)
        taken.add(_folded(names[name]))
    return names


def _folded(name: str) -> str:
    return unicodedata.normalize("NFD", name).casefold()


def _shortened(name: str) -> str:
    return name.encode(errors="replace")[:_LONGEST_NAME_IN_BYTES].decode(errors="ignore")
