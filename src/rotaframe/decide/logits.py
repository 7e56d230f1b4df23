"""What every logit in the library agrees on."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

NEVER = -3e4
"""A class that is ruled out: low enough to lose every softmax, and finite in half precision."""

_LOGITS_AT_ONCE = 2**23
_CLASSES_KEPT = 20
_LEAST_LIKELIHOOD = 1e-30


def rows_at_once(classes: int) -> int:
    """Samples × classes can be far larger than the samples are, so logits are made in batches."""
    return max(1, _LOGITS_AT_ONCE // classes)


# SciPy has these two, but would take a bundle past its size.
def softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - logits.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)


def log_sum_exp(logits: np.ndarray) -> np.ndarray:
    top = logits.max(1)
    return top + np.log(np.exp(logits - top[:, None]).sum(1))


def best_columns(logits: np.ndarray, count: int) -> np.ndarray:
    """The indices of each row's largest values, in order, without sorting the rest."""
    count = min(count, logits.shape[1])
    best = np.argpartition(-logits, count - 1, axis=1)[:, :count]
    return np.take_along_axis(best, np.argsort(-np.take_along_axis(logits, best, 1), axis=1), 1)


def log_odds(logits: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """(N,) of one column in each row. They keep their order where probabilities round to 1."""
    rows, others = np.arange(len(logits)), logits.copy()
    others[rows, columns] = 3 * NEVER
    return logits[rows, columns] - log_sum_exp(others)


class Likeliest(NamedTuple):
    """The few likeliest classes of N samples, in memory that does not grow with the classes."""

    classes: np.ndarray
    """(N, k)"""
    likelihoods: np.ndarray
    """(N, k) their probabilities without a prior."""

    @classmethod
    def of(cls, logits: np.ndarray) -> Self:
        best = best_columns(logits, _CLASSES_KEPT)
        return cls(best.astype(np.int32), softmax(np.take_along_axis(logits, best, 1)))

    @classmethod
    def joined(cls, parts: Iterable[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(self.classes[rows], self.likelihoods[rows])

    def logits(self, shift: np.ndarray) -> np.ndarray:
        """(N, k), with a (C,) shift added."""
        return np.log(self.likelihoods.clip(min=_LEAST_LIKELIHOOD)) + shift[self.classes]

    def answers(self, shift: np.ndarray) -> np.ndarray:
        """(N,) the class with the largest of `logits`."""
        return self.classes[np.arange(len(self.classes)), self.logits(shift).argmax(1)]

    def posteriors(self, prior: np.ndarray) -> np.ndarray:
        joint = self.likelihoods * prior[self.classes]
        return joint / joint.sum(1, keepdims=True)

    def by_class(self, values: np.ndarray, classes: int) -> np.ndarray:
        return np.bincount(self.classes.ravel(), values.ravel(), classes)
