"""The report's charts, as marks that its template draws in SVG."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rotaframe.evaluation.evidence import Evidence
from rotaframe.evaluation.metrics import (
    Outcomes,
    calibration_curve,
    class_accuracies,
    precision_recall_curve,
)

if TYPE_CHECKING:
    from rotaframe.geometry.collapse import Collapse

_MOST_POINTS_OF_A_CURVE = 400


@dataclass(frozen=True)
class Axis:
    title: str
    low: float = 0
    high: float = 1
    scale: Literal["percent", "linear", "log"] = "percent"

    def place(self, values: ArrayLike) -> list[float]:
        """How far along the axis each value lies, from 0 to 1."""
        every = np.r_[self.low, self.high, values]
        low, high, *rest = np.log(every.clip(0.5)) if self.scale == "log" else every
        return np.round((np.array(rest) - low) / ((high - low) or 1), 4).tolist()

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """The places and names of round values."""
        values = np.outer(10.0 ** np.arange(-6, 9), (1, 2, 5)).ravel()
        if self.scale != "log":
            step = values[np.searchsorted(values, (self.high - self.low) / 6)]
            values = step * np.arange(np.floor(self.low / step), self.high / step + 1)
        values = values[(self.low <= values) & (values <= self.high)]
        names = [f"{value:.0%}" if self.scale == "percent" else f"{value:,g}" for value in values]
        return list(zip(self.place(values), names, strict=True))


class Series(NamedTuple):
    x: ArrayLike
    y: ArrayLike
    style: str
    """The template's classes: dots, line or dashed, and blue, orange or grey."""
    title: str = ""
    radius: ArrayLike = 3.5


class Chart(NamedTuple):
    x: Axis
    y: Axis
    series: Sequence[Series]

    def points(self, series: Series) -> list[tuple[float, float, float]]:
        """The places on both axes, and the radius, of each point that has a value."""
        places = np.broadcast_arrays(self.x.place(series.x), self.y.place(series.y), series.radius)
        return [point for point in zip(*places, strict=True) if np.isfinite(point).all()]


def accuracy_by_size(evidence: Evidence, counts: np.ndarray) -> Chart:
    series = []
    for outcomes, title, colour in (
        (evidence.with_prior, "with the training prior left in", "orange"),
        (evidence.without_prior, "with the prior removed", "blue"),
    ):
        accuracies = class_accuracies(outcomes.correct, outcomes.labels, len(counts))
        is_shown = ~np.isnan(accuracies) & (counts > 0)
        sizes, accuracies = counts[is_shown], accuracies[is_shown]
        bands = np.unique(np.log2(sizes).astype(int), return_inverse=True)[1]
        x, y = (np.bincount(bands, v) / np.bincount(bands) for v in (np.log(sizes), accuracies))
        series.append(Series(sizes, accuracies, f"dots {colour}"))
        series.append(Series(np.exp(x), y, f"line {colour}", title))
    return Chart(_class_size_axis(counts), Axis("Accuracy"), series)


def precision_against_recall(outcomes: Outcomes, scores: dict[str, Any]) -> Chart:
    """Of the rarer of two classes, given its `scores`."""
    recall, precision = precision_recall_curve(outcomes, scores["index"])
    # The best threshold for a recall is the one at which it is first reached.
    best = np.flatnonzero(np.diff(recall, prepend=0))
    best = best[:: -(1 + len(best) // _MOST_POINTS_OF_A_CURVE)]
    share = np.mean(outcomes.labels == scores["index"])
    own = [[scores[key] or 0] for key in ("recall", "precision")]
    series = [
        Series([0, 1], [share, share], "dashed grey", "guessing"),
        Series(recall[best], precision[best], "line blue", "every threshold"),
        Series(own[0], own[1], "dots orange", "the default labels", radius=7),
    ]
    return Chart(Axis("Recall"), Axis("Precision"), series)


def calibration(outcomes: Outcomes) -> Chart:
    confidence, accuracy, share = calibration_curve(outcomes)
    dots = Series(confidence, accuracy, "dots blue", radius=np.sqrt(4 + 250 * share).round(1))
    diagonal = Series([0, 1], [0, 1], "dashed grey")
    return Chart(Axis("Stated probability"), Axis("How often it was right"), [diagonal, dots])


def training_curves(history: Sequence[dict[str, Any]]) -> list[Chart]:
    """From a row for each epoch."""
    epochs = np.arange(1, len(history) + 1)

    def curve(key: str, colour: str, title: str = "") -> Series:
        values = np.array([row.get(key) for row in history], float)
        return Series(epochs, values, f"{'line' if len(epochs) > 1 else 'dots'} {colour}", title)

    x = Axis("Epoch", 0, max(5, len(epochs)), "linear")
    losses, accuracy = [curve("loss", "orange", "training")], []
    if "val_balanced_accuracy" in history[0]:
        losses.append(curve("val_loss", "blue", "validation, classes weighted equally"))
        held_out = curve("val_balanced_accuracy", "blue")
        accuracy = [Chart(x, Axis("Balanced accuracy, held out"), [held_out])]
    every = np.ravel([each.y for each in losses])
    every = np.r_[0, every[np.isfinite(every)]]
    return [Chart(x, Axis("Loss", every.min(), every.max(), "linear"), losses), *accuracy]


def alignment(collapse: "Collapse", counts: np.ndarray) -> Chart:
    cosines, sizes = np.asarray(collapse.alignment), counts[np.asarray(collapse.classes)].clip(1)
    y = Axis("Cosine of class mean and vector", min(0, cosines.min()), 1, "linear")
    return Chart(_class_size_axis(sizes), y, [Series(sizes, cosines, "dots blue")])


def _class_size_axis(counts: np.ndarray) -> Axis:
    low, high = counts[counts > 0].min() / 1.6, 1.6 * counts.max()
    return Axis("Training samples in the class", low, high, "log")
