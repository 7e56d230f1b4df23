"""The weights under which several sets of out-of-fold logits add up to the best one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

# In samples: the evidence that it takes to move a weight one unit from the others.
_PULL = 10.0


class Weighted(NamedTuple):
    weights: np.ndarray
    """(K,), none negative."""
    losses: np.ndarray
    """(N,) each sample's cross-entropy."""
    correct: np.ndarray
    """(N,)"""
    shares: np.ndarray
    """(N,) how much each sample counts. They sum to one."""

    @property
    def loss(self) -> float:
        return float(self.shares @ self.losses)

    @property
    def accuracy(self) -> float:
        return float(self.shares @ self.correct)

    def beats(self, other: "Weighted", standard_errors: float) -> bool:
        """Whether its loss on the same samples is lower, by more than chance and a trifle.

        For each standard error that is asked for, a trifle is 0.002 nats or 1% of the loss.
        """
        gain = other.loss - self.loss
        error = np.linalg.norm(self.shares * (other.losses - self.losses - gain))
        return bool(gain > standard_errors * max(float(error), 0.002, 0.01 * other.loss))


def fit_weights(
    terms: Sequence[np.ndarray],
    labels: np.ndarray,
    shares: np.ndarray,
    *,
    offset: np.ndarray | float = 0.0,
    pulled: Sequence[int] = (),
) -> Weighted:
    """Minimise the cross-entropy of `offset` + Σ w_k `terms`[k] over w ≥ 0. Terms are (N, C).

    (N,) `shares` weigh the samples, and sum to one. As in Platt scaling, one pseudo-count of a
    mistake keeps the weights finite. The weights at the indices `pulled` are drawn towards their
    mean, in units of their terms' spread, the more so the fewer samples count.
    """
    stacked = np.stack(terms).astype(np.float64)
    units = stacked.std((1, 2))
    units[units == 0] = 1
    stacked /= units[:, None, None]
    rows, doubt = np.arange(len(labels)), 1 / (len(labels) + 1)
    targets = np.full(stacked.shape[1:], doubt / stacked.shape[2])
    targets[rows, labels] += 1 - doubt
    is_pulled = np.isin(range(len(terms)), pulled)
    pull = _PULL * shares @ shares * is_pulled

    def log_probabilities(weights: np.ndarray) -> np.ndarray:
        return log_softmax(offset + np.tensordot(weights, stacked, 1), axis=1)

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logs, gaps = log_probabilities(weights), weights - weights @ is_pulled / max(1, len(pulled))
        residuals = shares[:, None] * (np.exp(logs) - targets)
        value = -shares @ (targets * logs).sum(1) + pull @ gaps**2 / 2
        return value, np.tensordot(stacked, residuals, 2) + pull * gaps

    start, bounds = np.full(len(terms), 1 / len(terms)), [(0, None)] * len(terms)
    weights = minimize(loss, start, jac=True, bounds=bounds, tol=1e-6).x
    logs = log_probabilities(weights)
    return Weighted(weights / units, -logs[rows, labels], logs.argmax(1) == labels, shares)
