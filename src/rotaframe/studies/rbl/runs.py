"""Runs of `rotaframe train` on one long-tailed set, scored on its test set."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from rotaframe.compute.clock import Clock
from rotaframe.data.samples import Samples
from rotaframe.encoders.extraction import extract
from rotaframe.evaluation.metrics import Outcomes, Scores, score
from rotaframe.methods.registry import METHODS
from rotaframe.runs.fitting.stages import tuner
from rotaframe.runs.planning.overrides import choose_recipe
from rotaframe.runs.planning.preparation import Prepared, prepare
from rotaframe.runs.planning.training_data import fingerprint
from rotaframe.studies.lab import Lab

Flags = dict[str, Any]

SMALL: Flags = {"backbone": "resnet20", "image_size": 16, "recipe": "fast", "batch_size": 64}
MEDIUM: Flags = {"backbone": "resnet32", "image_size": 32, "recipe": "fast", "epochs": 30}
PAPER: Flags = {"backbone": "resnet32", "image_size": 32, "recipe": "paper"}

PAPER_NAMES = {
    "RBL": "rbl",
    "Fixed": "fixed",
    "CB": "cb",
    "LADE": "lade",
    "Calibrated": "unimix",
    "cRT": "crt",
    "LWS": "lws",
    "Seesaw": "seesaw",
    "BS": "balanced-softmax",
    "MARC": "marc",
    "HCL": "hcl",
    "TSC": "tsc",
}
"""The papers' rows, and the `--method` of each."""


class Runs:
    """Nothing is held out: as in the paper, every training image trains."""

    def __init__(self, lab: Lab, name: str, train: Samples, test: Samples, flags: Flags) -> None:
        self.lab, self.name, self.train, self.test = lab, name, train, test
        self.flags = flags | {"val_fraction": 0} | lab.precision_flags

    def scores(self, row: str, among: Iterable[str] = (), **flags: Any) -> list[Scores]:
        """A row's test scores at the last epoch, by seed. Rows with one learner share a trial."""
        learner = METHODS[PAPER_NAMES[row]].learner
        rows = [each for each in among if METHODS[PAPER_NAMES[each]].learner is learner] or [row]
        seeded = [flags | {"seed": seed} for seed in self.lab.seeds()]
        return [self.once(rows, each, partial(self._score, rows, each))[row] for each in seeded]

    def once(self, rows: list[str], flags: Flags, run: Any) -> Any:
        shown = " ".join(f"--{flag} {value}" for flag, value in flags.items())
        terms = {"data": self._fingerprint, "rows": rows, "flags": self.flags | flags}
        terms["recipe"] = choose_recipe(self._prepared.settings).described()
        return self.lab.once(f"{self.name}: {', '.join(rows)} {shown}", terms, run)

    def trial(self, row: str, flags: Flags) -> Prepared:
        prepared = replace(
            self._prepared, settings=self._prepared.settings.model_copy(update=flags)
        )
        return prepared.for_trial(METHODS[PAPER_NAMES[row]], prepared.settings.seed)

    def describe(self) -> str:
        flags, counts = self.flags, self._prepared.splits["train"].counts
        epochs = f" for {flags['epochs']} epochs" if "epochs" in flags else ""
        return (
            f"{counts.sum():,} images in {len(counts)} classes, {counts.max():,} down to "
            f"{counts.min()}; {flags['backbone']} at {flags['image_size']} px, the "
            f"{flags['recipe']} recipe{epochs}"
        )

    @cached_property
    def _prepared(self) -> Prepared:
        # Refitting is not the paper's, and would favour RBL over the other rows.
        options = self.flags | {"device": self.lab.device, "refit": "never"}
        return prepare(self.train, None, self.test, options)

    @cached_property
    def _fingerprint(self) -> str:
        return fingerprint(self._prepared.splits, ("train", "test"))

    def _score(self, rows: list[str], flags: Flags, checkpoint: Path) -> dict[str, Scores]:
        """The rows have one learner, so the first one's checkpoint is the others' first stage."""
        scores = {}
        for row in rows:
            trial = self.trial(row, flags)
            fit, test = tuner(trial, trial.plan[0]).fit(checkpoint, Clock()), trial.splits["test"]
            machine = trial.machine.working_in(trial.plan[0].precision)
            logits = fit.classifier(extract(fit.encoders[0], test, machine))
            scores[row] = score(Outcomes.of([logits], test.labels), trial.splits["train"].counts)
        return scores


def percentages(scores: list[Scores], key: str = "balanced_accuracy") -> list[float]:
    return [100 * each[key] for each in scores if each[key] is not None]
