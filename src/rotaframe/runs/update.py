"""A finished run and a table of labels in, a new run out, with only the head fitted again."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from rotaframe.compute.clock import Clock
from rotaframe.compute.defaults import default_torch_modes
from rotaframe.console import quietly, say, warn
from rotaframe.data.readers.sources import Source
from rotaframe.data.reading import Reading
from rotaframe.data.samples import Samples, Splits
from rotaframe.decide.held_out import HeldOut
from rotaframe.encoders.encoder import optional_columns
from rotaframe.encoders.extraction import extract_all
from rotaframe.errors import InputError
from rotaframe.files import atomically
from rotaframe.methods.fit import Fit
from rotaframe.methods.method import Method
from rotaframe.methods.registry import find_method
from rotaframe.runs.fitting.assessment import assess, calibrate
from rotaframe.runs.fitting.frozen import refit
from rotaframe.runs.planning.training_data import fingerprint
from rotaframe.runs.run import Run
from rotaframe.runs.saving import Result
from rotaframe.runs.stored.folder import RunFolder, locked, unused_path
from rotaframe.runs.updating import folds
from rotaframe.runs.updating.added import write_added
from rotaframe.runs.updating.changes import Changes
from rotaframe.runs.updating.label_table import read_label_table
from rotaframe.runs.updating.relabelling import Relabelled, relabel
from rotaframe.runs.updating.reopening import Reopened, reopen

_OF_THE_OLD_FIT = ("cascade", "unmeasured", "predictions_per_second")


@dataclass(frozen=True, repr=False)
class Updated(Run):
    """What `update` returns: the new run, with what changed."""

    changes: Changes = field(kw_only=True)


@default_torch_modes()
def update(
    run: str | os.PathLike[str],
    labels: Any,
    out: str | os.PathLike[str] | None = None,
    *,
    data: Source = None,
    val: Source = None,
    test: Source = None,
    overwrite: bool = False,
    cache: Path | None = None,
    device: str = "auto",
    quiet: bool = False,
    **reading: Any,
) -> Updated:
    """Add samples, correct labels and add classes. The backbone and the settings stay as they are.

    Args:
        run: The run folder, which is left as it is.
        labels: A table or a data frame of `path` and `label`, or a dictionary of the same. A row
            of a table is named as `predict` names it, or by its id, or given in full.
        out: The new run folder. By default, a new one under `runs/`.
        data: The run's training data, if it has moved or came from Python.
        val: Likewise.
        test: Likewise, or other test data.
        overwrite: Replace the run in `out`, once the new one is whole.
        cache: Where features are kept. By default, where the run kept them.
        device: Where the backbone runs, for samples whose features are not cached.
        quiet: Print nothing. A `RotaframeWarning` is still given.
        reading: How to read `labels`, such as `root="photos"`.

    Returns:
        The new run. Its `changes` compare it with the old one, class by class.

    Raises:
        InputError: A sample cannot be found, has two labels, or the run's data has changed.
    """
    folder, how = RunFolder(Path(run).expanduser()), Reading.parse(reading)
    name = f"{folder.path.resolve().name}-updated"
    place = RunFolder(unused_path(name) if out is None else Path(out).expanduser())
    check_apart(folder, place)
    place.check_vacant(overwrite=overwrite)
    with quietly(quiet):
        reopened = reopen(folder, {"data": data, "val": val, "test": test}, cache, device)
        given = read_label_table(labels, reopened, how)
        return update_reopened(reopened, *given, place, overwrite=overwrite, notes={})


def check_apart(old: RunFolder, new: RunFolder) -> None:
    if new.path.resolve().is_relative_to(old.path.resolve()):
        raise InputError(f"{old.path} is left as it is, so give --out a folder outside it.")


def update_reopened(
    run: Reopened,
    given: Samples,
    labels: Sequence[str],
    place: RunFolder,
    *,
    overwrite: bool,
    notes: dict[str, str],
) -> Updated:
    """`given` are screened, and `labels` their class names. `notes` go into the new record."""
    clock, now, method = Clock(), relabel(run, given, labels), _method(run)
    added = len(now.samples) - len(run.samples)
    say(f"Adding {added:,} samples and correcting {len(now.corrected):,} labels")
    splits: Splits = {"train": now.samples.take(np.flatnonzero(now.parts != "val"))}
    if "val" in now.parts:
        splits["val"] = now.samples.take(np.flatnonzero(now.parts == "val"))
    if run.test is not None:
        splits["test"] = run.test.with_classes(now.samples.classes)
    features_in = cache(lambda split: features_of(run, splits[split]))

    fit, old = _fit(run, now, method), run.model
    if not old.is_frozen and "val" in splits:
        logits = fit.classifier(features := features_in("val")).numpy()
        fit = replace(fit, held_out=HeldOut("validation", splits["val"], logits, features.numpy()))
    model, held_out = calibrate(
        fit, splits["train"], method, is_frozen=old.is_frozen, precision=old.precision
    )
    name_of = {id(samples): name for name, samples in splits.items()}
    evidence = assess(model, held_out, splits, lambda samples: features_in(name_of[id(samples)]))
    result = Result(fit, model, held_out, splits, evidence)

    measured_on, last = list(evidence.items())[-1]
    split = name_of.get(id(last.samples))
    earlier = _old_answers(run, last.samples, features_in(split) if split else None)
    changes = Changes.of(
        added, len(now.corrected), old.classes, model.classes, measured_on, last, earlier
    )
    _write(result, _record(run, now, method, notes), now, place, overwrite, clock.elapsed)
    for message in result.warnings:
        warn(message)
    return Updated(place.path, result.scores, model, run.settings.device, changes=changes)


def features_of(run: Reopened, samples: Samples) -> Tensor:
    """Through the cache even if the backbone was tuned, since the next update needs them too."""
    return extract_all(run.model.encoders, samples, run.machine, run.settings.cache)


def _method(run: Reopened) -> Method:
    if run.record.get("own_method") or (method := find_method(run.settings.method)).needs_tuning:
        warn(f"The head of {run.model.method} cannot be fitted again, so that of rbl replaces it.")
        return find_method("rbl")
    return method


def _fit(run: Reopened, now: Relabelled, method: Method) -> Fit:
    """Only the samples that the run began with are held out, since the model chose none of them."""
    is_used = np.r_[folds.rows_in_use(run), np.ones(len(now.samples) - len(run.samples), bool)]
    is_used[now.corrected] = True
    rows = np.flatnonzero(is_used & (now.parts != "val"))
    samples, is_added = now.samples.take(rows), now.parts[rows] == "added"
    features, fold_of = features_of(run, samples), folds.earlier_folds(run, now)[rows]
    fold_of = folds.beside_neighbours(fold_of, is_added, samples.labels, features)
    if run.model.is_frozen:
        fold_of = folds.dealing_new_classes(fold_of, is_added, samples.labels)
    fold_of = folds.keeping_every_class(fold_of, samples.labels)
    seeds = {"seed": run.settings.seed, "split_seed": run.settings.split_seed}
    # A tuned run chose nothing about its blocks of features, and uses them all.
    chosen = dict.fromkeys(optional_columns(run.model.encoders), 1) | run.chosen
    fit = refit(run.model.encoders, samples, features, method, chosen, fold_of=fold_of, **seeds)
    scored, held_out = fit.held_out, None
    if scored and len(kept := np.flatnonzero(now.parts[scored.samples.positions] != "added")):
        held_out = HeldOut(
            "cross_validation" if run.model.is_frozen else "validation",
            scored.samples.take(kept),
            scored.logits[kept],
            scored.features[kept],
        )
    lasting = {name: value for name, value in run.chosen.items() if name not in _OF_THE_OLD_FIT}
    if "samples_used" in lasting:
        lasting["samples_used"] = len(rows)
    return replace(fit, held_out=held_out, chosen=lasting | fit.chosen)


def _old_answers(run: Reopened, samples: Samples, features: Tensor | None) -> np.ndarray | None:
    """The old model's classes: from features, or else from any held-out scores that it kept."""
    if features is not None:
        return np.concatenate([batch.argmax(1) for batch in run.model.logit_batches(features)])
    if run.logits is None:
        return None
    answers = np.full(len(run.samples), -1)
    answers[run.held_out] = run.logits.argmax(1)
    return answers[samples.positions]


def _write(
    result: Result,
    record: dict[str, Any],
    now: Relabelled,
    place: RunFolder,
    overwrite: bool,
    seconds: float,
) -> None:
    """Whole or not at all, since `resume` would finish it by training on the first data alone."""
    with locked(place.path):
        place.check_vacant(overwrite=overwrite)
        place.adopt_replacement()
        with atomically(place.replacement.path) as partial:
            folder = RunFolder(partial).begin(record)
            result.model.save(folder.model)
            if len(rows := np.flatnonzero(now.parts == "added")):
                write_added(folder.added, now.samples.take(rows))
            shown = {"method": result.model.method, "updated_from": record["updated"]["from"]}
            result.write(folder, place.path.name, shown, seconds)
        place.adopt_replacement()


def _record(
    run: Reopened, now: Relabelled, method: Method, notes: dict[str, str]
) -> dict[str, Any]:
    """The old run's sources and settings, with a fingerprint of its samples' new labels."""
    pieces = {
        part: replace(
            piece, labels=now.samples.labels[now.parts == part], classes=now.samples.classes
        )
        for part, piece in run.pieces.items()
        if part != "added"
    }
    origin = {"from": str(run.folder.path.resolve()), "added": int((now.parts == "added").sum())}
    return {
        **{name: run.record[name] for name in ("data", "val", "test")},
        "fingerprint": fingerprint(pieces, ("train", "val")),
        "own_method": None,
        "settings": run.settings.model_dump(mode="json") | {"method": method.name},
        "plan": [],
        "updated": origin | notes,
    }
