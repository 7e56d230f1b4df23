"""Extra columns with which a linear head can draw curved boundaries through a narrow table."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from sklearn.metrics.pairwise import rbf_kernel

from rotaframe.methods.standardising import Standardised

_LANDMARKS = 300
# Past this the columns take over 300 MB.
_MOST_ROWS = 250_000
# Embeddings, which are wider, gain too little to pay for the time.
_MOST_COLUMNS = 200
# With less, one rare flag puts a row far from every landmark, whatever its other columns hold.
_VARIANCE_OF_FAIR_COIN = 0.25
_LEAST_EIGENVALUE = 1e-3
_ROWS_AT_ONCE = 8192


@dataclass(frozen=True, eq=False)
class KernelColumns:
    """Nyström's features x ↦ K(z, L) K(L, L)^−½, for m landmarks L among the training rows.

    z is x's k distinct columns, in units of their spread, and K(a, b) = exp(−‖a − b‖² / 2k).
    """

    weight: np.ndarray
    """(k, d), such that z = `weight` x + `bias`."""
    bias: np.ndarray
    landmarks: np.ndarray
    """(m, k)"""
    mixing: np.ndarray
    """(m, m)"""

    @classmethod
    def fit(cls, features: np.ndarray, seed: int, weights: np.ndarray | None = None) -> Self | None:
        """None unless the (N, d) features have 301 to 250,000 rows, and 1 to 200 distinct columns.

        It sees no labels, so it may be fitted before the rows are dealt into folds.
        """
        if not _LANDMARKS < len(features) <= _MOST_ROWS:
            return None
        one_class = torch.zeros(len(features), dtype=torch.long)
        data = Standardised(
            torch.from_numpy(features),
            one_class,
            1,
            weights=None if weights is None else torch.tensor(weights),
            rare_variance=_VARIANCE_OF_FAIR_COIN,
        )
        if not 0 < data.width <= _MOST_COLUMNS:
            return None
        weight = data.for_raw_columns(torch.eye(data.width)).double().numpy()
        bias = -weight @ data.centre.numpy()
        chances = None if weights is None else weights / weights.sum()
        rows = np.random.default_rng(seed).choice(len(features), _LANDMARKS, False, chances)
        landmarks = features[rows] @ weight.T + bias
        values, vectors = np.linalg.eigh(_kernel(landmarks, landmarks))
        mixing = vectors / np.sqrt(values.clip(min=_LEAST_EIGENVALUE)) @ vectors.T
        return cls(weight, bias, landmarks, mixing)

    def standardised(self, features: np.ndarray) -> np.ndarray:
        """The (N, k) z of (N, d) features."""
        return features @ self.weight.T + self.bias

    def appended_to(self, features: np.ndarray) -> np.ndarray:
        """(N, d) features with the m columns after their own, in the same dtype."""
        width = features.shape[1]
        joined = np.pad(features, [(0, 0), (0, len(self.mixing))])
        for rows in np.array_split(joined, 1 + len(joined) // _ROWS_AT_ONCE):
            standard = self.standardised(rows[:, :width])
            rows[:, width:] = _kernel(standard, self.landmarks) @ self.mixing
        return joined


def _kernel(rows: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    return rbf_kernel(rows, landmarks, gamma=0.5 / landmarks.shape[1])
