"""Class folders: DATA/<class>/… or DATA/{train,val,test}/<class>/…"""

import os
from collections.abc import Iterator
from pathlib import Path

from rotaframe.console import warn
from rotaframe.data.kinds.decode import IMAGE_SUFFIXES
from rotaframe.data.kinds.images import Images
from rotaframe.data.kinds.pictures import ImageFile, Picture
from rotaframe.data.samples import Samples, Splits
from rotaframe.errors import InputError, some

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}

_DEEPEST = 200
_SYSTEM_FOLDERS = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN"}


def read_folders(root: Path) -> Splits:
    folders = _folders_with_images(root)
    named = [folder for folder in folders if folder.name.lower() in SPLIT_NAMES]
    # "train" and "test" are also fine names for classes, but those hold images, not folders.
    splits = {SPLIT_NAMES[f.name.lower()]: f for f in named if _folders_with_images(f)}
    if not splits or (len(named) < 2 and len(named) < len(folders)):
        _warn_if_one_level_too_high(root, folders)
        return {"train": _read_classes(root)}
    others = [folder.name for folder in folders if folder not in splits.values()]
    if others:
        warn(f"{root}: left out folders that are not splits of class folders: {some(others)}.")
    return {name: _read_classes(folder) for name, folder in splits.items()}


def find_images(folder: Path | str, ancestors: frozenset[str] = frozenset()) -> Iterator[str]:
    """The image files at any depth below `folder`, in a fixed order, following links."""
    real = os.path.realpath(folder)
    if real in ancestors:
        return
    if len(ancestors) > _DEEPEST:
        raise InputError(f"Folders lie over {_DEEPEST} deep in {min(ancestors, key=len)}.")
    for entry in _visible_entries(folder):
        if entry.is_dir():
            yield from find_images(entry.path, ancestors | {real})
        elif _is_image(entry):
            yield entry.path


def _read_classes(root: Path) -> Samples:
    pictures: list[Picture] = []
    names: list[str] = []
    for folder in _folders_with_images(root):
        files = list(find_images(folder, frozenset([os.path.realpath(root)])))
        pictures += map(ImageFile, files)
        names += [folder.name] * len(files)
    loose = [entry.name for entry in _visible_entries(root) if _is_image(entry)]
    if not pictures:
        found = "images but no class folders" if loose else "no images"
        raise InputError(f"{root} holds {found}. Expected one folder of images for each class.")
    if loose:
        warn(f"{root}: left out images that are in no class folder: {some(loose)}.")
    return Samples.of(str(root), Images.of(pictures), names)


def _warn_if_one_level_too_high(root: Path, folders: list[Path]) -> None:
    inner = [{child.name for child in _folders_with_images(folder)} for folder in folders[:3]]
    if inner and len(shared := set.intersection(*inner)) > 1:
        warn(
            f"{root}: the classes are taken to be {some(folder.name for folder in folders)}. "
            f"If they are really {some(sorted(shared))}, name the folder that holds those."
        )


def _folders_with_images(root: Path) -> list[Path]:
    folders = [Path(entry.path) for entry in _visible_entries(root) if entry.is_dir()]
    return [folder for folder in folders if any(find_images(folder))]


def _visible_entries(folder: Path | str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            visible = [e for e in entries if e.name[0] != "." and e.name not in _SYSTEM_FOLDERS]
    except OSError as error:
        raise InputError(f"Cannot list {folder}: {error.strerror}.") from error
    return sorted(visible, key=lambda entry: entry.name)


def _is_image(entry: os.DirEntry[str]) -> bool:
    return Path(entry.name).suffix.lower() in IMAGE_SUFFIXES and not entry.is_dir()
