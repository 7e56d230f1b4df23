"""The report's and the comparison's figures. They use no global matplotlib state."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullFormatter, PercentFormatter, ScalarFormatter

from rotaframe.evaluation.evidence import Evidence
from rotaframe.evaluation.metrics import Outcomes, calibration_curve, class_accuracies
from rotaframe.geometry.collapse import Collapse

BLUE, ORANGE, GREY = "#1f6fb2", "#d9711c", "#8a8f98"


def accuracy_by_size(evidence: Evidence, counts: np.ndarray) -> Figure:
    figure, (axes,) = new_figure(1, width=9)
    for outcomes, label, colour in (
        (evidence.with_prior, "with the training prior left in", ORANGE),
        (evidence.without_prior, "with the prior removed", BLUE),
    ):
        accuracies = class_accuracies(outcomes.correct, outcomes.labels, len(counts))
        shown = np.flatnonzero(~np.isnan(accuracies) & (counts > 0))
        axes.scatter(counts[shown], accuracies[shown], color=colour, **_dots(len(shown)))
        octaves = np.log2(counts[shown]).astype(int)
        bands = [shown[octaves == octave] for octave in np.unique(octaves)]
        middles = [np.exp(np.log(counts[band]).mean()) for band in bands]
        axes.plot(
            middles, [accuracies[band].mean() for band in bands], color=colour, lw=2, label=label
        )
    _class_size_axis(axes, counts)
    axes.set(ylabel="Accuracy", ylim=(-0.03, 1.03))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    return figure


def calibration(outcomes: Outcomes) -> Figure:
    figure, (curve, shares) = new_figure(2)
    confidence, accuracy, share = calibration_curve(outcomes)
    curve.plot([0, 1], [0, 1], color=GREY, ls="--", lw=1)
    curve.scatter(confidence, accuracy, s=3 + 400 * share, color=BLUE)
    curve.set(ylabel="How often it was right", ylim=(-0.03, 1.05))
    shares.bar(confidence, share, width=0.05, color=BLUE)
    shares.set(ylabel="Share of predictions")
    for axes in (curve, shares):
        axes.set(xlabel="Stated probability", xlim=(-0.03, 1.03))
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    return figure


def training_curves(history: Sequence[dict[str, Any]]) -> Figure:
    def draw(axes: Axes, key: str, **style: Any) -> None:
        values = [row[key] for row in history]
        axes.plot(
            range(1, len(values) + 1), values, marker="o" if len(values) < 40 else None, **style
        )
        axes.set(xlabel="Epoch" if "epoch" in history[0] else "Setting tried")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))

    has_loss, has_accuracy = "loss" in history[0], "val_balanced_accuracy" in history[0]
    figure, panels = new_figure(has_loss + has_accuracy)
    if has_loss:
        draw(panels[0], "loss", color=ORANGE, label="training")
        if has_accuracy:
            draw(panels[0], "val_loss", color=BLUE, label="validation, classes weighted equally")
        panels[0].set(ylabel="Loss")
        figure.legend(loc="outside upper left", ncols=2, frameon=False)
    if has_accuracy:
        draw(panels[-1], "val_balanced_accuracy", color=BLUE, ls="-" if has_loss else "")
        panels[-1].set(ylabel="Balanced accuracy, held out")
        panels[-1].yaxis.set_major_formatter(PercentFormatter(1))
    return figure


def frame_fit(collapse: Collapse, counts: np.ndarray) -> Figure:
    figure, (alignment, pairs) = new_figure(2)
    sizes = counts[collapse.classes.numpy()].clip(min=1)
    alignment.scatter(sizes, collapse.alignment, color=BLUE, **_dots(len(sizes)))
    _class_size_axis(alignment, counts)
    alignment.set(
        ylabel="Cosine of class mean and vector", ylim=(min(0, collapse.alignment.min()), 1.05)
    )
    pairs.hist(collapse.pair_cosines.clamp(-1, 1), bins=np.linspace(-1, 1, 61).tolist(), color=BLUE)
    pairs.axvline(-1 / max(len(sizes) - 1, 1), color=ORANGE, label="a perfect simplex")
    pairs.set(
        xlabel="Cosine between two class means",
        ylabel="Pairs of classes",
        xticks=[-1, -0.5, 0, 0.5, 1],
    )
    pairs.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    pairs.legend(frameon=False)
    return figure


def comparison(rows: Sequence[dict[str, Any]], ranked_on: str) -> Figure:
    """Each method's scores with their intervals. Grey marks those that are clearly behind."""
    titles = {
        "balanced_accuracy": "Balanced (ranks)",
        "many": "Many",
        "medium": "Medium",
        "few": "Few",
    }
    titles |= {"calibration_error": "Calibration error", "test_balanced_accuracy": "Balanced, test"}
    keys = [key for key in titles if rows[0].get(key) is not None]
    figure, panels = new_figure(len(keys), width=1.5 + 2 * len(keys), height=1.4 + 0.27 * len(rows))
    for axes, key in zip(panels, keys, strict=True):
        for place, row in enumerate(rows):
            colour = GREY if row["verdict"] == "worse" else BLUE
            axes.errorbar(
                100 * row[key], place, xerr=100 * row[f"{key}_margin"], fmt="o", color=colour
            )
        names = [row["method"] if axes is panels[0] else "" for row in rows]
        axes.set_yticks(range(len(rows)), names)
        axes.set(title=titles[key], xlabel="%", ylim=(len(rows) - 0.5, -0.5))
    figure.suptitle(f"On {ranked_on}, with 95% intervals. Blue: within noise of the best.")
    return figure


def new_figure(panels: int, width: float = 9, height: float = 3.3) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(width, height), layout="constrained")
    every = list(figure.subplots(1, panels, squeeze=False)[0])
    for axes in every:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
        axes.set_axisbelow(True)
    return figure, every


def _dots(count: int) -> dict[str, Any]:
    return {"s": 36 if count < 30 else 12, "alpha": 0.6 if count < 300 else 0.25, "linewidths": 0}


def _class_size_axis(axes: Axes, counts: np.ndarray) -> None:
    low, high = 0.8 * counts[counts > 0].min(), 1.25 * counts.max()
    axes.set_xlim(low, high)  # First: when all counts are equal, a log scale cannot find its own.
    axes.set(xscale="log", xlabel="Training samples in the class")
    ticks = [n * 10**power for power in range(9) for n in (1, 2, 5) if low <= n * 10**power <= high]
    axes.set_xticks(ticks if len(ticks) > 1 else np.unique(counts[counts > 0]))
    axes.xaxis.set_major_formatter(ScalarFormatter())
    axes.xaxis.set_minor_formatter(NullFormatter())
