"""The weights under which several sets of held-out logits add up to the best one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from rotaframe.data.class_sizes import balanced_weights

# A gain in cross-entropy under these, in nats and as a share, is not worth a backbone's time.
_LEAST_GAIN, _LEAST_SHARE_GAINED = 0.002, 0.01


class Weighed(NamedTuple):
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

    def beats(self, other: "Weighed", standard_errors: float) -> bool:
        """Whether its loss on the same samples is lower, by more than chance and a trifle."""
        gain = other.loss - self.loss
        error = np.linalg.norm(self.shares * (other.losses - self.losses - gain))
        return bool(
            gain > max(standard_errors * error, _LEAST_GAIN, _LEAST_SHARE_GAINED * other.loss)
        )


def weigh(
    terms: Sequence[np.ndarray],
    labels: np.ndarray,
    *,
    balanced: bool = True,
    offset: np.ndarray | float = 0.0,
) -> Weighed:
    """Minimise the cross-entropy of `offset` + Σ w_k `terms`[k] over w ≥ 0. Terms are (N, C).

    As in `fit_sharpness`, one imagined mistake keeps the weights finite, and `balanced` weighs all
    classes equally.
    """
    stacked = np.stack(terms).astype(np.float64)
    units = stacked.std((1, 2))
    units[units == 0] = 1
    stacked /= units[:, None, None]
    rows, doubt = np.arange(len(labels)), 1 / (len(labels) + 1)
    shares = balanced_weights(labels) if balanced else np.full(len(labels), 1 / len(labels))
    targets = np.full(stacked.shape[1:], doubt / stacked.shape[2])
    targets[rows, labels] += 1 - doubt

    def log_chances(weights: np.ndarray) -> np.ndarray:
        return log_softmax(offset + np.tensordot(weights, stacked, 1), axis=1)

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logs = log_chances(weights)
        residuals = shares[:, None] * (np.exp(logs) - targets)
        return -shares @ (targets * logs).sum(1), np.tensordot(stacked, residuals, 2)

    start, bounds = np.full(len(terms), 1 / len(terms)), [(0, None)] * len(terms)
    weights = minimize(loss, start, jac=True, bounds=bounds, tol=1e-6).x
    logs = log_chances(weights)
    return Weighed(weights / units, -logs[rows, labels], logs.argmax(1) == labels, shares)
