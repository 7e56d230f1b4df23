"""A folder of images, whose labels are its class folders or the label files that lie in it."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np

from rotaframe.console import hushed, say, warn
from rotaframe.data.kinds.column import Schema
from rotaframe.data.kinds.decode import IMAGE_SUFFIXES, names_an_image
from rotaframe.data.kinds.images import Images
from rotaframe.data.readers.decoding import format_of
from rotaframe.data.readers.finding import find_deep_tables, find_tables, side_of
from rotaframe.data.readers.folders import (
    SPLIT_NAMES,
    find_images,
    read_folders,
    side_in,
    visible_entries,
)
from rotaframe.data.readers.formats import TABLE_SUFFIXES, is_file
from rotaframe.data.readers.image_columns import find_image_column
from rotaframe.data.readers.labels import LABEL_NAMES
from rotaframe.data.readers.sides import divide
from rotaframe.data.readers.split_lists import Listed, divided, read_bare_lists
from rotaframe.data.readers.tables import open_labelled, read_table
from rotaframe.data.reading import Reading
from rotaframe.data.samples import Samples, Splits
from rotaframe.data.spelling import class_key
from rotaframe.errors import InputError, some

_HOLDS_LABELS = re.compile(r"label|anno[ts]|truth", re.IGNORECASE)
_NAMED_AS_LABELS = re.compile(r"label|truth", re.IGNORECASE)
_SIDECARS = (".json", ".xml", ".txt", ".cls")
_IMAGE_NAME = re.compile(rf"\w({'|'.join(map(re.escape, IMAGE_SUFFIXES))})\b".encode(), re.I)
_TABLES_TO_TRY = 30
_FAULTS_SHOWN = 3
_AGREEMENT_OF_CLASS_FOLDERS = 0.8


@dataclass(frozen=True, eq=False)
class _LabelFile:
    """One file, or those of several folders that each label their own images."""

    readings: dict[Path, Reading]
    """Each with the root that its images were found from."""
    splits: Splits
    is_plainly_labels: bool
    """Whether its name or a column's says so. A list of photographers looks much the same."""

    @property
    def path(self) -> Path:
        return next(iter(self.readings))

    @cached_property
    def labels(self) -> dict[str, str]:
        return _labels_by_path(self.splits.values())


def read_image_folder(root: Path, reading: Reading, schema: Schema | None) -> Splits:
    """Class folders stand unless a label file cuts across them. Whatever is passed over is said."""
    if reading.label_file == "none":
        return read_folders(root, reading=reading)
    with hushed():
        files, faults = _open_label_files(root, reading, schema)
        by_folder = _read_any_class_folders(root) if files or faults else {}
    used = [file for file in files if reading.label_file or _outranks(file, by_folder)]
    if used:
        splits = _read_label_files(root, used, by_folder, schema)
    else:
        for path, fault in faults.items():
            if not _has_classes(by_folder) or _NAMED_AS_LABELS.search(path.name):
                raise InputError(f"{fault} To use the folders instead, give --label-file none.")
        splits = read_folders(root, reading=reading)
        _check_unread(root, splits, {*faults, *(p for file in files for p in file.readings)})
        if list(splits) == ["train"]:
            labelled = _sides_given(root, files)
            unused = [p for p in dict.fromkeys([*find_tables(root), *faults]) if p not in labelled]
            listed = {**read_bare_lists(root, unused, reading), **labelled}
            if parts := divided(root, splits["train"], listed):
                splits = parts
                faults = {path: fault for path, fault in faults.items() if path not in listed}
    for path, fault in islice(faults.items(), _FAULTS_SHOWN):
        warn(f"{path} names images, but is not used. {fault}")
    if others := list(faults)[_FAULTS_SHOWN:]:
        warn(f"These name images too, but are not used: {some(others)}.")
    folder_of = _labels_by_path(by_folder.values())
    for file in (file for file in files if file not in used):
        if other := _disagreement(file, folder_of, splits):
            warn(
                f"{root}: the folders are used, though {file.path.name} gives other {other}. "
                f"Give --label-file {file.path}, or --label-file none."
            )
    return splits


def _disagreement(file: _LabelFile, folder_of: dict[str, str], splits: Splits) -> str | None:
    pairs = {(folder_of.get(path, label), label) for path, label in file.labels.items()}
    if any(class_key(folder) != class_key(label) for folder, label in pairs):
        return "labels"
    if folder_of.keys().isdisjoint(file.labels):
        return "images"
    return None if file.splits.keys() <= splits.keys() else "splits"


def _sides_given(root: Path, files: list[_LabelFile]) -> Listed:
    return {
        file.path: {side: _labels_by_path([samples]) for side, samples in file.splits.items()}
        for file in files
        if side_of(file.path, root) or list(file.splits) != ["train"]
    }


def _open_label_files(
    root: Path, reading: Reading, schema: Schema | None
) -> tuple[list[_LabelFile], dict[Path, InputError]]:
    """Those that can be read, and the fault of each other table that names images."""
    if reading.label_file:
        given = Path(reading.label_file).expanduser()
        path = root / given if is_file(root / given) else given
        if (file := _open(path, root, reading, schema)) is None:
            raise InputError(f"{path} names no image in {root}. Give --path-column or --root.")
        return [file], {}
    files: list[_LabelFile] = []
    faults = {}
    for path in _candidates(root, reading):
        try:
            files += filter(None, [_open(path, root, reading, schema)])
        except InputError as fault:
            faults[path] = fault
    return _with_siblings_joined(files), faults


def _candidates(root: Path, reading: Reading) -> list[Path]:
    """Each of a thousand classes may hold a page of notes, so only a few of those are tried."""
    likely = find_tables(root)
    others = sorted(set(find_deep_tables(root)).difference(likely))
    if len(others) > _TABLES_TO_TRY:
        tried = others[:: len(others) // _TABLES_TO_TRY]
        if not any(names_images(path, _rooted(reading, path.parent)) for path in tried):
            return likely
    return likely + others


def _rooted(reading: Reading, folder: Path) -> Reading:
    return reading.model_copy(update={"root": reading.root or folder})


def _open(path: Path, root: Path, reading: Reading, schema: Schema | None) -> _LabelFile | None:
    """None if the file is not about the labels of these images."""
    between = [folder for folder in path.parents if folder.is_relative_to(root)]
    best, most = None, 0
    for base in [reading.root] if reading.root else dict.fromkeys([path.parent, *between, root]):
        if not names_images(path, rooted := _rooted(reading, base)):
            continue
        try:
            splits = _read(path, root, rooted, schema)
        except InputError:
            if best is None:
                raise
            break
        file = _LabelFile({path: rooted}, splits, _is_plainly_labels(path, reading))
        if (found := sum(map(is_file, file.labels))) > most:
            best, most = file, found
        if 2 * found > len(file.labels):
            break
    return best


def _with_siblings_joined(files: list[_LabelFile]) -> list[_LabelFile]:
    """One in place of a file in each site's or batch's folder."""
    by_sides = defaultdict(list)
    for file in files:
        by_sides[frozenset(file.splits)].append(file)
    result = []
    for alike in by_sides.values():
        are_apart = len({file.path.parent for file in alike}) == len(alike) > 1
        is_local = all(
            Path(image).is_relative_to(os.path.normpath(file.path.parent))
            for file in (alike if are_apart else ())
            for image in file.labels
        )
        images = [image for file in alike for image in file.labels]
        are_plain = all(len(s.columns) == 1 for file in alike for s in file.splits.values())
        if are_apart and is_local and are_plain and len(set(images)) == len(images):
            readings = {file.path: file.readings[file.path] for file in alike}
            splits = _end_to_end([file.splits for file in alike])
            result.append(_LabelFile(readings, splits, all(f.is_plainly_labels for f in alike)))
        else:
            result += alike
    return result


def _end_to_end(parts: list[Splits]) -> Splits:
    """Of files that give the same sides, and nothing but images."""

    def joined(each: list[Samples]) -> Samples:
        groups = [samples.groups for samples in each if samples.groups is not None]
        whole = Samples.of(
            some(samples.origin for samples in each),
            Images.of(picture for samples in each for picture in samples.pictures),
            (samples.classes[label] for samples in each for label in samples.labels),
            groups=np.concatenate(groups) if len(groups) == len(each) else None,
        )
        return replace(whole, left_out=each[0].left_out)

    return parts[0] if len(parts) == 1 else {s: joined([p[s] for p in parts]) for s in parts[0]}


def _is_plainly_labels(path: Path, reading: Reading) -> bool:
    if reading.label_column or _NAMED_AS_LABELS.search(path.name):
        return True
    is_list = format_of(path) == ".txt"
    return not (is_list or set(LABEL_NAMES).isdisjoint(open_labelled(path, reading).keys))


def names_images(path: Path, reading: Reading) -> bool:
    try:
        table = open_labelled(path, reading)
        is_our_output = table.keys[:3] == ["path", "label", "probability"]
        if find_image_column(table, reading) is not None:
            return bool(reading.label_file) or not is_our_output
    except InputError:
        pass
    with path.open("rb") as file:
        return _IMAGE_NAME.search(file.read(2**16)) is not None


def _read(path: Path, root: Path, reading: Reading, schema: Schema | None) -> Splits:
    splits = read_table(open_labelled(path, reading), reading, schema)
    if list(splits) != ["train"] or splits["train"].origin != str(path):
        return splits
    if side := side_of(path, root):
        return {side: splits["train"]}
    tops = (os.path.relpath(name, root).partition(os.sep)[0] for name in splits["train"].names())
    sides = np.array([SPLIT_NAMES.get(top.lower(), "train") for top in tops])
    return splits if (sides == "train").all() else divide(splits["train"], sides)


def _read_label_files(
    root: Path, files: list[_LabelFile], by_folder: Splits, schema: Schema | None
) -> Splits:
    for side in ("train", "val", "test"):
        if len(rivals := [file.path for file in files if side in file.splits]) > 1:
            raise InputError(
                f"{root} holds several files of labels: {some(rivals)}. Name one in --label-file, "
                "or give --label-file none for the class folders."
            )
    splits: Splits = {}
    for file in files:
        # Read again, so that its warnings are heard.
        splits |= _end_to_end([_read(p, root, each, schema) for p, each in file.readings.items()])
        say(f"{root}: labels are taken from {some(file.readings)}")
    listed = _labels_by_path(splits.values())
    classes = set(map(class_key, set(listed.values())))
    for side, samples in by_folder.items():
        if listed.keys().isdisjoint(_labels_by_path([samples])):
            if side not in splits and (
                _has_classes({side: samples}) or classes & {*map(class_key, samples.classes)}
            ):
                splits[side] = samples
        elif _has_classes({side: samples}) and not files[0].readings[files[0].path].label_file:
            warn(
                f"{root}: labels are taken from {some(file.path.name for file in files)}, and not "
                f"from the folders {some(samples.classes)}. For those, give --label-file none."
            )
    labelled = _labels_by_path(splits.values())
    if others := [name for name in find_images(root) if os.path.normpath(name) not in labelled]:
        warn(f"{root}: left out {len(others):,} images that have no label: {some(others, 3)}.")
    return splits


def _check_unread(root: Path, splits: Splits, tried: set[Path]) -> None:
    """Stop at a file that may hold labels that cannot be read, unless it fits the folders."""
    first = Path(next(next(iter(splits.values())).names()))
    classes = {name for samples in splits.values() for name in samples.classes}
    folders = [Path(e) for e in visible_entries(root) if e.is_dir() and e.name not in classes]
    found = [
        Path(entry)
        for folder in (root, *folders)
        for entry in visible_entries(folder)
        if _HOLDS_LABELS.search(os.path.relpath(entry, root)) and not names_an_image(entry.name)
    ]
    sidecars = [first.with_suffix(suffix) for suffix in _SIDECARS]
    for file in filter(is_file, (each for each in found + sidecars if each not in tried)):
        with file.open("rb") as content:
            start = content.read(2**16).decode(errors="replace").strip()
        lines = start.count("\n") + 1 if format_of(file) in TABLE_SUFFIXES else 0
        names_a_class = any(
            re.search(rf"\b{re.escape(name)}\b(?![/\\])", start) for name in classes
        )
        if len(classes) > 1 and (names_a_class or 1 < lines < len(classes) + 3):
            return
        message = (
            f"{file} may hold labels in a form that is not read. Give a table of paths and labels "
            f"in --label-file, or --label-file none for the folders {some(sorted(classes))}."
        )
        if len(classes) < 2 or file not in sidecars:
            raise InputError(message)
        warn(message)  # A file beside each image is as often a caption, or a box.


def _read_any_class_folders(root: Path) -> Splits:
    try:
        return read_folders(root)
    except InputError:
        return {}


def _has_classes(by_folder: Splits) -> bool:
    names = {name for samples in by_folder.values() for name in samples.classes}
    return len(names) > 1 and not all(map(side_in, names))


def _outranks(file: _LabelFile, by_folder: Splits) -> bool:
    """Folders that could be classes give way only to labels for most of their images."""
    for side, samples in by_folder.items():
        covered = len(file.labels.keys() & _labels_by_path([samples]).keys())
        is_convincing = file.is_plainly_labels and 2 * covered >= len(samples)
        is_contested = covered or side in file.splits
        if is_contested and _has_classes({side: samples}) and not is_convincing:
            return False
    return not _are_classes(_labels_by_path(by_folder.values()), file.labels)


def _are_classes(folder_of: dict[str, str], label_of: dict[str, str]) -> bool:
    """Whether the folders tell the file's classes apart, as those of cameras or batches do not."""
    in_folder: dict[str, Counter[str]] = defaultdict(Counter)
    for path in label_of.keys() & folder_of.keys():
        in_folder[folder_of[path]][label_of[path]] += 1
    told: Counter[str] = Counter()
    for labels in in_folder.values():
        label = max(sorted(labels), key=labels.__getitem__)
        told[label] += labels[label]
    recalls = [told[label] / count for label, count in Counter(label_of.values()).items()]
    return bool(np.mean(recalls) > _AGREEMENT_OF_CLASS_FOLDERS)


def _labels_by_path(splits: Iterable[Samples]) -> dict[str, str]:
    return {
        os.path.normpath(name): samples.classes[label]
        for samples in splits
        for name, label in zip(samples.names(), samples.labels.tolist(), strict=True)
    }
