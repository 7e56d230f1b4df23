"""Writing a finished run: its model, its samples with their held-out scores, and its report."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from safetensors.numpy import save_file

from rotaframe.compute.clock import Clock
from rotaframe.console import warn
from rotaframe.data.cache import default_cache_folder
from rotaframe.data.identity import ROW_HASH, row_hashes
from rotaframe.data.named import NamedSamples, concatenate, full_names
from rotaframe.data.samples import Samples, Splits
from rotaframe.decide.held_out import HeldOut
from rotaframe.decide.suspects import Suspects, suspected_labels
from rotaframe.evaluation.evidence import Evidence
from rotaframe.evaluation.failures import failures
from rotaframe.evaluation.metrics import Scores, score
from rotaframe.evaluation.report import Contents, write_report
from rotaframe.files import atomically, remove, write_csv, write_json
from rotaframe.methods.fit import Fit
from rotaframe.runs.fitting.assessment import assess, calibrate, with_leaks_named
from rotaframe.runs.fitting.importance import rank_columns
from rotaframe.runs.planning.columns import for_tuning
from rotaframe.runs.planning.plan import Stage
from rotaframe.runs.planning.preparation import Prepared
from rotaframe.runs.run import Run
from rotaframe.runs.settings import Settings
from rotaframe.runs.stored.folder import RunFolder
from rotaframe.runs.stored.manifest import Manifest
from rotaframe.runs.stored.model import Model
from rotaframe.runs.stored.neighbours import Neighbours
from rotaframe.runs.updating.added import write_added
from rotaframe.serve.batches import contents


class Listing(NamedTuple):
    """A run's samples, as it saves them."""

    manifest: Manifest
    held_out: np.ndarray
    """The manifest's row for each held-out score."""
    stored: Sequence[Samples]
    """Those that the manifest marks as stored, in its order."""


_MOST_OTHER_NEIGHBOURS = 2000
_OPTIMISTIC = (
    "The training samples were chosen, not drawn at random, so this score is optimistic. For a "
    "fair one, label the Random check in the review of their pile, or give --test."
)


def save_run(
    prepared: Prepared, stage: Stage, fit: Fit, place: RunFolder, folder: RunFolder, clock: Clock
) -> Run:
    """Calibrate and score a fit, and write it to `folder`, which is or will replace `place`."""
    seconds, settings, splits = clock.elapsed, prepared.settings, prepared.splits
    machine, is_frozen = prepared.machine.working_in(stage.precision), stage.tune == "frozen"
    model, held_out = calibrate(
        fit, splits["train"], prepared.method, is_frozen=is_frozen, precision=stage.precision
    )
    if machine.is_main:  # Before scoring, which can take long on a large test set.
        model.save(folder.model)
    features_of = partial(model.features, machine=machine, cache=settings.cache)
    evidence = assess(model, held_out, splits, features_of)
    fit = with_leaks_named(fit, prepared, stage, clock)
    result = Result(fit, model, held_out, splits, evidence, settings)
    if machine.is_main:
        listing = _list_samples(splits, held_out, fit.chosen, time.time() - clock.elapsed)
        result.write(folder, listing, place.path.name, _shown_settings(settings, stage), seconds)
        remove(folder.checkpoint)
        place.adopt_replacement()
    machine.wait_for_everyone()
    for message in result.warnings:  # Last, so that a program that makes them errors loses no work.
        warn(message)
    return Run(place.path, result.scores, model, settings.device)


@dataclass(frozen=True)
class Result:
    """A fit, with what `calibrate` and `assess` made of it."""

    fit: Fit
    model: Model
    held_out: HeldOut | None
    splits: Splits
    evidence: dict[str, Evidence]
    options: Settings

    @cached_property
    def scores(self) -> dict[str, Scores]:
        return {
            source: score(each.outcomes, self.model.classes.counts) | {"data": each.samples.origin}
            for source, each in self.evidence.items()
        }

    @cached_property
    def warnings(self) -> list[str]:
        found = [*self.fit.failures, *_failures(self.evidence, self.model.classes.names)]
        is_optimistic = self.options.picked_samples and "test" not in self.evidence
        return [_OPTIMISTIC, *found] if is_optimistic else found

    def write(
        self,
        folder: RunFolder,
        listing: Listing,
        name: str,
        settings: dict[str, Any],
        seconds: float,
    ) -> None:
        """Finish a folder that holds its record and its model. The report shows `settings`."""
        fit, model = self.fit, self.model
        folder.write_metrics(fit.history)
        suspects = Suspects(*np.empty((3, 0), np.int64))
        if (held_out := self.held_out) is not None:
            suspects = suspected_labels(held_out.logits, held_out.samples.labels, model.classes)
        if folder.samples in folder.own_files():
            _write_samples(folder, listing, held_out)
            _write_suspects(folder, next(iter(self.evidence.values())).samples, suspects)
        if folder.neighbours in folder.own_files():
            self._write_neighbours(folder, listing)
        train = self.splits["train"] if model.is_frozen else for_tuning(self.splits["train"])
        found = (self.evidence, suspects, fit.history, self.warnings, model.losses_in(train))
        ranking = rank_columns(fit, self.splits)
        write_report(folder.report, Contents(name, settings | fit.chosen, train, *found, ranking))
        results = {"scores": self.scores, "chosen": fit.chosen, "seconds": seconds}
        write_json(folder.results, results | {"warnings": self.warnings})

    def _write_neighbours(self, folder: RunFolder, listing: Listing) -> None:
        """The held-out samples, whose features are at hand, and a frozen fit's other samples."""
        (manifest, rows, _), model = listing, self.model
        features = [] if self.held_out is None else [self.held_out.features]
        train = np.flatnonzero(manifest.splits == "train")
        others = np.flatnonzero(manifest.is_used[train] & ~np.isin(train, rows) & model.is_frozen)
        samples = self.splits["train"]
        others = others[np.argsort(samples.counts[samples.labels[others]])[:_MOST_OTHER_NEIGHBOURS]]
        cache = self.options.cache or default_cache_folder()
        batches = model.runtime(self.options.device, None, cache).embed([samples.take(others)])
        if features := features + contents(batches):
            rows = np.r_[rows, train[others]]
            neighbours = Neighbours(folder.neighbours, model.classifier.embed)
            neighbours.write(np.concatenate(features), manifest.names[rows], manifest.labels[rows])


def _failures(evidence: dict[str, Evidence], classes: Sequence[str]) -> list[str]:
    """Near chance on any data that was held out, or with classes that none of it has."""
    held_out = [each.outcomes for name, each in evidence.items() if name != "training"]
    if not held_out:
        return failures(np.empty(0), np.empty(0), classes)
    unscored = np.setdiff1d(range(len(classes)), np.concatenate([o.labels for o in held_out]))
    found = (failures(o.correct, o.labels, classes, unscored=unscored) for o in held_out)
    return list(dict.fromkeys(chain.from_iterable(found)))


def _shown_settings(settings: Settings, stage: Stage) -> dict[str, Any]:
    shown: dict[str, Any] = {"method": settings.method}
    if sizes := [str(each.size) for each in stage.preprocessings]:
        shown |= {"backbone": settings.backbone, "image_size": "+".join(sizes)}
    return shown | settings.model_dump(mode="json", exclude_defaults=True)


def _list_samples(
    splits: Splits, held_out: HeldOut | None, chosen: dict[str, Any], read_at: float
) -> Listing:
    """Samples that were put together from several sources have none to be read from again."""
    ordered = {name: splits[name] for name in ("train", "val", "test") if name in splits}
    kept = {name: each for name, each in ordered.items() if isinstance(each, NamedSamples)}
    parts = {name: Manifest.of(each, name, read_at=read_at) for name, each in ordered.items()}
    parts |= {name: parts[name].as_stored() for name in kept}
    rows, folds = np.empty(0, int), None
    if held_out is not None:
        split = "val" if held_out.name == "validation" and "val" in splits else "train"
        rows, folds = splits[split].rows_of(held_out.samples), held_out.folds
        rows = rows + len(splits["train"]) * (split == "val")
    manifest = Manifest.concatenate(list(parts.values()))
    manifest = manifest.as_fitted(rows, 0 if folds is None else folds, chosen.get("most_per_class"))
    return Listing(manifest, rows, list(kept.values()))


def _write_samples(folder: RunFolder, listing: Listing, held_out: HeldOut | None) -> None:
    """Held-out scores name their samples by their rows in the manifest and in samples.csv."""
    manifest, rows, stored = listing
    if folder.manifest in folder.own_files():
        manifest.write(folder.manifest)
    groups = (None if group < 0 else group for group in manifest.groups.tolist())
    lines = zip(manifest.names, manifest.splits, manifest.labels, groups, strict=True)
    write_csv(folder.samples, ["sample", "split", "label", "group"], lines)
    if stored:
        write_added(folder.added, concatenate(stored))
    if held_out is not None:
        order = np.lexsort([rows, manifest.folds[rows]])
        tensors = {"rows": rows, "labels": held_out.samples.labels, "logits": held_out.logits}
        with atomically(folder.held_out) as file:
            metadata: dict[str, str] = {"measured_by": held_out.name}
            save_file({name: each[order] for name, each in tensors.items()}, file, metadata)


def _write_suspects(folder: RunFolder, samples: Samples, suspects: Suspects) -> None:
    """`update` takes this table, and by its hash finds a row that has moved since."""
    doubted, classes = samples.take(suspects.rows), np.array(samples.classes, object)
    columns = {
        "path": full_names(doubted).tolist(),
        "label": classes[doubted.labels].tolist(),
        "suggested": classes[suspects[1]].tolist(),
        "probability": [round(float(probability), 4) for probability in suspects[2]],
    }
    if samples.images is None:
        columns[ROW_HASH] = row_hashes(doubted)
    write_csv(folder.suspects, list(columns), zip(*columns.values(), strict=True))
