"""Runs of `rotaframe train` on one long-tailed set, scored on its test set."""

from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from rotaframe.compute.clock import Clock
from rotaframe.data.manifest import Manifest
from rotaframe.evaluation.metrics import Outcomes, Scores, score
from rotaframe.methods.registry import METHODS
from rotaframe.studies.lab import Lab
from rotaframe.training.job import Job, prepare
from rotaframe.training.recipes import choose_recipe
from rotaframe.training.settings import Settings
from rotaframe.training.tuned import TunedTraining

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

    def __init__(self, lab: Lab, name: str, train: Manifest, test: Manifest, flags: Flags) -> None:
        self.lab, self.name, self.train, self.test = lab, name, train, test
        self.flags = flags | {"val_fraction": 0}

    def scores(self, rows: list[str], **flags: Any) -> dict[str, list[Scores]]:
        """Each row's test scores at the last epoch, by seed."""
        found: dict[str, list[Scores]] = {row: [] for row in rows}
        for learner in dict.fromkeys(METHODS[PAPER_NAMES[row]].learner for row in rows):
            siblings = [row for row in rows if METHODS[PAPER_NAMES[row]].learner is learner]
            for seed in self.lab.seeds():
                varied = flags | {"seed": seed}
                trial = self.once(siblings, varied, partial(self._score, siblings, varied))
                for row in siblings:
                    found[row].append(trial[row])
        return found

    def once(self, rows: list[str], flags: Flags, run: Any) -> Any:
        shown = " ".join(f"--{flag} {value}" for flag, value in flags.items())
        terms = {"data": self._fingerprint, "rows": rows, "flags": self.flags | flags}
        terms["recipe"] = choose_recipe(self._job.settings).described()
        return self.lab.once(f"{self.name}: {', '.join(rows)} {shown}", terms, run)

    def job(self, row: str, flags: Flags) -> Job:
        changes = flags | {"method": PAPER_NAMES[row]}
        return replace(self._job, settings=self._job.settings.model_copy(update=changes))

    def describe(self) -> str:
        flags, counts = self.flags, self._job.splits["train"].counts
        epochs = f" for {flags['epochs']} epochs" if "epochs" in flags else ""
        return (
            f"{counts.sum():,} images in {len(counts)} classes, {counts.max():,} down to "
            f"{counts.min()}; {flags['backbone']} at {flags['image_size']} px, the "
            f"{flags['recipe']} recipe{epochs}"
        )

    @cached_property
    def _job(self) -> Job:
        # Refitting is not the paper's, and would favour RBL over the other rows.
        settings = Settings.parse(self.flags | {"device": self.lab.device, "refit": "never"})
        return prepare(self.train, None, self.test, settings)

    @cached_property
    def _fingerprint(self) -> str:
        return self._job.fingerprint(("train", "test"))

    def _score(self, rows: list[str], flags: Flags, checkpoint: Path) -> dict[str, Scores]:
        """The rows have one learner, so the first one's checkpoint is the others' first stage."""
        scores = {}
        for row in rows:
            job = self.job(row, flags)
            fit, test = TunedTraining(job).fit(checkpoint, Clock()), job.splits["test"]
            assert fit.encoder is not None
            logits = fit.classifier(fit.encoder.encode(test, job.machine))
            scores[row] = score(Outcomes.of([logits], test.labels), job.splits["train"].counts)
        return scores


def expect(lab: Lab, rows: list[str]) -> None:
    """Announce the trials of one call of `Runs.scores`. Rows with one learner share theirs."""
    learners = {METHODS[PAPER_NAMES[row]].learner for row in rows}
    lab.progress.expect(len(learners) * len(lab.seeds()))


def percentages(scores: list[Scores], key: str = "balanced_accuracy") -> list[float]:
    return [100 * each[key] for each in scores if each[key] is not None]
