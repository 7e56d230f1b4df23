"""Writing a finished run: its model, its samples with their held-out scores, and its report."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, repeat, starmap
from typing import Any

import numpy as np
from safetensors.numpy import save_file

from rotaframe.compute.clock import Clock
from rotaframe.console import warn
from rotaframe.data.kinds.pictures import ImageFile
from rotaframe.data.samples import Samples, Splits
from rotaframe.decide.held_out import HeldOut
from rotaframe.decide.suspects import Suspects, suspected_labels
from rotaframe.evaluation.evidence import Evidence
from rotaframe.evaluation.failures import failures
from rotaframe.evaluation.metrics import Scores, score
from rotaframe.evaluation.report import Contents, write_report
from rotaframe.files import atomically, remove, write_csv, write_json
from rotaframe.methods.fit import Fit
from rotaframe.runs.fitting.assessment import assess, calibrate
from rotaframe.runs.planning.columns import for_tuning
from rotaframe.runs.planning.plan import Stage
from rotaframe.runs.planning.preparation import Prepared
from rotaframe.runs.run import Run
from rotaframe.runs.settings import Settings
from rotaframe.runs.stored.folder import RunFolder
from rotaframe.runs.stored.model import Model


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
    result = Result(fit, model, held_out, splits, assess(model, held_out, splits, features_of))
    if machine.is_main:
        result.write(folder, place.path.name, _shown_settings(settings, stage), seconds)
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

    @cached_property
    def scores(self) -> dict[str, Scores]:
        return {
            source: score(each.outcomes, self.model.classes.counts) | {"data": each.samples.origin}
            for source, each in self.evidence.items()
        }

    @cached_property
    def warnings(self) -> list[str]:
        return [*self.fit.failures, *_failures(self.evidence, self.model.classes.names)]

    def write(self, folder: RunFolder, name: str, settings: dict[str, Any], seconds: float) -> None:
        """Finish a folder that holds its record and its model. The report shows `settings`."""
        fit, model = self.fit, self.model
        folder.write_metrics(fit.history)
        suspects = Suspects(*np.empty((3, 0), np.int64))
        if (held_out := self.held_out) is not None:
            suspects = suspected_labels(held_out.logits, held_out.samples.labels, model.classes)
        if folder.samples in folder.own_files():
            _write_samples(folder, self.splits, held_out)
            _write_suspects(folder, next(iter(self.evidence.values())).samples, suspects)
        train = self.splits["train"] if model.is_frozen else for_tuning(self.splits["train"])
        found = (self.evidence, suspects, fit.history, self.warnings, model.losses_in(train))
        write_report(folder.report, Contents(name, settings | fit.chosen, train, *found))
        results = {"scores": self.scores, "chosen": fit.chosen, "seconds": seconds}
        write_json(folder.results, results | {"warnings": self.warnings})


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


def _write_samples(folder: RunFolder, splits: Splits, held_out: HeldOut | None) -> None:
    """A line for each sample, split after split. Held-out scores name theirs by its index there."""
    ordered = {name: splits[name] for name in ("train", "val", "test") if name in splits}
    lines = chain.from_iterable(starmap(_lines, ordered.items()))
    write_csv(folder.samples, ["sample", "split", "label", "group"], lines)
    if held_out is None:
        return
    if held_out.name == "validation" and "val" in splits:
        rows = len(splits["train"]) + splits["val"].rows_of(held_out.samples)
    else:
        rows = splits["train"].rows_of(held_out.samples)
    tensors = {"rows": rows, "labels": held_out.samples.labels, "logits": held_out.logits}
    with atomically(folder.held_out) as file:
        save_file(tensors, file, {"measured_by": held_out.name})


def _write_suspects(folder: RunFolder, samples: Samples, suspects: Suspects) -> None:
    doubted, classes = samples.take(suspects.rows), samples.classes
    rows = (
        [name, classes[label], classes[suggested], round(float(probability), 4)]
        for name, label, suggested, probability in zip(
            _lasting_names(doubted), doubted.labels, *suspects[1:], strict=True
        )
    )
    write_csv(folder.suspects, ["path", "label", "suggested", "probability"], rows)


def _lasting_names(samples: Samples) -> Iterable[str]:
    """Paths hold from any working folder."""
    if samples.images is not None and len(samples) and isinstance(samples.pictures[0], ImageFile):
        return map(os.path.abspath, samples.names())
    return samples.names()


def _lines(split: str, samples: Samples) -> Iterator[Sequence[object]]:
    """Groups are numbered, and include those of copies."""
    labels = (samples.classes[label] for label in samples.labels.tolist())
    groups: Iterable[object] = repeat(None)
    if samples.groups is not None:
        groups = np.unique(samples.groups, return_inverse=True)[1].tolist()
    return zip(_lasting_names(samples), repeat(split), labels, groups)
