"""Figures 3 and 4, RBL against Fixed over training, and Figure 5, the width of the features."""

from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional as F

from rotaframe.compute.clock import Clock
from rotaframe.encoders.extraction import extract
from rotaframe.errors import counted
from rotaframe.nn.prior import log_prior
from rotaframe.runs.fitting.stages import tuner
from rotaframe.studies.datasets import cifar_100, cut, ten_classes
from rotaframe.studies.findings import Findings, Table
from rotaframe.studies.lab import Flags, Lab, Plan
from rotaframe.studies.plots import learning_curves, line_panels
from rotaframe.studies.rbl.runs import PAPER, SMALL, Runs, percentages
from rotaframe.tuning.checkpoint import History
from rotaframe.tuning.tuner import Tuner

_TRAINING_IMAGES_SCORED = 1000
_STEADY_WITHIN = 2.0
_CURVES = {
    "train_accuracy": "Training accuracy",
    "val_balanced_accuracy": "Test accuracy",
    "train_loss": "Training loss",
    "val_loss": "Test loss",
}


def curves(lab: Lab) -> Findings:
    plan, hundred = _hundred_classes(lab)
    accuracy, loss = Table("Last epoch (%)"), Table("Last epoch", lower_is_better=True, style=".2f")
    jobs = {
        (row, f"ratio {ratio}"): runs.job([row, "curves"], partial(_history, runs, row), {})
        for row, (ratio, runs) in product(("RBL", "Fixed"), zip(plan.ratios, hundred, strict=True))
    }
    for (row, ratio), by_seed in lab.run_cells(jobs).items():
        lab.details.setdefault(ratio, {})[row] = by_seed
        for key, title in _CURVES.items():
            table, scale = (loss, 1) if key.endswith("loss") else (accuracy, 100)
            table.ours[row, f"{title}, {ratio}"] = [scale * h[-1][key] for h in by_seed]
    claims = [
        table.beats(statement, ["RBL"], ["Fixed"], [c for c in table.columns if "Test" in c])
        for table, statement in (
            (accuracy, "RBL ends with a higher test accuracy than Fixed."),
            (loss, "RBL ends with a lower test loss than Fixed."),
        )
    ]
    plots = {ratio: learning_curves(by_row, _CURVES) for ratio, by_row in lab.details.items()}
    setup = (
        f"{hundred[-1].describe()} {counted(len(lab.seeds()), 'seed')}. The paper has plots only."
    )
    return Findings(setup, [accuracy, loss], claims, plots)


def width(lab: Lab) -> Findings:
    (plan, hundred), data = _hundred_classes(lab), ten_classes(lab)
    ten = [Runs(lab, *data, plan.flags, ratio) for ratio in plan.ratios]
    jobs = {
        (f"d = {width}", runs.name): runs.scores("RBL", projection=width)
        for width, runs in product(plan.widths, ten + hundred)
    }
    table = Table("Test accuracy (%)")
    table.ours = {place: percentages(scores) for place, scores in lab.run_cells(jobs).items()}
    panels = {}
    for column in table.columns:
        by_width = [table.ours.get(p, [np.nan] * len(lab.seeds())) for p in jobs if p[1] == column]
        panels[column] = {"RBL": np.transpose(by_width)}
    steady = f"With 10 classes, d = 8 is within {_STEADY_WITHIN:g} points of d = 128."
    drop = "With 100 classes, accuracy drops from d = 16 to d = 8."
    return Findings(
        f"{ten[0].describe()} {hundred[0].describe()} {counted(len(lab.seeds()), 'seed')}. "
        "The paper has plots only.",
        [table],
        [
            table.beats(steady, ["d = 8"], ["d = 128"], [r.name for r in ten], _STEADY_WITHIN),
            table.beats(drop, ["d = 16"], ["d = 8"], [runs.name for runs in hundred]),
        ],
        {"widths": line_panels(panels, plan.widths, xlabel="Width d", ylabel=table.title)},
    )


class _Watched(Tuner):
    """Also scores some of the training images after each epoch, with their prior left in."""

    def validate(self) -> dict[str, float]:
        rows = np.random.default_rng(0).permutation(len(self.train))[:_TRAINING_IMAGES_SCORED]
        sample, labels = self.train.take(rows), torch.tensor(self.train.labels[rows])
        features = extract(self.encoder, sample, self.machine)
        logits = self.learner.classifier()(features) + log_prior(self.counts)
        return super().validate() | {
            "train_accuracy": float((logits.argmax(1) == labels).float().mean()),
            "train_loss": float(F.cross_entropy(logits, labels)),
        }


def _history(runs: Runs, row: str, flags: Flags, checkpoint: Path) -> History:
    trial = runs.trial(row, flags)
    # The test set is watched, as in the paper. Neither method chooses anything by it.
    trial = replace(trial, splits={"train": trial.splits["train"], "val": trial.splits["test"]})
    return tuner(trial, trial.plan[0], _Watched).fit(checkpoint, Clock()).history


def _hundred_classes(lab: Lab) -> tuple[Plan, list[Runs]]:
    """The plan, and CIFAR-100 at each of its ratios. Classes are cut before the tail is made."""
    plan = lab.plan(
        flags=(SMALL | {"epochs": 6}, PAPER),
        ratios=([100], [50, 100, 200]),
        widths=[(8, 16, 32, 64, 128)],
        trained_per_class=(150, None),
        tested_per_class=(20, None),
    )
    train, test = cifar_100(lab)
    split = cut(train, each=plan.trained_per_class), cut(test, each=plan.tested_per_class)
    return plan, [Runs(lab, "CIFAR-100", split, plan.flags, ratio) for ratio in plan.ratios]
