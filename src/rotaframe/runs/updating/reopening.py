"""A finished run's labelled samples, read again from their sources."""

import csv
import os
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from rotaframe.compute.machine import Machine
from rotaframe.console import hushed, warn
from rotaframe.data.readers.sources import Source, is_path, read_held_out, read_source
from rotaframe.data.samples import Samples, Splits
from rotaframe.data.screening import keep_readable, screen
from rotaframe.errors import InputError, first_line, some
from rotaframe.files import as_cell, read_json
from rotaframe.runs.planning.records import IN_MEMORY
from rotaframe.runs.planning.training_data import fingerprint, hold_out, read_splits
from rotaframe.runs.settings import Settings
from rotaframe.runs.stored.folder import RunFolder
from rotaframe.runs.stored.model import Model
from rotaframe.runs.updating.added import read_added
from rotaframe.runs.updating.gathered import ROW_NAME, Gathered, full_names, identities


@dataclass(frozen=True)
class Reopened:
    folder: RunFolder
    record: dict[str, Any]
    """With the places that the data has now."""
    settings: Settings
    chosen: dict[str, Any]
    model: Model
    pieces: Splits
    """What it was first trained on, under "train"; and any samples under "added" and "val"."""
    held_out: np.ndarray
    """The rows of `samples` that were scored without being trained on."""
    logits: np.ndarray | None
    """Their calibrated scores, if the run kept any."""
    test: Samples | None
    """Under its own classes."""

    @cached_property
    def machine(self) -> Machine:
        return self.model.machine_for(self.settings.device)

    @cached_property
    def samples(self) -> Gathered:
        return Gathered.from_parts(list(self.pieces.values()))

    @cached_property
    def parts(self) -> np.ndarray:
        """(N,) the name of each sample's piece."""
        return np.repeat(list(self.pieces), list(map(len, self.pieces.values())))

    @cached_property
    def identities(self) -> list[bytes]:
        return identities(self.samples)

    @cached_property
    def test_identities(self) -> set[bytes]:
        return set() if self.test is None else set(identities(self.test))


def reopen(
    folder: RunFolder, given: dict[str, Source], cache: Path | None, device: str
) -> Reopened:
    """`given` has "data", "val" and "test", each None if it is where the run's record says."""
    record = folder.read_record()
    if not folder.results.exists() or folder.replacement.results.exists():
        raise InputError(f"{folder.path} is unfinished. Run: rotaframe resume {folder.path}")
    here = {"device": device} | ({"cache": Path(cache).expanduser().absolute()} if cache else {})
    settings, model = Settings.parse(record["settings"] | here), Model.open(folder.model)
    sources = {name: _source(folder, record, name, source) for name, source in given.items()}
    places = {name: _place(source) for name, source in sources.items() if source is not None}
    with hushed():  # Training has said all that there is to say about this data.
        splits = read_source(sources["data"], settings, model.schema)
        for name in ("val", "test"):
            if sources[name] is not None:
                splits[name] = read_held_out(sources[name], settings, name, model.schema)
        splits = {name: split.with_columns(model.schema) for name, split in splits.items()}
        test = keep_readable(splits.pop("test"), settings.cache) if "test" in splits else None
    if record["format"] >= 4:
        moves = {record[name]: places[name] for name in ("data", "val") if record[name]}
        pieces, lines = _as_listed(folder, record, model, splits, moves, settings.cache)
        held_out, logits = _held_out(folder, lines)
    else:
        pieces, held_out = _as_first_released(folder, record, model, sources, settings)
        logits = None
    chosen = read_json(folder.results).get("chosen", {})
    return Reopened(
        folder, record | places, settings, chosen, model, pieces, held_out, logits, test
    )


def _source(folder: RunFolder, record: dict[str, Any], name: str, given: Source) -> Source:
    if given is not None or (place := record[name]) is None:
        return given
    if place != IN_MEMORY and Path(place).exists():
        return place
    if place == IN_MEMORY:
        problem = f"The {name} of {folder.path} came from Python. Pass it again, as {name}=..."
    else:
        problem = f"{folder.path} used {place}, which is gone. Give its new place in --{name}."
    if name != "test":
        raise InputError(problem)
    warn(f"{problem} Until then there are no test scores.")
    return None


def _place(source: Source) -> str:
    return str(Path(source).expanduser().absolute()) if is_path(source) else IN_MEMORY


def _as_listed(
    folder: RunFolder,
    record: dict[str, Any],
    model: Model,
    found: Splits,
    moves: dict[str, str],
    cache: Path | None,
) -> tuple[Splits, np.ndarray]:
    """The samples of samples.csv that are still there, by part, and their lines in that file."""
    names, parts, labels = _read_list(folder, model, record.get("updated", {}).get("added", 0))
    pieces, kept = {}, []
    for part in dict.fromkeys(parts[parts != "test"].tolist()):
        lines = np.flatnonzero(parts == part)
        if part == "added":
            source: Samples = read_added(folder.added, model.schema, names[lines].tolist())
            rows = np.arange(len(lines))
        elif part in found:
            source, rows = found[part], _find(names[lines], found[part], moves)
        else:
            raise _changed(folder)
        piece, lines = Gathered.from_parts([source]).take(rows[rows >= 0]), lines[rows >= 0]
        piece = replace(piece, labels=labels[lines], classes=model.classes.names, positions=lines)
        pieces[part] = screen(piece, cache)[0]
        kept.append(pieces[part].positions)
    # A file keeps its label under its name, but a row's number may have come to mean another row.
    if not len(pieces["train"]) or (
        ROW_NAME.fullmatch(names[0])
        and fingerprint(pieces, ("train", "val")) != record["fingerprint"]
    ):
        raise _changed(folder)
    lines = np.concatenate(kept)
    if lost := np.delete(names[parts != "test"], lines).tolist():
        warn(f"Left out {len(lost):,} of the run's files, gone or unreadable: {some(lost, 3)}.")
    return pieces, lines


def _read_list(folder: RunFolder, model: Model, added: int) -> tuple[np.ndarray, ...]:
    """Each line's name, part and class. Added samples are the last of the train split."""
    index = {as_cell(name): number for number, name in enumerate(model.classes.names)}
    try:
        with folder.samples.open(encoding="utf-8", newline="") as file:
            lines = [(r["sample"], r["split"], index[r["label"]]) for r in csv.DictReader(file)]
        names, parts, labels = zip(*lines, strict=True)
    except (OSError, KeyError, ValueError, csv.Error) as error:
        raise InputError(f"{folder.samples} is missing or damaged: {first_line(error)}") from error
    trained = parts.count("train")
    parts = (*parts[: trained - added], *["added"] * added, *parts[trained:])
    return np.array(names, object), np.array(parts), np.array(labels)


def _find(names: np.ndarray, source: Samples, moves: dict[str, str]) -> np.ndarray:
    """Each name's row in the source, or −1. `moves` gives the new places of the run's data."""

    def key(name: str) -> str:
        found = ROW_NAME.fullmatch(name)
        return found["row"] if found else name.encode(errors="backslashreplace").decode()

    def row_of(name: str) -> int:
        moved = (
            os.path.normpath(Path(to, os.path.relpath(name, was))) for was, to in moves.items()
        )
        return next((rows[each] for each in map(key, chain([name], moved)) if each in rows), -1)

    rows = {key(name): row for row, name in enumerate(full_names(source))}
    return np.array(list(map(row_of, names)))


def _held_out(folder: RunFolder, lines: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    if not folder.held_out.exists():
        return np.empty(0, int), None
    try:
        tensors = load_file(folder.held_out)
        is_kept = np.isin(tensors["rows"], lines)
        return np.searchsorted(lines, tensors["rows"][is_kept]), tensors["logits"][is_kept]
    except (OSError, LookupError, SafetensorError) as error:
        raise InputError(f"{folder.held_out} is damaged: {first_line(error)}") from error


def _as_first_released(
    folder: RunFolder,
    record: dict[str, Any],
    model: Model,
    sources: dict[str, Source],
    settings: Settings,
) -> tuple[Splits, np.ndarray]:
    """Before format 4 a run listed no samples, so its data has to be just as it was."""
    with hushed():
        splits = read_splits(sources["data"], sources["val"], None, settings)
        splits = {
            name: keep_readable(splits[name].with_columns(model.schema), settings.cache)
            for name in ("train", "val")
            if name in splits
        }
        _, val = hold_out(splits, settings.val_fraction, settings.split_seed)
    if fingerprint(splits, splits, as_first_released=True) != record["fingerprint"]:
        raise _changed(folder)
    if val is None:
        return splits, np.empty(0, int)
    if "val" in splits:
        return splits, len(splits["train"]) + np.arange(len(val))
    return splits, splits["train"].rows_of(val)


def _changed(folder: RunFolder) -> InputError:
    return InputError(
        f"The data has changed since {folder.path} was trained, so its labels cannot be matched "
        "to it. Give the data as it was in --data, or train again."
    )
