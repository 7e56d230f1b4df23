"""Figures 3 and 4, RBL against Fixed over training, and Figure 5, the width of the features."""

from dataclasses import dataclass, replace
from functools import partial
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
from rotaframe.studies.plots import add_legend, draw_lines
from rotaframe.studies.rbl.runs import PAPER, SMALL, Flags, Runs, percentages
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
    plots, details = {}, {}
    lab.progress.expect(len(plan.ratios) * len(_COMPARED) * len(lab.seeds()))
    for ratio in plan.ratios:
        runs = _hundred_classes(lab, plan, ratio)
        histories = details[f"ratio {ratio}"] = {
            row: [
                runs.once([row, "curves"], {"seed": seed}, partial(_history, runs, row, seed))
                for seed in lab.seeds()
            ]
            for row in _COMPARED
        }
        plots[f"ratio-{ratio}"] = _plot_curves(histories)
        for key, title in _CURVES.items():
            table, scale = (loss, 1) if key.endswith("loss") else (accuracy, 100)
            for row, by_seed in histories.items():
                table.ours[row, f"{title}, {ratio}"] = [scale * h[-1][key] for h in by_seed]
    claims = [
        table.beats(statement, ["RBL"], ["Fixed"], [c for c in table.columns if "Test" in c])
        for table, statement in (
            (accuracy, "RBL ends with a higher test accuracy than Fixed."),
            (loss, "RBL ends with a lower test loss than Fixed."),
        )
    ]
    setup = f"{runs.name}: {runs.describe()}. {len(lab.seeds())} seeds. The paper has plots only."
    return Findings(setup, [accuracy, loss], claims, plots, details)


def width(lab: Lab) -> Findings:
    plan, table = lab.plan(PLANS), Table("Test accuracy (%)")
    name, train, test = ten_classes(lab)
    ten = [
        Runs(lab, f"{name}, ratio {ratio}", train, test, plan.flags | {"imbalance": ratio})
        for ratio in plan.ratios
    ]
    hundred = [_hundred_classes(lab, plan, ratio) for ratio in plan.ratios]
    lab.progress.expect((len(ten) + len(hundred)) * len(_WIDTHS) * len(lab.seeds()))
    for runs in (*ten, *hundred):
        for size in _WIDTHS:
            scores = runs.scores(["RBL"], projection=size)["RBL"]
            table.ours[f"d = {size}", runs.name] = percentages(scores)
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
        {"widths": _plot_widths(table)},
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


def _history(runs: Runs, row: str, seed: int, checkpoint: Path) -> list[dict[str, float]]:
    trial = runs.trial(row, {"seed": seed})
    # The test set is watched, as in the paper. Neither method chooses anything by it.
    trial = replace(trial, splits={"train": trial.splits["train"], "val": trial.splits["test"]})
    return tuner(trial, trial.plan[0], _Watched).fit(checkpoint, Clock()).history


def _hundred_classes(lab: Lab, plan: Plan, ratio: int) -> Runs:
    train, test = train_and_test(lab.find(*CIFAR_100))
    train, test = cut(train, each=plan.most_per_class), cut(test, each=plan.tested_per_class)
    return Runs(lab, f"CIFAR-100, ratio {ratio}", train, test, plan.flags | {"imbalance": ratio})


def _plot_curves(histories: dict[str, list[list[dict[str, float]]]]) -> Figure:
    figure, panels = new_figure(len(_CURVES), width=12)
    epochs = [row["epoch"] for row in histories["RBL"][0]]
    for axes, (key, title) in zip(panels, _CURVES.items(), strict=True):
        lines = {name: [[row[key] for row in h] for h in runs] for name, runs in histories.items()}
        draw_lines(axes, epochs, lines)
        axes.set(title=title, xlabel="Epoch")
    add_legend(figure)
    return figure


def _plot_widths(table: Table) -> Figure:
    figure, panels = new_figure(len(table.columns), width=4 * len(table.columns))
    for axes, column in zip(panels, table.columns, strict=True):
        by_width = np.array([table.ours[row, column] for row in table.rows])
        draw_lines(axes, _WIDTHS, {"RBL": by_width.T.tolist()})
        axes.set(title=column, xlabel="Width of the features", ylabel=table.title, xscale="log")
        axes.set_xticks(_WIDTHS, [str(size) for size in _WIDTHS])
        axes.minorticks_off()
    return figure
