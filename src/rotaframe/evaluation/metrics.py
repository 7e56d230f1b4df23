"""Scores for imbalanced classes."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from rotaframe.data.class_sizes import balanced_weights, shot_groups
from rotaframe.decide.logits import best_columns, softmax

Z_95 = 1.96

_RANKS_KEPT = 5
_CALIBRATION_BINS = 15

Scores = dict[str, Any]


@dataclass(frozen=True)
class Outcomes:
    """What a model made of N labelled samples, in memory that does not grow with the classes."""

    labels: np.ndarray
    ranked: np.ndarray
    """(N, up to 5) the likeliest classes, in order."""
    confidence: np.ndarray
    """The probability of the likeliest class."""
    truth: np.ndarray
    """The probability of the labelled class."""
    margin: np.ndarray
    """The last class's logit less the first's. Of two, it ranks where probabilities round to 1."""

    @classmethod
    def of(cls, logit_batches: Iterable[ArrayLike], labels: np.ndarray) -> Self:
        """From batches of (B, C) logits, which together have a row for each of (N,) labels."""
        parts, done = [], 0
        for logits in map(np.asarray, logit_batches):
            probabilities, rows = softmax(logits), np.arange(len(logits))
            top = best_columns(logits, _RANKS_KEPT)
            truth = probabilities[rows, labels[done : (done := done + len(logits))]]
            parts.append((top, probabilities.max(1), truth, logits[:, -1] - logits[:, 0]))
        return cls(labels, *map(np.concatenate, zip(*parts, strict=True)))

    @property
    def predicted(self) -> np.ndarray:
        return self.ranked[:, 0]

    @property
    def correct(self) -> np.ndarray:
        return self.predicted == self.labels


def balanced_accuracy(logits: ArrayLike, labels: np.ndarray) -> float:
    return float(balanced_weights(labels) @ (np.asarray(logits).argmax(1) == labels))


def class_accuracies(correct: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    """Each class's accuracy; NaN for a class with no sample."""
    with np.errstate(invalid="ignore"):
        return np.bincount(labels, correct, classes) / np.bincount(labels, minlength=classes)


def wilson_interval(hits: int, samples: int) -> tuple[float, float]:
    """For a rate, at 95%. It stays wide for a few samples that were all right."""
    centre = hits + Z_95**2 / 2
    margin = Z_95 * np.sqrt(hits * (samples - hits) / samples + Z_95**2 / 4)
    return max(0, centre - margin) / (samples + Z_95**2), (centre + margin) / (samples + Z_95**2)


def calibration_curve(outcomes: Outcomes) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Mean confidence, accuracy and share of each confidence bin, with classes weighted equally."""
    weights = balanced_weights(outcomes.labels)
    bins = np.minimum((outcomes.confidence * _CALIBRATION_BINS).astype(int), _CALIBRATION_BINS - 1)
    shares, confidence, accuracy = (
        np.bincount(bins, weights * values) for values in (1, outcomes.confidence, outcomes.correct)
    )
    used = shares > 0
    return confidence[used] / shares[used], accuracy[used] / shares[used], shares[used]


def precision_recall_curve(outcomes: Outcomes, positive: int) -> tuple[np.ndarray, np.ndarray]:
    """Recall and precision for one of two classes at each threshold, the strictest first."""
    doubt = -outcomes.margin if positive else outcomes.margin
    _, level, called = np.unique(doubt, return_inverse=True, return_counts=True)
    hits = np.bincount(level, outcomes.labels == positive).cumsum()
    return hits / max(hits[-1], 1), hits / called.cumsum()


def score(outcomes: Outcomes, train_counts: np.ndarray) -> Scores:
    """Accuracies as fractions, with 95% intervals for the luck of the sample.

    A group's score is the mean of its classes' accuracies, and None if it has no class. `macro_f1`
    is the mean of 2 · hits / (samples + predictions) over the classes that have samples.
    """
    labels, correct = outcomes.labels, outcomes.correct
    sizes = np.bincount(labels, minlength=len(train_counts))
    hits = np.bincount(labels, correct, len(train_counts))
    figures: dict[str, Any] = {}
    intervals: dict[str, Any] = {}
    figures["accuracy"], intervals["accuracy"] = _mean_rate(hits.sum()[None], sizes.sum()[None])
    for name, members in {"balanced_accuracy": sizes > 0, **shot_groups(train_counts)}.items():
        present = members & (sizes > 0)
        figures[name], intervals[name] = _mean_rate(hits[present], sizes[present])
    confidence, accuracy, shares = calibration_curve(outcomes)
    if len(train_counts) == 2:
        figures["rare_class"] = _rare_class_scores(outcomes, train_counts)
    called = np.bincount(outcomes.predicted, minlength=len(train_counts))
    return figures | {
        "macro_f1": float((2 * hits[sizes > 0] / (sizes + called)[sizes > 0]).mean()),
        "top5": float((outcomes.ranked == labels[:, None]).any(1).mean()),
        "calibration_error": float(shares @ np.abs(confidence - accuracy)),
        "samples": len(labels),
        "classes": int(np.count_nonzero(sizes)),
        "intervals": intervals,
    }


def _rare_class_scores(outcomes: Outcomes, train_counts: np.ndarray) -> Scores:
    """Of the one of two classes that had fewer training samples, or the second if neither had.

    These follow the classes' shares of the scored samples. What would be 0 / 0 is None.
    """
    rare = int(train_counts[1] <= train_counts[0])
    is_rare, is_called = outcomes.labels == rare, outcomes.predicted == rare
    hits, present, called = (int(x.sum()) for x in (is_rare & is_called, is_rare, is_called))
    recall, precision = precision_recall_curve(outcomes, rare)
    return {
        "index": rare,
        "precision": hits / called if called else None,
        "recall": hits / present if present else None,
        "f1": 2 * hits / (present + called) if present + called else None,
        "average_precision": float(np.diff(recall, prepend=0) @ precision) if present else None,
    }


def _mean_rate(hits: np.ndarray, sizes: np.ndarray) -> tuple[float | None, list[float] | None]:
    if not len(sizes):
        return None, None
    mean = float((hits / sizes).mean())
    # Half a hit and half a miss are added, or a class of three, all right, would have no variance.
    smoothed = (hits + 0.5) / (sizes + 1)
    margin = Z_95 * float(np.sqrt((smoothed * (1 - smoothed) / sizes).sum())) / len(sizes)
    return mean, [max(0.0, mean - margin), min(1.0, mean + margin)]
