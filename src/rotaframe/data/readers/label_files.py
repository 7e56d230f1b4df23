"""A folder of images, whose labels are its class folders or the label files that lie in it."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rotaframe.console import hushed, say, warn
from rotaframe.data.kinds.column import Schema
from rotaframe.data.kinds.decode import IMAGE_SUFFIXES, names_an_image
from rotaframe.data.matching import column_key
from rotaframe.data.named import join_ids
from rotaframe.data.readers.decoding import format_of
from rotaframe.data.readers.folders import SPLIT_NAMES, find_images, read_folders, side_in
from rotaframe.data.readers.formats import TABLE_SUFFIXES, is_file
from rotaframe.data.readers.headers import UNNAMED
from rotaframe.data.readers.image_columns import find_image_column
from rotaframe.data.readers.labels import LABEL_NAMES
from rotaframe.data.readers.locating import FileIndex, find_tables, side_of, walk
from rotaframe.data.readers.sides import divide
from rotaframe.data.readers.tables import open_labelled, open_table, read_table
from rotaframe.data.reading import Reading
from rotaframe.data.samples import Samples, Splits
from rotaframe.data.spelling import class_key
from rotaframe.errors import InputError, counted, some

_HOLDS_LABELS = re.compile(r"label|anno[ts]|truth", re.IGNORECASE)
_NAMED_AS_LABELS = re.compile(r"label|truth", re.IGNORECASE)
_SIDECARS = (".json", ".xml", ".txt", ".cls")
_IMAGE_NAME = re.compile(rf"\w({'|'.join(map(re.escape, IMAGE_SUFFIXES))})\b".encode(), re.I)
_TABLES_TO_TRY = 30
_AGREEMENT_OF_CLASS_FOLDERS = 0.8

_Faults = dict[Path, InputError]


class _LabelFile(NamedTuple):
    path: Path
    reading: Reading
    """With the root that its images were found from."""
    splits: Splits
    labels: dict[str, str]
    is_plainly_labels: bool
    """Whether its name or a column's says so. A list of photographers looks much the same."""


def read_image_folder(root: Path, reading: Reading, schema: Schema | None) -> Splits:
    """Class folders stand unless a label file cuts across them. Whatever is passed over is said."""
    if reading.label_file == "none":
        return read_folders(root, reading)
    by_folder: Splits = {}
    with hushed():
        files, faults = _open_label_files(root, reading, schema)
        with suppress(InputError):
            plainly = reading.model_copy(update={"label_file": "none"})
            by_folder = read_folders(root, plainly) if files or faults else {}
    if used := files if reading.label_file else _outranking(files, by_folder):
        splits = _read_label_files(root, used, by_folder, schema)
    else:
        for path, fault in faults.items():
            if not _are_class_names(by_folder.values()) or _NAMED_AS_LABELS.search(path.name):
                raise InputError(f"{fault} To use the folders instead, give --label-file none.")
        splits = read_folders(root, reading)
        _check_unread(root, splits, {*faults, *(file.path for file in files)})
        if list(splits) == ["train"]:
            splits = _as_listed(root, splits["train"], files, faults, reading)
    if faults:
        warn(f"A file that names images is not used: {some(sorted(faults))}. {faults[min(faults)]}")
    folder_of = _labels_by_path(by_folder.values())
    for file in (file for file in files if file.path not in {each.path for each in used}):
        pairs = {(folder_of.get(path, label), label) for path, label in file.labels.items()}
        differences = {
            "labels": any(class_key(folder) != class_key(label) for folder, label in pairs),
            "images": folder_of.keys().isdisjoint(file.labels),
            "splits": bool(file.splits.keys() - splits.keys()),
        }
        for other in islice(filter(differences.get, differences), 1):
            warn(
                f"{root}: the folders are used, though {file.path.name} gives other {other}. "
                f"Give --label-file {file.path}, or --label-file none."
            )
    return splits


def names_images(path: Path, reading: Reading) -> bool:
    with suppress(InputError):
        table = open_labelled(path, reading)
        is_our_output = table.keys[:3] == ["path", "label", "probability"]
        if find_image_column(table, reading) is not None:
            return bool(reading.label_file) or not is_our_output
    with path.open("rb") as file:
        return _IMAGE_NAME.search(file.read(2**16)) is not None


def _open_label_files(
    root: Path, reading: Reading, schema: Schema | None
) -> tuple[list[_LabelFile], _Faults]:
    """Those that can be read, and the fault of each other table that names images."""
    if reading.label_file:
        given = Path(reading.label_file).expanduser()
        path = root / given if is_file(root / given) else given
        if (file := _open(path, root, reading, schema)) is None:
            raise InputError(f"{path} names no image in {root}. Give --path-column or --root.")
        return [file], {}
    likely = find_tables(root)
    others = sorted(set(find_tables(root, anywhere=True)).difference(likely))
    # Each of a thousand classes may hold a page of notes, so only a few of those are tried.
    tried = others[::step] if (step := len(others) // _TABLES_TO_TRY) else ()
    if step and not any(names_images(path, _rooted(reading, path.parent)) for path in tried):
        others = []
    files, faults = list[_LabelFile](), {}
    for path in likely + others:
        try:
            files += filter(None, [_open(path, root, reading, schema)])
        except InputError as fault:
            faults[path] = fault
    return files, faults


def _rooted(reading: Reading, folder: Path) -> Reading:
    return reading.model_copy(update={"root": reading.root or folder})


def _open(path: Path, root: Path, reading: Reading, schema: Schema | None) -> _LabelFile | None:
    """From the nearest folder above it that holds most of its images. None if it names none."""
    between = [folder for folder in path.parents if folder.is_relative_to(root)]
    best, most = None, 0
    for base in [reading.root] if reading.root else dict.fromkeys([path.parent, *between, root]):
        if not names_images(path, rooted := _rooted(reading, base)):
            continue
        try:
            labels = _labels_by_path((splits := _read(path, root, rooted, schema)).values())
        except InputError:
            if best is None:
                raise
            break
        if (found := sum(map(is_file, labels))) > most:
            column = column_key(next(iter(splits.values())).label_column or "")
            is_plain = column in LABEL_NAMES and format_of(path) != ".txt"
            is_plain |= bool(reading.label_column or _NAMED_AS_LABELS.search(path.name))
            best, most = _LabelFile(path, rooted, splits, labels, is_plain), found
        if 2 * found > len(labels):
            break
    return best


def _read(path: Path, root: Path, reading: Reading, schema: Schema | None) -> Splits:
    splits = read_table(open_labelled(path, reading), reading, schema)
    if list(splits) != ["train"] or splits["train"].origin != str(path):
        return splits
    if side := side_of(path, root):
        return {side: splits["train"]}
    tops = (os.path.relpath(name, root).partition(os.sep)[0] for name in splits["train"].names())
    sides = np.array([SPLIT_NAMES.get(top.lower(), "train") for top in tops])
    return splits if (sides == "train").all() else divide(splits["train"], sides)


def _outranking(files: list[_LabelFile], by_folder: Splits) -> list[_LabelFile]:
    """Folders that could be classes give way only to labels for most of their images.

    The files of several sites or batches, each beside its own images, are judged together.
    """
    siblings, used, folders = defaultdict(list), [], Counter(file.path.parent for file in files)
    for file in files:
        folder = os.path.normpath(file.path.parent)
        is_local = all(Path(image).is_relative_to(folder) for image in file.labels)
        is_sibling = is_local and folders[file.path.parent] == 1
        siblings[frozenset(file.splits), is_sibling or file.path].append(file)
    folder_of = _labels_by_path(by_folder.values())
    contested = {s: _labels_by_path([e]) for s, e in by_folder.items() if _are_class_names([e])}
    for (sides, _), alike in siblings.items():
        labels = dict(chain.from_iterable(file.labels.items() for file in alike))
        is_plain = all(file.is_plainly_labels for file in alike)
        shares = {s: len(labels.keys() & each.keys()) / len(each) for s, each in contested.items()}
        covered = [is_plain and share >= 0.5 for s, share in shares.items() if share or s in sides]
        used += alike * (all(covered) and not _tell_apart(folder_of, labels))
    return used


def _tell_apart(folder_of: dict[str, str], label_of: dict[str, str]) -> bool:
    """Whether the folders tell the file's classes apart, as those of cameras or batches do not."""
    pairs = Counter((folder_of[p], label) for p, label in label_of.items() if p in folder_of)
    commonest = dict(sorted(sorted(pairs, reverse=True), key=pairs.__getitem__))
    told = Counter[str]()
    for folder, label in commonest.items():
        told[label] += pairs[folder, label]
    recalls = [told[label] / count for label, count in Counter(label_of.values()).items()]
    return bool(np.mean(recalls) > _AGREEMENT_OF_CLASS_FOLDERS)


def _read_label_files(
    root: Path, files: list[_LabelFile], by_folder: Splits, schema: Schema | None
) -> Splits:
    # Read again, so that their warnings are heard.
    read, splits = [_read(file.path, root, file.reading, schema) for file in files], {}
    for side in dict.fromkeys(chain(*read)):
        rivals, parts = [f for f in files if side in f.splits], [e[side] for e in read if side in e]
        is_apart = len(_labels_by_path(parts)) == sum(len(_labels_by_path([p])) for p in parts)
        is_apart &= len({file.path.parent for file in rivals}) == len(rivals)
        if not is_apart or any(part.schema != parts[0].schema for part in parts):
            raise InputError(
                f"{root} holds several files of labels: {some(file.path for file in rivals)}. "
                "Name one in --label-file, or give --label-file none for the class folders."
            )
        splits[side] = parts[0] if len(parts) == 1 else _end_to_end(parts)
    say(taken := f"{root}: labels are taken from {some(file.path for file in files)}")
    listed = _labels_by_path(splits.values())
    classes = set(map(class_key, set(listed.values())))
    for side, samples in by_folder.items():
        has_classes = _are_class_names([samples])
        if listed.keys().isdisjoint(_labels_by_path([samples])):
            if has_classes or classes.intersection(map(class_key, samples.classes)):
                splits.setdefault(side, samples)
        elif has_classes and not files[0].reading.label_file:
            folders = some(samples.classes)
            warn(f"{taken}, and not from the folders {folders}. For those, give --label-file none.")
    labelled = _labels_by_path(splits.values())
    if others := [name for name in find_images(root) if os.path.normpath(name) not in labelled]:
        count = counted(len(others), "image")
        warn(f"{root}: left out {count} with no label: {some(others, 3)}.")
    return splits


def _end_to_end(parts: list[Samples]) -> Samples:
    first, groups = parts[0], [part.groups for part in parts if part.groups is not None]
    whole = Samples.of(
        some(part.origin for part in parts),
        {n: c.followed_by([p.columns[n] for p in parts[1:]]) for n, c in first.columns.items()},
        (part.classes[label] for part in parts for label in part.labels),
        groups=np.concatenate(groups) if len(groups) == len(parts) else None,
    )
    identifiers = join_ids([(part.identifiers, len(part)) for part in parts])
    return replace(whole, left_out=first.left_out, identifiers=identifiers)


def _as_listed(
    root: Path, whole: Samples, files: list[_LabelFile], faults: _Faults, reading: Reading
) -> Splits:
    """Class folders as files such as `test.txt` divide them. Those files leave the `faults`."""
    listed = {
        file.path: {(n, s) for s, each in file.splits.items() for n in _labels_by_path([each])}
        for file in files
        if side_of(file.path, root) or list(file.splits) != ["train"]
    }
    bare = {p: s for p in {*find_tables(root), *faults} - {*listed} if (s := side_of(p, root))}
    for path, side in sorted(bare.items()):
        with suppress(InputError), hushed():
            names, *others = open_table(path, reading, [UNNAMED.format(1)], least_cells=1).columns
            found = [] if others else list(map(FileIndex(root).matches, names.distinct))
            if max(map(len, found), default=0) == 1 and 2 * sum(map(len, found)) >= len(found):
                listed[path] = {(os.path.normpath(name), side) for name in chain(*found)}
    pairs, images = set().union(*listed.values()), list(map(os.path.normpath, whole.names()))
    if len(sides := dict(pairs)) < len(pairs) or {"val", "test"}.isdisjoint(map(sides.get, images)):
        return {"train": whole}  # They put an image on two sides, or hold nothing out.
    say(f"{root}: the splits are taken from {some(path.name for path in listed)}")
    for path in faults.keys() & listed.keys():
        del faults[path]
    rest = "" if "train" in sides.values() else "train"
    if not rest and (unlisted := [name for name in images if name not in sides]):
        count = counted(len(unlisted), "image")
        warn(f"{root}: left out {count} that no split lists: {some(unlisted, 3)}.")
    return divide(whole, np.array([sides.get(name, rest) for name in images]))


def _check_unread(root: Path, splits: Splits, tried: set[Path]) -> None:
    """Stop at a file that may hold labels that cannot be read, unless it fits the folders."""
    first = Path(next(next(iter(splits.values())).names()))
    classes = {name for samples in splits.values() for name in samples.classes}
    near = (Path(e) for folder, files in walk(root, 1) if folder.name not in classes for e in files)
    found = [p for p in near if _HOLDS_LABELS.search(os.path.relpath(p, root))]
    sidecars = list(filter(is_file, map(first.with_suffix, _SIDECARS)))
    for file in (p for p in found + sidecars if not (p in tried or names_an_image(p.name))):
        with file.open("rb") as content:
            start = content.read(2**16).decode(errors="replace").strip()
        lines = start.count("\n") + 1 if format_of(file) in TABLE_SUFFIXES else 0
        is_named = any(re.search(rf"\b{re.escape(name)}\b(?![/\\])", start) for name in classes)
        if len(classes) > 1 and (is_named or 1 < lines < len(classes) + 3):
            return
        message = (
            f"{file} may hold labels in a form that is not read. Give a table of paths and labels "
            f"in --label-file, or --label-file none for the folders {some(sorted(classes))}."
        )
        if len(classes) < 2 or file not in sidecars:
            raise InputError(message)
        warn(message)  # A file beside each image is as often a caption, or a box.


def _are_class_names(splits: Iterable[Samples]) -> bool:
    names = {name for samples in splits for name in samples.classes}
    return len(names) > 1 and not all(map(side_in, names))


def _labels_by_path(splits: Iterable[Samples]) -> dict[str, str]:
    return {
        os.path.normpath(name): samples.classes[label]
        for samples in splits
        for name, label in zip(samples.names(), samples.labels.tolist(), strict=True)
    }
