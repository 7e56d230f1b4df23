"""Figures 3 and 4, RBL against Fixed over training, and Figure 5, the width of the features."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from torch.nn import functional as F

from rotaframe.compute.clock import Clock
from rotaframe.encoders.extraction import extract
from rotaframe.evaluation.plots import new_figure
from rotaframe.nn.prior import log_prior
from rotaframe.runs.fitting.stages import tuner
from rotaframe.studies.datasets import CIFAR_100, cut, ten_classes, train_and_test
from rotaframe.studies.findings import Findings, Table
from rotaframe.studies.lab import Lab
from rotaframe.studies.plots import draw_lines, learning_curves
from rotaframe.studies.rbl.runs import PAPER, SMALL, Flags, Runs, percentages
from rotaframe.tuning.checkpoint import History
from rotaframe.tuning.tuner import Tuner

_WIDTHS = (8, 16, 32, 64, 128)
_TRAINING_IMAGES_SCORED = 1000
_STEADY_WITHIN = 2.0
_COMPARED = ("RBL", "Fixed")
_CURVES = {
    "train_accuracy": "Training accuracy",
    "val_balanced_accuracy": "Test accuracy",
    "train_loss": "Training loss",
    "val_loss": "Test loss",
}


@dataclass(frozen=True)
class Plan:
    flags: Flags
    ratios: tuple[int, ...]
    most_per_class: int | None = None
    """Of CIFAR-100, before its tail is made."""
    tested_per_class: int | None = None


PLANS = {
    "small": Plan(SMALL | {"epochs": 6}, (100,), 150, 20),
    "paper": Plan(PAPER, (50, 100, 200)),
}


def curves(lab: Lab) -> Findings:
    plan = lab.plan(PLANS)
    accuracy = Table("Last epoch (%)")
    loss = Table("Last epoch", lower_is_better=True, style=".2f")
    runs = {f"ratio {ratio}": _hundred_classes(lab, plan, ratio) for ratio in plan.ratios}

    def run_cell(row: str, ratio: str) -> list[History]:
        trial = partial(runs[ratio].once, [row, "curves"])
        return [trial({"seed": s}, partial(_history, runs[ratio], row, s)) for s in lab.seeds()]

    details: dict[str, dict[str, list[History]]] = {}
    for (row, ratio), by_seed in lab.run_cells(product(_COMPARED, runs), run_cell).items():
        details.setdefault(ratio, {})[row] = by_seed
        for key, title in _CURVES.items():
            table, scale = (loss, 1) if key.endswith("loss") else (accuracy, 100)
            table.ours[row, f"{title}, {ratio}"] = [scale * h[-1][key] for h in by_seed]
    plots = {ratio.replace(" ", "-"): learning_curves(h, _CURVES) for ratio, h in details.items()}
    claims = [
        table.beats(statement, ["RBL"], ["Fixed"], [c for c in table.columns if "Test" in c])
        for table, statement in (
            (accuracy, "RBL ends with a higher test accuracy than Fixed."),
            (loss, "RBL ends with a lower test loss than Fixed."),
        )
    ]
    *_, last = runs.values()
    setup = f"{last.name}: {last.describe()}. {len(lab.seeds())} seeds. The paper has plots only."
    return Findings(setup, [accuracy, loss], claims, plots, details)


def width(lab: Lab) -> Findings:
    plan, table = lab.plan(PLANS), Table("Test accuracy (%)")
    name, train, test = ten_classes(lab)
    ten = [
        Runs(lab, f"{name}, ratio {ratio}", train, test, plan.flags | {"imbalance": ratio})
        for ratio in plan.ratios
    ]
    hundred = [_hundred_classes(lab, plan, ratio) for ratio in plan.ratios]
    runs, widths = {each.name: each for each in (*ten, *hundred)}, {f"d = {d}": d for d in _WIDTHS}
    table.ours = lab.run_cells(
        product(widths, runs),
        lambda row, column: percentages(runs[column].scores("RBL", projection=widths[row])),
    )
    steady = f"With 10 classes, d = 8 is within {_STEADY_WITHIN:g} points of d = 128."
    drop = "With 100 classes, accuracy drops from d = 16 to d = 8."
    return Findings(
        f"{ten[0].describe()}. And {hundred[0].describe()}. {len(lab.seeds())} seeds. "
        "The paper has plots only.",
        [table],
        [
            table.beats(steady, ["d = 8"], ["d = 128"], [r.name for r in ten], _STEADY_WITHIN),
            table.beats(drop, ["d = 16"], ["d = 8"], [runs.name for runs in hundred]),
        ],
        {"widths": _plot_widths(table, widths)},
    )


class _Watched(Tuner):
    """Also scores some of the training images after each epoch, with their prior left in."""

    def validate(self) -> dict[str, float]:
        rows = np.random.default_rng(0).permutation(len(self.train))[:_TRAINING_IMAGES_SCORED]
        sample = self.train.take(rows)
        features, labels = (
            extract(self.encoder, sample, self.machine),
            torch.tensor(sample.labels),
        )
        logits = self.learner.classifier()(features) + log_prior(self.counts)
        return super().validate() | {
            "train_accuracy": float((logits.argmax(1) == labels).float().mean()),
            "train_loss": float(F.cross_entropy(logits, labels)),
        }


def _history(runs: Runs, row: str, seed: int, checkpoint: Path) -> History:
    trial = runs.trial(row, {"seed": seed})
    # The test set is watched, as in the paper. Neither method chooses anything by it.
    trial = replace(trial, splits={"train": trial.splits["train"], "val": trial.splits["test"]})
    return tuner(trial, trial.plan[0], _Watched).fit(checkpoint, Clock()).history


def _hundred_classes(lab: Lab, plan: Plan, ratio: int) -> Runs:
    train, test = train_and_test(lab.find(*CIFAR_100))
    train, test = cut(train, each=plan.most_per_class), cut(test, each=plan.tested_per_class)
    return Runs(lab, f"CIFAR-100, ratio {ratio}", train, test, plan.flags | {"imbalance": ratio})


def _plot_widths(table: Table, widths: dict[str, int]) -> Figure:
    figure, panels = new_figure(len(table.columns), width=4 * len(table.columns))
    for axes, column in zip(panels, table.columns, strict=True):
        found = {widths[row]: values for (row, c), values in table.ours.items() if c == column}
        draw_lines(axes, {"RBL": list(zip(*found.values(), strict=True))}, list(found))
        axes.set(title=column, xlabel="Width of the features", ylabel=table.title, xscale="log")
        axes.set_xticks(_WIDTHS, [str(size) for size in _WIDTHS])
        axes.minorticks_off()
    return figure
