"""How far an answer can be trusted, judged by how the model fared on held-out samples.

Every logit here is calibrated and free of any prior, and classes weigh the same.
"""

import math
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from safetensors.numpy import load_file, save_file

from rotaframe.data.class_sizes import balanced_weights
from rotaframe.decide.counting import Bias
from rotaframe.decide.logits import NEVER, log_sum_exp

SURE = 0.95
UNKNOWN_ABOVE = 0.95
"""The novelty from which a sample is unknown."""

_SHARE_OF_TYPICAL = 0.5
_IMAGINED_SAMPLES = 2
_ROUNDING = 1e-3


@dataclass(frozen=True)
class Trust:
    """What became of each of N held-out samples. Any threshold can be worked out from that."""

    labels: np.ndarray
    correct: np.ndarray
    odds: np.ndarray
    """The log-odds of the likeliest class. They keep their order where probabilities reach 1."""
    truth: np.ndarray
    """The log-probability of the labelled class."""
    strangeness: np.ndarray
    typical: np.ndarray
    """(C,) the mean logit that a class gets from its own samples, drawn towards that of all."""
    bias: Bias

    @classmethod
    def fit(cls, logits: np.ndarray, labels: np.ndarray) -> Self:
        """From (N, C) held-out logits. With none, every answer is one to check."""
        own, classes = logits[np.arange(len(labels)), labels], logits.shape[1]
        # A sample whose class its fold had never met says nothing about that class's logit.
        met = own > NEVER / 2
        overall = balanced_weights(labels[met]) @ own[met] if met.any() else 0.0
        sums = np.bincount(labels[met], own[met], classes) + _IMAGINED_SAMPLES * overall
        sizes = np.bincount(labels[met], minlength=classes) + _IMAGINED_SAMPLES
        typical = (sums / sizes).astype(np.float32)
        correct, truth = logits.argmax(1) == labels, own - log_sum_exp(logits)
        strangeness, bias = _strangeness(logits, typical), Bias.fit(logits[met], labels[met])
        return cls(labels, correct, _odds(logits), truth, strangeness, typical, bias)

    def save(self, file: Path) -> None:
        arrays = {field.name: getattr(self, field.name) for field in fields(self)}
        save_file(vars(arrays.pop("bias")) | arrays, file)

    @classmethod
    def open(cls, file: Path) -> Self:
        arrays = load_file(file)
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise ValueError(f"{file.name} holds numbers that are not finite")
        return cls(bias=Bias(arrays.pop("shift"), arrays.pop("variance")), **arrays)

    def statuses(
        self, logits: np.ndarray, sure_from: float, answers: np.ndarray | None = None
    ) -> np.ndarray:
        """(B,) "sure", "check" or "unknown", given what `sure_from` returned.

        The promise is about the likeliest class, so it does not cover `answers` that a prior chose.
        """
        likeliest = logits.argmax(1)
        is_sure = (_odds(logits) >= sure_from) & self.is_measured[likeliest]
        is_sure &= answers is None or answers == likeliest
        known = np.where(is_sure, "sure", "check")
        return np.where(self.novelty(logits) > UNKNOWN_ABOVE, "unknown", known)

    def novelty(self, logits: np.ndarray) -> np.ndarray:
        """(B,) the share of held-out samples that looked more familiar than each of these.

        It is the lesser of that share by class and by sample, so that known samples pass any value
        v with a chance of about 1 − v, whether their classes are balanced or as in training.
        """
        return self._rank(_strangeness(logits, self.typical))

    def sure_from(self, level: float) -> float:
        """The least odds from which this share of held-out answers was right; infinite if none.

        One mistake is imagined, so that a few lucky samples cannot carry a promise.
        """
        odds, right = self._right_from
        return float(odds[right >= level].min(initial=math.inf))

    def candidates_from(self, coverage: float, is_rare: np.ndarray) -> np.ndarray:
        """(C,) the log-probability from which each class is a candidate; −∞ if it always must be.

        The classes that `is_rare` marks have a threshold of their own, or the others would make up
        for them. Each is group-weighted conformal prediction (Bhattacharyya and Barber, 2024),
        which loses no more than the largest weight of one sample. So that much more is asked for.
        """
        order = np.argsort(-self.truth, kind="stable")
        groups = [order[is_rare[self.labels[order]] == rare] for rare in (False, True)]
        level = coverage + sum(self._weights[rows].max(initial=0) for rows in groups)

        def threshold(rows: np.ndarray) -> float:
            weights = self._weights[rows]
            enough = np.cumsum(weights) >= level * weights.sum() - 1e-12
            return self.truth[rows][enough].max(initial=-math.inf)

        common, rare = (threshold(rows if len(rows) else order) for rows in groups)
        return np.where(is_rare, rare, common)

    @cached_property
    def is_measured(self) -> np.ndarray:
        """(C,) whether a class had held-out samples. Nothing is promised of the others."""
        return np.bincount(self.labels, minlength=len(self.typical)) > 0

    @property
    def finds_unknowns(self) -> bool:
        return bool(self._rank(np.array([math.inf]))[0] > UNKNOWN_ABOVE)

    @cached_property
    def _weights(self) -> np.ndarray:
        return balanced_weights(self.labels)

    @cached_property
    def _one_sample(self) -> float:
        """The mean weight of a sample whose class is drawn at random."""
        return float(self._weights @ self._weights)

    @cached_property
    def _right_from(self) -> tuple[np.ndarray, np.ndarray]:
        known = np.flatnonzero(self._rank(self.strangeness) <= UNKNOWN_ABOVE)
        order = known[np.argsort(-self.odds[known])]
        odds, weights = self.odds[order], self._weights[order]
        right = np.cumsum(weights * self.correct[order]) / (np.cumsum(weights) + self._one_sample)
        ends_a_tie = np.diff(odds, append=-np.inf) < 0
        return odds[ends_a_tie], right[ends_a_tie]

    @cached_property
    def _ranks(self) -> tuple[np.ndarray, np.ndarray]:
        order, count = np.argsort(self.strangeness), len(self.labels)
        by_class = np.cumsum(self._weights[order]) / (1 + self._one_sample)
        ranks = np.minimum(by_class, np.arange(1, count + 1) / (count + 1))
        return self.strangeness[order], np.r_[0, ranks]

    def _rank(self, strangeness: np.ndarray) -> np.ndarray:
        values, ranks = self._ranks
        # Strictly below, or copies of one common row would all be unknown together.
        return ranks[np.searchsorted(values, strangeness - _ROUNDING)]


def candidates(logits: np.ndarray, candidates_from: np.ndarray) -> np.ndarray:
    """(B, C) whether each class is in a sample's set."""
    return (logits - log_sum_exp(logits)[:, None] >= candidates_from) & (logits > NEVER / 2)


def _odds(logits: np.ndarray) -> np.ndarray:
    others = logits.copy()
    others[np.arange(len(logits)), logits.argmax(1)] = 2 * NEVER
    return logits.max(1) - log_sum_exp(others)


def _strangeness(logits: np.ndarray, typical: np.ndarray) -> np.ndarray:
    """How low the top logit is, allowing in part for classes whose logits are always low."""
    return _SHARE_OF_TYPICAL * typical[logits.argmax(1)] - logits.max(1)
