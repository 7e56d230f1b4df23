"""Class folders: DATA/<class>/… or DATA/{train,val,test}/<class>/…"""

import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from rotaframe.console import say, warn
from rotaframe.data.kinds.decode import IMAGE_SUFFIXES
from rotaframe.data.kinds.images import Images
from rotaframe.data.kinds.pictures import ImageFile
from rotaframe.data.kinds.strings import Texts
from rotaframe.data.readers.decoding import read_text
from rotaframe.data.reading import Reading
from rotaframe.data.samples import Samples, Splits
from rotaframe.data.spelling import means_unlabelled, plain_text
from rotaframe.data.taxonomy import nested_folders
from rotaframe.errors import InputError, counted, some

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}

TEXT_SUFFIXES = {".txt"}
OTHER_TEXT_SUFFIXES = {"", ".eml", ".md"}
"""Files that are taken for texts only where there is nothing else to read."""

_DEEPEST = 200
_WRAPPERS = {"data", "dataset", "images", "imgs", "img", "jpg", "jpegimages", "photos", "texts"}
_NO_SAMPLES = {"", ".txt", ".md", ".csv", ".json", ".xml", ".xmp", ".yaml", ".db", ".ini", ".aae"}
_DEFAULTS = Reading()
_SYSTEM_FOLDERS = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN"}


def side_in(name: str) -> str | None:
    """The one split that a name such as `trainLabels.csv` or `val2017` speaks of."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)
    sides = {SPLIT_NAMES.get(word.lower()) for word in words} - {None}
    return sides.pop() if len(sides) == 1 else None


def read_folders(
    root: Path, reading: Reading = _DEFAULTS, suffixes: Collection[str] = IMAGE_SUFFIXES
) -> Splits:
    """Images, or with other suffixes texts."""
    root, folders = _unwrapped(root, suffixes)
    if not (splits := _loosely_named_splits(folders, suffixes)):
        named = [folder for folder in folders if folder.name.lower() in SPLIT_NAMES]
        # "train" and "test" are also fine names for classes, but those hold images, not folders.
        splits = {SPLIT_NAMES[f.name.lower()]: f for f in named if folders_with_files(f, suffixes)}
        if not splits or (len(named) < 2 and len(named) < len(folders)):
            if reading.label_file != "none":
                _check_classes(root, folders, suffixes)
            splits = {"train": root}
        elif others := [folder.name for folder in folders if folder not in splits.values()]:
            warn(f"{root}: left out folders that are not splits of class folders: {some(others)}.")
    return {side: _read_classes(folder, suffixes, reading) for side, folder in splits.items()}


def _read_classes(root: Path, suffixes: Collection[str], reading: Reading) -> Samples:
    root, kind = _unwrapped(root, suffixes)[0], "images" if suffixes == IMAGE_SUFFIXES else "texts"
    missing = reading.missing_labels and ",".join(reading.missing_labels).split(",")
    labels: dict[str, str] = {}
    loose, others = [], []
    for file in find_files(root, None):
        name, _, inner = file.removeprefix(os.path.join(root, "")).partition(os.sep)  # noqa: PTH118
        if _suffix(file) not in suffixes:
            others += [file] if inner else []
        elif not inner or (means_unlabelled(name) if missing is None else name in missing):
            loose.append(file)
        else:
            labels[file] = name
    if not labels:
        raise InputError(
            f"{root} holds {f'{kind} but no class folders' if loose else f'no {kind}'}. Expected "
            "one folder for each class, or a table of labels."
        )
    if loose:
        count = counted(len(loose), kind[:-1])
        warn(f"{root}: left out {count} in no class folder: {some(loose, 3)}.")
    if others:
        unread = [file for file in others if _suffix(file) not in _NO_SAMPLES]
        message = f"{root}: left out {counted(len(others), 'file')} other than {kind}"
        (warn if unread else say)(f"{message}, such as {some(unread or others, 3)}.")
    files = list(labels)
    column = (
        read_texts(files, reading.encoding) if kind == "texts" else Images.of(map(ImageFile, files))
    )
    names, taxonomy = (
        nested_folders(root, files) if reading.nested_folders else (labels.values(), None)
    )
    return replace(Samples.of(str(root), column, names), taxonomy=taxonomy)


def read_texts(files: Sequence[str], encoding: str | None) -> Texts:
    try:
        texts = [plain_text(read_text(Path(file), encoding, is_prose=True)) for file in files]
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from error
    return Texts(np.array(texts, object), np.array(files, object))


def find_files(
    folder: Path | str,
    suffixes: Collection[str] | None = IMAGE_SUFFIXES,
    on_error: Callable[[InputError], None] | None = None,
    ancestors: frozenset[str] = frozenset(),
) -> Iterator[str]:
    """The files at any depth below `folder`, in a fixed order, following links.

    A folder that cannot be listed is an error, or is passed over once `on_error` has heard of it.
    """
    if (real := os.path.realpath(folder)) in ancestors:
        return
    try:
        if len(ancestors) > _DEEPEST:
            raise InputError(f"Folders lie over {_DEEPEST} deep in {min(ancestors, key=len)}.")
        entries = visible_entries(folder)
    except InputError as error:
        if on_error is None:
            raise
        return on_error(error)
    for entry in entries:
        if entry.is_dir():
            yield from find_files(entry.path, suffixes, on_error, ancestors | {real})
        elif suffixes is None or _suffix(entry.name) in suffixes:
            yield entry.path


def find_images(folder: Path | str) -> Iterator[str]:
    return find_files(folder, IMAGE_SUFFIXES)


def folders_with_files(root: Path, suffixes: Collection[str] = IMAGE_SUFFIXES) -> list[Path]:
    folders = [Path(entry.path) for entry in visible_entries(root) if entry.is_dir()]
    return [folder for folder in folders if any(find_files(folder, suffixes))]


def visible_entries(folder: Path | str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            visible = [e for e in entries if e.name[0] != "." and e.name not in _SYSTEM_FOLDERS]
            return sorted(visible, key=lambda entry: entry.name)
    except OSError as error:
        raise InputError(f"Cannot list {folder}: {error.strerror}.") from error


def _unwrapped(root: Path, suffixes: Collection[str]) -> tuple[Path, list[Path]]:
    """The folder below any that only wrap it, such as `images/` or `train/train/`, and its own."""
    while len(folders := folders_with_files(root, suffixes)) == 1:
        (only,) = folders
        names = {folder.name.lower() for folder in folders_with_files(only, suffixes)}
        is_no_class = only.name.lower() in _WRAPPERS or only.name == root.absolute().name
        if not ((is_no_class and names) or len(names.intersection(SPLIT_NAMES)) > 1):
            break
        root = only
    return root, folders


def _loosely_named_splits(folders: list[Path], suffixes: Collection[str]) -> dict[str, Path]:
    """Folders such as `seg_train` and `seg_test`, which hold the same classes."""
    splits = {side: folder for folder in folders if (side := side_in(folder.name))}
    if not 1 < len(splits) == len(folders):
        return {}
    inner = [{child.name for child in _unwrapped(each, suffixes)[1]} for each in folders]
    return splits if len(set.intersection(*inner)) > 1 else {}


def _check_classes(root: Path, folders: list[Path], suffixes: Collection[str]) -> None:
    names = some(folder.name for folder in folders)
    inner = [{child.name for child in folders_with_files(each, suffixes)} for each in folders[:3]]
    if inner and len(shared := set.intersection(*inner)) > 1:
        warn(
            f"{root}: the classes are taken to be {names}. If they are really "
            f"{some(sorted(shared))}, name the folder that holds those."
        )
    elif len(sides := {side_in(folder.name) for folder in folders}) > 1 and None not in sides:
        raise InputError(
            f"{root}: {names} seem to be splits without labels. "
            "Name the labels in --label-file, or give --label-file none if those are the classes."
        )


def _suffix(name: str) -> str:
    return os.path.splitext(name)[1].lower()  # noqa: PTH122
