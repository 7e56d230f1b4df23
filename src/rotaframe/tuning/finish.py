"""Choosing, on validation data, among the models that one trained encoder can end as."""

from typing import Any, NamedTuple

import numpy as np

from rotaframe.console import say
from rotaframe.data.class_sizes import balanced_weights
from rotaframe.evaluation.metrics import Z_95, balanced_accuracy
from rotaframe.heads.stack import Stack


class Candidate(NamedTuple):
    classifier: Stack
    """For the encoder's own features."""
    chosen: dict[str, Any]
    """The settings that it stands for."""
    is_expected_to_win: bool = False
    """Whether it usually leads by less than a validation set can show."""


def best_candidate(
    candidates: list[Candidate], features: np.ndarray, labels: np.ndarray
) -> Candidate:
    """The first of those with the highest balanced accuracy.

    One that is expected to win is kept instead, unless it trails by more than its 95% margin.
    """
    best = max(candidates, key=lambda each: balanced_accuracy(each.classifier(features), labels))

    def correct(candidate: Candidate) -> np.ndarray:
        return (candidate.classifier(features).argmax(1) == labels).astype(float)

    def keeps_up(candidate: Candidate) -> bool:
        losses = balanced_weights(labels) * (correct(best) - correct(candidate))
        return bool(losses.sum() <= Z_95 * np.linalg.norm(losses))

    return next((each for each in candidates if each.is_expected_to_win and keeps_up(each)), best)


def mirroring_pays(
    classifier: Stack, plain: np.ndarray, averaged: np.ndarray, labels: np.ndarray
) -> bool:
    """Averaging with mirror images doubles the cost of predicting, so it must validate better."""
    before, after = (balanced_accuracy(classifier(x), labels) for x in (plain, averaged))
    say(f"Averaging with mirror images takes validation from {before:.1%} to {after:.1%}")
    return after > before


def lost_ground(start: float | None, end: float) -> list[str]:
    if start is None or round(end, 3) >= round(start, 3):
        return []
    return [
        f"Tuning made the model worse: validation accuracy fell from {start:.1%} to {end:.1%}. "
        "Try --tune frozen, or a lower --lr."
    ]
