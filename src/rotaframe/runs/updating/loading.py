"""A finished run with its labelled samples: its data as it is now, joined to its manifest."""

import time
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from rotaframe.compute.machine import Machine
from rotaframe.console import hushed, say, warn
from rotaframe.data.kinds.images import Images
from rotaframe.data.kinds.pictures import ImageFile, Picture
from rotaframe.data.named import ROW_NAME, NamedSamples, concatenate, full_names
from rotaframe.data.readers import sources
from rotaframe.data.readers.cifar import make_long_tailed
from rotaframe.data.readers.sources import Source, is_path
from rotaframe.data.samples import Samples, Splits
from rotaframe.data.screening import screen
from rotaframe.data.spelling import respelt
from rotaframe.errors import InputError, counted, some
from rotaframe.files import read_json
from rotaframe.runs.planning.records import IN_MEMORY
from rotaframe.runs.settings import Settings
from rotaframe.runs.stored.folder import RunFolder
from rotaframe.runs.stored.manifest import NO_FOLD, Manifest, read_held_out, stamp
from rotaframe.runs.stored.model import Model
from rotaframe.runs.updating.added import read_added
from rotaframe.runs.updating.migrations import manifest_of_older_run
from rotaframe.runs.updating.pairing import codes_of, is_unique, pair, shared_ids


@dataclass(frozen=True)
class LoadedRun:
    folder: RunFolder
    record: dict[str, Any]
    """With the places that the data has now."""
    settings: Settings
    chosen: dict[str, Any]
    model: Model
    samples: NamedSamples
    """Its training and validation samples. Classes that the data has gained follow the model's."""
    manifest: Manifest
    """Of `samples`."""
    trained_labels: np.ndarray
    """(N,) the class names that the model learnt, empty for samples that the data has gained."""
    held_out: np.ndarray
    """The rows of `samples` that were scored without being trained on."""
    logits: np.ndarray | None
    """Their calibrated scores, if the run kept any."""
    test: NamedSamples | None
    test_manifest: Manifest
    is_reordered: bool
    """Whether rows of its data have other numbers than when it was trained."""

    @cached_property
    def machine(self) -> Machine:
        return self.model.machine_for(self.settings.device)

    @cached_property
    def identities(self) -> list[bytes]:
        return self.manifest.identities

    @cached_property
    def test_identities(self) -> set[bytes]:
        return set(self.test_manifest.identities)


def load_run(
    folder: RunFolder, given: dict[str, Source], cache: Path | None, device: str
) -> LoadedRun:
    """`given` has "data", "val" and "test", each None if it is where the run's record says."""
    record, started = folder.read_record(), time.time()
    if not folder.results.exists() or folder.replacement.results.exists():
        raise InputError(f"{folder.path} is unfinished. Run: rotaframe resume {folder.path}")
    here = {"device": device} | ({"cache": Path(cache).expanduser().absolute()} if cache else {})
    settings, model = Settings.parse(record["settings"] | here), Model.open(folder.model)
    chosen = read_json(folder.results).get("chosen", {})
    saved = Manifest.read(folder.manifest) if record["format"] >= 5 else None
    data = {name: _source(folder, record, name, each, saved) for name, each in given.items()}
    places = {name: _place(source) for name, source in data.items() if source is not None}
    with hushed():  # Training has said all that there is to say about this data.
        found = _read(data, settings, model, saved)
    if saved is None:
        saved = manifest_of_older_run(folder, record, places, settings, chosen, model, found)

    samples, now, rows = _join(folder, saved, found, model, settings, started)
    order = np.argsort(np.where(rows < 0, len(saved), rows), kind="stable")
    own, tested = order[now.splits[order] != "test"], order[now.splits[order] == "test"]
    if len(gained := own[rows[own] < 0]):
        count = counted(len(gained), "sample")
        say(f"The run's data has gained {count}: {some(now.names[gained], 3)}")
    held_out, logits = read_held_out(folder.held_out)
    kept = np.flatnonzero(np.isin(held_out, rows[own]))
    held_out_now = np.searchsorted(rows[own][: len(own) - len(gained)], held_out[kept])
    in_data, test = (rows >= 0) & ~now.is_stored, None
    if len(tested):
        test = labelled(samples.take(tested), now.take(tested), ())
        test = replace(test, origin=found.get("test", test).origin)
    return LoadedRun(
        folder,
        record | places,
        settings,
        chosen,
        model,
        samples=labelled(samples.take(own), now.take(own), model.classes.names),
        manifest=now.take(own),
        trained_labels=np.append(saved.labels, "")[rows[own]],
        held_out=held_out_now,
        logits=None if logits is None else logits[kept],
        test=test,
        test_manifest=now.take(tested),
        is_reordered=_row_numbers(now.names[in_data]) != _row_numbers(saved.names[rows[in_data]]),
    )


def labelled(samples: NamedSamples, manifest: Manifest, classes: tuple[str, ...]) -> NamedSamples:
    """With the manifest's labels and groups. Any other classes follow `classes`."""
    classes = (*classes, *sorted(set(manifest.labels).difference(classes)))
    index = {name: number for number, name in enumerate(classes)}
    labels = np.fromiter(map(index.__getitem__, manifest.labels), np.int64)
    rows, groups = np.arange(len(labels)), None
    if (manifest.groups >= 0).any():
        groups = codes_of([np.where(manifest.groups >= 0, manifest.groups, -1 - rows)])
    return replace(samples, labels=labels, classes=classes, groups=groups, positions=rows)


def _source(
    folder: RunFolder, record: dict[str, Any], name: str, given: Source, saved: Manifest | None
) -> Source:
    if given is not None or (place := record[name]) is None:
        return given
    if saved and set(saved.is_stored[saved.splits == name.replace("data", "train")]) == {True}:
        return None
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


def _read(
    data: dict[str, Source], settings: Settings, model: Model, saved: Manifest | None
) -> Splits:
    """The readable samples of each split, with the model's columns and its spelling of classes."""
    schema, found = model.schema, {}
    if data["data"] is not None:
        found = sources.read_source(data["data"], settings, schema)
    for name in ("val", "test"):
        if data[name] is not None:
            found[name] = sources.read_held_out(data[name], settings, name, schema)
    if settings.imbalance and "train" in found:
        present = [found["train"].classes[label] for label in np.unique(found["train"].labels)]
        found["train"] = make_long_tailed(found["train"].with_classes(present), settings.imbalance)
    if "val" in found:  # As in training, a class that it alone has is left out.
        known = (*model.classes.names, *(saved.source_labels if saved else ()))
        found["val"] = found["val"].with_classes(list(dict.fromkeys(known)))
    for name in [name for name in ("train", "val", "test") if name in found]:
        read = found.pop(name).with_columns(schema)
        classes = tuple(respelt(read.classes, model.classes.names))
        named = replace(concatenate([read]), classes=classes, groups=read.groups)
        found[name] = _screened(named, settings, saved)
    return found


@dataclass(frozen=True, slots=True)
class _UnchangedFile(ImageFile):
    known_digest: bytes

    def digest(self) -> bytes:
        return self.known_digest


def _screened(samples: Samples, settings: Settings, saved: Manifest | None = None) -> Samples:
    """The readable samples. An image file that is as the manifest has it is not opened."""
    if saved and (images := samples.images):
        rows = {saved.names[row]: row for row in np.flatnonzero(saved.stamps)}

        def known(picture: Picture, name: str) -> Picture:
            if name in rows and stamp(name, time.time()) == saved.stamps[rows[name]]:
                return _UnchangedFile(picture.name, bytes(saved.digests[rows[name]]))
            return picture

        pictures = Images.of(map(known, images.values, full_names(samples))).values
        unread = replace(images, values=pictures)
        columns = {name: unread if c is images else c for name, c in samples.columns.items()}
        samples = replace(samples, columns=columns)
    return screen(samples, settings.cache)[0]


def _join(
    folder: RunFolder, saved: Manifest, found: Splits, model: Model, settings: Settings, at: float
) -> tuple[NamedSamples, Manifest, np.ndarray]:
    """The samples that were `found` after time `at`, and then the others that the run stores.

    Also returns their manifest, and each one's row in the `saved` one, or −1 if it is new.
    """
    parts = list(found.values())
    listed = [Manifest.of(samples, split, read_at=at) for split, samples in found.items()]
    now = Manifest.concatenate(listed) if listed else saved.take(np.empty(0, int))
    rows = _pair_with_manifest(folder, now, saved)
    # Other test data takes the place of the run's.
    is_missing = (saved.splits != "test") | (saved.is_stored & ("test" not in found))
    is_missing[rows[rows >= 0]] = False
    if (is_missing & saved.is_stored).any():
        added = read_added(folder.added, model.schema, saved)
        stored = _screened(added.take(np.flatnonzero(is_missing[saved.is_stored])), settings, saved)
        kept = replace(Manifest.of(stored, "", read_at=at), splits=saved.splits[stored.positions])
        now, rows = Manifest.concatenate([now, kept]), np.r_[rows, stored.positions]
        parts.append(stored)
        is_missing[stored.positions] = False
    if is_missing.any():
        warn(
            f"Left out {is_missing.sum():,} of the run's samples, which are gone, changed or "
            f"unreadable: {some(saved.names[is_missing], 3)}."
        )
    return concatenate(parts), _with_history(now, saved, rows), rows


def _pair_with_manifest(folder: RunFolder, now: Manifest, saved: Manifest) -> np.ndarray:
    """(N,) the manifest's row for each sample of the data, or −1 for one that is new.

    The data may have been sorted, renamed, relabelled or renumbered. A sample whose values were
    edited is still known by its unique id, or by the name of its file.
    """
    split, content, name, label, is_stored = (
        (getattr(now, key), getattr(saved, key))
        for key in ("splits", "contents", "names", "source_labels", "is_stored")
    )
    ids = shared_ids(now.ids, saved.ids)
    same = [split, content, *ids]
    passes = [[*same, label, name], [*same, label], same, [split, content, label, is_stored]]
    passes += [[split, key, is_stored] for key in ids if is_unique(key[0]).all()]
    are_files = not ROW_NAME.fullmatch(saved.names[0])
    rows = pair(*passes, *[[split, name]] * are_files)
    is_train = now.splits == "train"
    is_kept = is_train & (rows >= 0) & (are_files | (now.contents == saved.contents[rows]))
    expected = np.count_nonzero((saved.splits == "train") & ~saved.is_stored)
    if expected and 2 * is_kept.sum() < max(1, min(expected, is_train.sum())):
        raise InputError(
            f"The data has changed since {folder.path} was trained: only {is_kept.sum():,} of its "
            f"{expected:,} samples are there. Give its own data in --data, or train again."
        )
    return rows


def _with_history(now: Manifest, saved: Manifest, rows: np.ndarray) -> Manifest:
    """What the run did with each sample. A correction lasts until the data's own label changes."""
    was, is_new = saved.take(rows), rows < 0
    is_relabelled = is_new | (now.source_labels != was.source_labels) | (now.splits == "test")
    return replace(
        now,
        labels=np.where(is_relabelled & ~now.is_stored, now.labels, was.labels),
        groups=np.where(is_new, -1, was.groups),
        folds=np.where(is_new, NO_FOLD, was.folds),
        is_used=is_new | was.is_used,
        is_added=np.where(is_new, now.splits == "train", was.is_added),
    )


def _row_numbers(names: np.ndarray) -> list[str]:
    return [name.rpartition("[")[2] for name in names if name.endswith("]")]
