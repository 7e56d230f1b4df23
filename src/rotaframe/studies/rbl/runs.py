"""Runs of `rotaframe train` on one long-tailed set, scored on its test set."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from rotaframe.compute.clock import Clock
from rotaframe.encoders.extraction import extract_all
from rotaframe.evaluation.metrics import Outcomes, Scores, score
from rotaframe.methods.registry import METHODS
from rotaframe.runs.fitting.stages import tuner
from rotaframe.runs.planning.overrides import choose_recipe
from rotaframe.runs.planning.preparation import Prepared, prepare
from rotaframe.runs.planning.training_data import fingerprint
from rotaframe.studies.datasets import Split
from rotaframe.studies.lab import Flags, Job, Lab

SMALL: Flags = {"backbone": "resnet20", "image_size": 16, "recipe": "fast", "batch_size": 64}
PAPER: Flags = {"backbone": "resnet32", "image_size": 32, "recipe": "paper"}

_METHODS = METHODS | {"calibrated": METHODS["unimix"], "bs": METHODS["balanced-softmax"]}
"""By the paper's name for its row, in lower case."""


class Runs:
    """Nothing is held out: as in the paper, every training image trains."""

    def __init__(self, lab: Lab, name: str, split: Split, flags: Flags, ratio: int = 0) -> None:
        self.lab, self.name, self.split = lab, name, split
        self.flags = flags | {"val_fraction": 0} | lab.precision_flags
        if ratio:
            self.name, self.flags["imbalance"] = f"{name}, ratio {ratio}", ratio

    def scores(self, row: str, among: Iterable[str] = (), **flags: Any) -> Job:
        """A row's test scores at the last epoch, by seed. Rows with one learner share a trial."""
        learner = _METHODS[row.lower()].learner
        rows = [each for each in among if _METHODS[each.lower()].learner is learner] or [row]
        shared = self.job(rows, partial(self._score, rows), flags)
        return replace(shared, run=lambda: [each[row] for each in shared.run()])

    def job(self, rows: list[str], run: Callable[[Flags, Path], Any], flags: Flags) -> Job:
        """`run(flags, checkpoint)`, with each seed among the flags in turn."""

        def once(flags: Flags) -> Any:
            shown = " ".join(f"--{flag} {value}" for flag, value in flags.items())
            terms = self._terms | {"rows": rows, "flags": self.flags | flags}
            label = f"{self.name}: {', '.join(rows)} {shown}"
            return self.lab.once(label, terms, partial(run, flags))

        seeds = self.lab.seeds()
        return Job(lambda: [once(flags | {"seed": seed}) for seed in seeds], len(seeds))

    def trial(self, row: str, flags: Flags) -> Prepared:
        # Naming the augmentation keeps it as published, whether or not mirroring suits the data.
        changes = flags | {"augment": self._terms["recipe"]["augment"]}
        settings = self._prepared.settings.model_copy(update=changes)
        prepared = replace(self._prepared, settings=settings)
        return prepared.for_trial(_METHODS[row.lower()], settings.seed)

    def describe(self) -> str:
        flags, counts = self.flags, self._prepared.splits["train"].counts
        epochs = f" for {flags['epochs']} epochs" if "epochs" in flags else ""
        return (
            f"{self.name}: {counts.sum():,} images in {len(counts)} classes, {counts.max():,} down "
            f"to {counts.min()}; {flags['backbone']} at {flags['image_size']} px, the "
            f"{flags['recipe']} recipe{epochs}."
        )

    @cached_property
    def _prepared(self) -> Prepared:
        # Refitting is not the paper's, and would favour RBL over the other rows.
        options = self.flags | {"device": self.lab.device, "refit": "never"}
        return prepare(self.split[0], None, self.split[1], options)

    @cached_property
    def _terms(self) -> dict[str, Any]:
        data = fingerprint(self._prepared.splits, ("train", "test"))
        return {"data": data, "recipe": choose_recipe(self._prepared.settings).described()}

    def _score(self, rows: list[str], flags: Flags, checkpoint: Path) -> dict[str, Scores]:
        """The rows have one learner, so the first one's checkpoint is the others' first stage."""
        scores = {}
        for row in rows:
            trial = self.trial(row, flags)
            fit, test = tuner(trial, trial.plan[0]).fit(checkpoint, Clock()), trial.splits["test"]
            machine = trial.machine.working_in(trial.plan[0].precision)
            features = extract_all(fit.encoders, test, machine, None, is_cached=False)
            logits = fit.classifier.logits(features)
            scores[row] = score(Outcomes.of([logits], test.labels), trial.splits["train"].counts)
        return scores


def percentages(scores: list[Scores], key: str = "balanced_accuracy") -> list[float]:
    return [100 * each[key] for each in scores if each[key] is not None]
