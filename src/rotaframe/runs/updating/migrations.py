"""The manifest of a run of formats 1 to 4, which stored none.

Such a run hashed its data only as a whole, so its rows must still be as and where they were.
"""

import csv
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from rotaframe.console import hushed
from rotaframe.data.named import ROW_NAME, full_names
from rotaframe.data.samples import Samples, Splits
from rotaframe.data.screening import screen
from rotaframe.data.splits import assign_folds, join_copies
from rotaframe.errors import InputError, first_line
from rotaframe.files import as_cell
from rotaframe.runs.planning.training_data import fingerprint, hold_out
from rotaframe.runs.settings import Settings
from rotaframe.runs.stored.folder import RunFolder
from rotaframe.runs.stored.manifest import Manifest, read_held_out
from rotaframe.runs.stored.model import Model
from rotaframe.runs.updating.added import read_added

_FOLDS = 4
_MOST_FOLDS = 16


def manifest_of_older_run(
    folder: RunFolder,
    record: dict[str, Any],
    places: dict[str, str],
    settings: Settings,
    chosen: dict[str, Any],
    model: Model,
    found: Splits,
) -> Manifest:
    """`found` are the readable samples of its data, which is now in `places`."""
    if record["format"] < 4:
        manifest, held_out, folds = _without_a_list(folder, record, settings, model, found)
    else:
        manifest = _from_its_list(folder, record, places, settings, model, found)
        # Held-out rows were stored fold by fold, rising within each. A very large run held out
        # only part of one fold, in no order.
        held_out = read_held_out(folder.held_out)[0]
        folds = np.cumsum(np.diff(held_out, prepend=0) < 0)
        folds *= model.is_frozen and folds.max(initial=0) < _MOST_FOLDS
    return manifest.as_fitted(held_out, folds, chosen.get("most_per_class"))


def _without_a_list(
    folder: RunFolder, record: dict[str, Any], settings: Settings, model: Model, found: Splits
) -> tuple[Manifest, np.ndarray, np.ndarray]:
    """Formats 1 to 3 kept no held-out scores either, so their splits are drawn again."""
    with hushed():
        names = [name for name in ("train", "val") if name in found]
        splits: Splits = {name: found[name].with_classes(model.classes.names) for name in names}
        train, val = (
            splits["train"],
            hold_out(splits, settings.val_fraction, settings.split_seed)[1],
        )
    if fingerprint(splits, splits, as_first_released=True) != record["fingerprint"]:
        raise _changed(folder)
    manifest = Manifest.concatenate([Manifest.of(each, name) for name, each in splits.items()])
    if model.is_frozen:
        groups = join_copies(train.groups, train.content)
        folds = assign_folds(train.labels, _FOLDS, settings.split_seed, groups)
        return manifest, np.arange(len(train)), folds
    rows = np.flatnonzero(manifest.splits == "val")
    rows = rows if val is None or "val" in splits else train.rows_of(val)
    return manifest, rows, np.zeros_like(rows)


def _from_its_list(
    folder: RunFolder,
    record: dict[str, Any],
    places: dict[str, str],
    settings: Settings,
    model: Model,
    found: Splits,
) -> Manifest:
    """Format 4 named its samples in samples.csv, with the added ones last in the train split."""
    names, splits, labels, groups = _read_list(folder, model)
    blank = Manifest.of(found["train"].take(np.zeros(1, int)), "train").take(np.zeros_like(labels))
    classes, trained = np.array(model.classes.names, object), np.count_nonzero(splits == "train")
    is_added = np.zeros(len(names), bool)
    is_added[trained - record.get("updated", {}).get("added", 0) : trained] = True
    manifest = replace(
        blank,
        names=names,
        contents=np.zeros_like(blank.contents),
        splits=splits,
        labels=classes[labels],
        source_labels=np.where(is_added, "", classes[labels]),
        groups=groups,
        is_added=is_added,
        ids={},
    )

    def fill_in(lines: np.ndarray, samples: Samples) -> None:
        seen = Manifest.of(samples, "train")
        manifest.contents[lines], manifest.source_labels[lines] = seen.contents, seen.labels
        manifest.names[lines] = seen.names

    moves = {record[name]: places[name] for name in ("data", "val") if record[name]}
    listed, is_unchanged = {}, "updated" not in record
    for split in sorted(found.keys() - {"test"}):
        lines = np.flatnonzero((splits == split) & ~is_added)
        rows = _find(names[lines], found[split], moves)
        lines, samples = lines[rows >= 0], found[split].take(rows[rows >= 0])
        listed[split] = replace(samples, labels=labels[lines], classes=model.classes.names)
        fill_in(lines, samples)
        is_unchanged &= all(rows >= 0) and all((manifest.source_labels == manifest.labels)[lines])
    # A file keeps its label under its name, but a row's number may have come to mean another row.
    if ROW_NAME.fullmatch(names[0]) and fingerprint(listed, listed) != record["fingerprint"]:
        if not is_unchanged:
            raise _changed(folder)
        # Each label is still its row's, and a cell may only be read differently than it was.
        # But rows of one class may have swapped, so their numbers are not relied on.
        manifest.names[:] = "unknown[0]"
    if "updated" not in record:  # It has no corrections, so any other label is the data's.
        manifest.source_labels[:] = manifest.labels
    elif is_added.any():
        added = screen(read_added(folder.added, model.schema, manifest), settings.cache)[0]
        fill_in(added.positions, added)
    return manifest


def _read_list(folder: RunFolder, model: Model) -> tuple[np.ndarray, ...]:
    index = {as_cell(name): number for number, name in enumerate(model.classes.names)}
    try:
        with folder.samples.open(encoding="utf-8", newline="") as file:
            lines = [
                (row["sample"], row["split"], index[row["label"]], int(row["group"] or -1))
                for row in csv.DictReader(file)
            ]
        names, splits, labels, groups = zip(*lines, strict=True)
    except (OSError, KeyError, ValueError, csv.Error) as error:
        raise InputError(f"{folder.samples} is missing or damaged: {first_line(error)}") from error
    return np.array(names, object), np.array(splits, object), np.array(labels), np.array(groups)


def _find(names: np.ndarray, source: Samples, moves: dict[str, str]) -> np.ndarray:
    """Each name's row in the source, or −1. `moves` gives the new places of the run's data."""

    def key(name: str) -> str:
        found = ROW_NAME.fullmatch(name)
        return found["row"] if found else name.encode(errors="backslashreplace").decode()

    def row_of(name: str) -> int:
        if key(name) in rows:
            return rows[key(name)]
        moved = (Path(to, os.path.relpath(name, was)) for was, to in moves.items())
        return next((rows[each] for each in map(os.path.normpath, moved) if each in rows), -1)

    rows = {key(name): row for row, name in enumerate(full_names(source))}
    return np.array(list(map(row_of, names)), int)


def _changed(folder: RunFolder) -> InputError:
    return InputError(
        f"The data has changed since {folder.path} was trained, so its labels cannot be matched "
        "to it. Give the data as it was in --data, or train again."
    )
