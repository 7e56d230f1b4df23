"""What a report says first: how the model's answers would look in use."""

from typing import Any

import numpy as np

from rotaframe.data.class_sizes import MANY_ABOVE, balanced_weights
from rotaframe.evaluation.evidence import Evidence
from rotaframe.evaluation.metrics import wilson_interval

_MISTAKES_SHOWN = 12
_CLASSES_SHOWN = 6
_WELL_KNOWN_FROM = 0.8


def summarise(evidence: Evidence, counts: np.ndarray, *, as_in_training: bool) -> dict[str, Any]:
    """The figures of the first lines, for a model of classes with these training `counts`.

    Samples that are held out of training may be capped per class, which would flatter precision.
    `as_in_training` weighs them so that the classes have their training shares.
    """
    outcomes, names = evidence.outcomes, evidence.samples.classes
    labels, predicted, correct = outcomes.labels, outcomes.predicted, outcomes.correct
    weights = balanced_weights(labels) * counts[labels] if as_in_training else np.ones(len(labels))
    weights = weights / (weights.sum() or 1)
    shares, is_rare = np.bincount(labels, weights, len(counts)), counts < counts.mean()
    commonest = np.lexsort((counts, shares.round(9)))[-1]
    called, hits = (np.bincount(predicted, w, len(counts)) for w in (weights, weights * correct))
    named = np.flatnonzero(is_rare & (called > 0))
    named = named[np.argsort(hits[named] - called[named], kind="stable")]
    sure = weights * evidence.is_sure
    return {
        "accuracy": weights @ correct,
        "with_prior": weights @ evidence.with_prior.correct,
        "commonest": names[commonest],
        "baseline": shares[commonest],
        "commonest_missed": (~correct[labels == commonest]).mean(),
        "mistakes": _commonest_mistakes(evidence, weights),
        "rare_classes": is_rare.sum(),
        "rare_precision": hits[named].sum() / called[named].sum() if len(named) else None,
        "least_precise": {names[c]: hits[c] / called[c] for c in named[:3] if hits[c] < called[c]},
        "sure": {"share": sure.sum(), "right": sure @ correct / sure.sum()} if sure.any() else None,
    }


def least_known(classes: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Of the report's rows, the classes that may well do badly, and that more examples would help.

    A class of two that got both right is among them: that shows little.
    """

    def least_accuracy(row: dict[str, Any]) -> float:
        return wilson_interval(row["hits"], row["tested"])[0] if row["tested"] else 0

    small = [row for row in classes if row["trained"] <= MANY_ABOVE]
    unsure = [row for row in small if least_accuracy(row) < _WELL_KNOWN_FROM]
    unsure.sort(key=lambda row: (least_accuracy(row) - 1) / np.sqrt(row["trained"] + 1))
    return unsure[:_CLASSES_SHOWN]


def _commonest_mistakes(evidence: Evidence, weights: np.ndarray) -> list[dict[str, Any]]:
    outcomes, names, tested = evidence.outcomes, evidence.samples.classes, evidence.samples.counts
    wrong = ~outcomes.correct
    codes = outcomes.labels[wrong] * len(names) + outcomes.predicted[wrong]
    pairs, index, sizes = np.unique(codes, return_inverse=True, return_counts=True)
    labels, predicted = np.divmod(pairs, len(names))
    worst = np.lexsort((tested[labels], -np.bincount(index, weights[wrong]).round(12)))
    return [
        {"label": names[a], "predicted": names[b], "count": count, "of": tested[a]}
        for a, b, count in np.c_[labels, predicted, sizes][worst[:_MISTAKES_SHOWN]]
    ]
