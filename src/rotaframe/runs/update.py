"""A finished run and a table of labels in, a new run out, with only the head fitted again."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from rotaframe.compute.clock import Clock
from rotaframe.compute.defaults import default_torch_modes
from rotaframe.console import quietly, say, warn
from rotaframe.data.readers.sources import Source
from rotaframe.data.reading import Reading
from rotaframe.data.samples import Samples, Splits
from rotaframe.decide.calibration import fit_inverse_temperature
from rotaframe.decide.held_out import HeldOut
from rotaframe.encoders.extraction import extract_all
from rotaframe.errors import InputError
from rotaframe.files import atomically
from rotaframe.methods.fit import Fit
from rotaframe.methods.method import Method
from rotaframe.methods.registry import find_method
from rotaframe.runs.fitting.assessment import assess, calibrate
from rotaframe.runs.fitting.frozen import refit
from rotaframe.runs.fitting.views import views_of, with_safe_views
from rotaframe.runs.planning.training_data import fingerprint
from rotaframe.runs.run import Run
from rotaframe.runs.saving import Listing, Result
from rotaframe.runs.stored.folder import RunFolder, locked, unused_path
from rotaframe.runs.stored.manifest import Manifest
from rotaframe.runs.updating.changes import Changes
from rotaframe.runs.updating.folds import extend_folds
from rotaframe.runs.updating.label_table import read_label_table
from rotaframe.runs.updating.loading import LoadedRun, load_run
from rotaframe.runs.updating.relabelling import relabel

_OF_THE_OLD_FIT = ("cascade", "unmeasured", "predictions_per_second", "probe", "views")
_ENOUGH_TO_JUDGE_VIEWS = 8


@dataclass(frozen=True, repr=False)
class Updated(Run):
    """What `update` returns: the new run, with what changed."""

    changes: Changes = field(kw_only=True)


@Reading.document
@default_torch_modes()
def update(
    run: str | os.PathLike[str],
    labels: Any = None,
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
            of a table is named as `predict` names it, or by its id, or given in full. Whatever
            has been added to the run's data, or relabelled there, counts too.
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
        InputError: A sample cannot be found, has two labels, or `data` is not the run's.
    """
    folder, how = RunFolder(Path(run).expanduser()), Reading.parse(reading)
    name = f"{folder.path.resolve().name}-updated"
    place = RunFolder(unused_path(name) if out is None else Path(out).expanduser())
    check_apart(folder, place)
    place.check_vacant(overwrite=overwrite)
    with quietly(quiet):
        loaded = load_run(folder, {"data": data, "val": val, "test": test}, cache, device)
        nothing = loaded.samples.take(np.empty(0, int)), list[str]()
        given = nothing if labels is None else read_label_table(labels, loaded, how)
        return update_run(loaded, *given, place, overwrite=overwrite, notes={})


def check_apart(old: RunFolder, new: RunFolder) -> None:
    if new.path.resolve().is_relative_to(old.path.resolve()):
        raise InputError(f"{old.path} is left as it is, so give --out a folder outside it.")


def update_run(
    run: LoadedRun,
    given: Samples,
    labels: Sequence[str],
    place: RunFolder,
    *,
    overwrite: bool,
    notes: dict[str, str],
) -> Updated:
    """`given` are screened, and `labels` their class names. `notes` go into the new record."""
    clock, method, old = Clock(), _method(run), run.model
    samples, manifest = relabel(run, given, labels)
    taxonomy = samples.taxonomy or old.classes.taxonomy
    are_text, column = old.classes.labels_are_text, old.classes.label_column
    samples = replace(samples, labels_are_text=are_text, taxonomy=taxonomy, label_column=column)
    learnt = np.r_[run.trained_labels, np.full(len(samples) - len(run.samples), "")]
    is_changed = manifest.labels != learnt
    added, corrected = int((learnt == "").sum()), int((is_changed & (learnt != "")).sum())
    say(f"Samples to add: {added:,}. Labels to correct: {corrected:,}.")
    splits: Splits = {
        name: samples.take(rows)
        for name in ("train", "val")
        if len(rows := np.flatnonzero(manifest.splits == name))
    }
    if run.test is not None:
        splits["test"] = run.test.with_classes(samples.classes)

    manifest = replace(manifest, is_used=manifest.is_used | is_changed)
    fit, manifest = _fit(run, samples, manifest, method)
    if not old.is_frozen and "val" in splits:
        features = features_of(run, splits["val"], fit)
        logits, labels_of_val = fit.classifier.logits(features), splits["val"].labels
        scale = fit_inverse_temperature(logits, labels_of_val, balanced=not method.keeps_prior)
        held_out = HeldOut("validation", splits["val"], scale * logits, features)
        fit = replace(fit, classifier=fit.classifier.adjusted(times=scale), held_out=held_out)
    model, scored = calibrate(
        fit, splits["train"], method, is_frozen=old.is_frozen, precision=old.precision
    )
    evidence = assess(model, scored, splits, lambda each: features_of(run, each, fit))
    result = Result(fit, model, scored, splits, evidence, run.settings)

    measured_on, last = list(evidence.items())[-1]
    earlier = _old_answers(run, last.samples, any(last.samples is s for s in splits.values()))
    changes = Changes.of(added, corrected, old.classes, model.classes, measured_on, last, earlier)
    stored = [samples.take(np.flatnonzero(manifest.is_stored))]
    if run.test is not None:
        stored.append(run.test.take(np.flatnonzero(run.test_manifest.is_stored)))
    listing = Listing(
        Manifest.concatenate([manifest, run.test_manifest]),
        np.empty(0, int) if scored is None else scored.samples.positions,
        list(filter(len, stored)),
    )
    record = _record(run, splits, method, notes | {"added": int(manifest.is_added.sum())})
    _write(result, listing, record, place, overwrite, clock.elapsed)
    for message in result.warnings:
        warn(message)
    return Updated(place.path, result.scores, model, run.settings.device, changes=changes)


def features_of(run: LoadedRun, samples: Samples, fit: Fit | None = None) -> np.ndarray:
    """By the fit's encoders, or else the run's. A tuned backbone's are cached too."""
    return extract_all((fit or run.model).encoders, samples, run.machine, run.settings.cache)


def _method(run: LoadedRun) -> Method:
    if run.record.get("own_method") or (method := find_method(run.settings.method)).needs_tuning:
        warn(f"The head of {run.model.method} cannot be fitted again, so that of rbl replaces it.")
        return find_method("rbl")
    return method


def _fit(
    run: LoadedRun, everything: Samples, manifest: Manifest, method: Method
) -> tuple[Fit, Manifest]:
    """Only the samples that the run began with are scored, since the model chose none of them."""
    rows = np.flatnonzero(manifest.is_used & (manifest.splits == "train"))
    samples, folds = everything.take(rows), manifest.folds.copy()
    folds[rows] = extend_folds(
        manifest.take(rows), samples.labels, lambda some: features_of(run, samples.take(some))
    )
    known = dict(zip(run.model.classes.names, run.model.classes.counts, strict=True))
    before = np.array([known.get(name, 0) for name in samples.classes])
    is_new = before < samples.counts.clip(max=_ENOUGH_TO_JUDGE_VIEWS)
    fit = refit(
        with_safe_views(run.model.encoders, samples, is_new, run.machine, run.settings.cache),
        samples,
        method,
        run.chosen,
        machine=run.machine,
        cache=run.settings.cache,
        seed=run.settings.seed,
        split_seed=run.settings.split_seed,
        fold_of=folds[rows],
        may_stack=run.settings.refit == "auto",
    )
    scored, held_out = fit.held_out, None
    if scored and len(kept := np.flatnonzero(~manifest.is_added[scored.samples.positions])):
        held_out = HeldOut(
            "cross_validation" if run.model.is_frozen else "validation",
            scored.samples.take(kept),
            scored.logits[kept],
            scored.features[kept],
            folds[scored.samples.positions[kept]],
        )
    lasting = {name: value for name, value in run.chosen.items() if name not in _OF_THE_OLD_FIT}
    if len(views := views_of(fit.encoders)) > 1:
        lasting["views"] = list(views)
    if "samples_used" in lasting:
        lasting["samples_used"] = len(rows)
    fit = replace(fit, held_out=held_out, chosen=lasting | fit.chosen)
    return fit, replace(manifest, folds=folds)


def _old_answers(run: LoadedRun, samples: Samples, are_unseen: bool) -> np.ndarray | None:
    """The old model's classes. For samples that it learnt, they come from its held-out scores."""
    if are_unseen:
        batches = run.model.logit_batches(features_of(run, samples))
        return np.concatenate([batch.argmax(1) for batch in batches])
    if run.logits is None:
        return None
    answers = np.full(len(run.samples), -1)
    answers[run.held_out] = run.logits.argmax(1)
    return answers[samples.positions]


def _write(
    result: Result,
    listing: Listing,
    record: dict[str, Any],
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
            shown = {"method": result.model.method, "updated_from": record["updated"]["from"]}
            result.write(folder, listing, place.path.name, shown, seconds)
        place.adopt_replacement()


def _record(
    run: LoadedRun, splits: Splits, method: Method, notes: dict[str, Any]
) -> dict[str, Any]:
    """The old run's sources and settings."""
    return {
        **{name: run.record[name] for name in ("data", "val", "test")},
        "fingerprint": fingerprint(splits, ("train", "val")),
        "own_method": None,
        "settings": run.settings.model_dump(mode="json") | {"method": method.name},
        "plan": [],
        "updated": {"from": str(run.folder.path.resolve())} | notes,
    }
