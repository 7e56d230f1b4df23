"""Features with which a linear head can draw curved boundaries."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from rotaframe.compute.arrays import Array, ArrayRecord, namespace

# scikit-learn's Nystroem goes down to 10⁻¹², which in single precision only magnifies rounding.
_LEAST_EIGENVALUE = 1e-3
_LEAST_ROWS_A_LANDMARK, _USUAL_ROWS_A_LANDMARK = 3, 5
_MOST_ROWS_TO_FIT = 4096


@dataclass(frozen=True, eq=False)
class Nystroem(ArrayRecord):
    """x ↦ K(x, L) K(L, L)^−½, for m landmarks L, and K(a, b) = exp(−γ ‖a − b‖²).

    A landmark is the mean of at least three training samples, which belong to no other landmark.
    So a saved model holds no sample. γ is half the reciprocal of the samples' total variance.
    """

    columns: Array
    """(k,) where x lies among the features."""
    landmarks: Array
    """(m, k)"""
    gamma: float
    mixing: Array
    """(m, m)"""

    @classmethod
    def fit(cls, features: np.ndarray, columns: range, most: int, seed: int) -> Self | None:
        """With up to `most` landmarks. None if the rows are too few, or do not vary."""
        rows = np.random.default_rng(seed).permutation(len(features))[:_MOST_ROWS_TO_FIT]
        points = features[np.ix_(rows, np.array(columns))].astype(np.float64)
        starts = points[: min(most, len(points) // _USUAL_ROWS_A_LANDMARK)]
        if not (len(starts) and (variance := points.var(0).sum()) > 0):
            return None
        nearest = _squared_distances(points, starts).argmin(1)
        clusters = np.flatnonzero(np.bincount(nearest) >= _LEAST_ROWS_A_LANDMARK)
        landmarks = np.stack([points[nearest == cluster].mean(0) for cluster in clusters])
        gamma = float(0.5 / variance)
        values, vectors = np.linalg.eigh(np.exp(-gamma * _squared_distances(landmarks, landmarks)))
        mixing = vectors / np.sqrt(values.clip(min=_LEAST_EIGENVALUE)) @ vectors.T
        return cls(np.array(columns), landmarks.astype("f4"), gamma, mixing.astype("f4"))

    def __call__(self, features: Array) -> Array:
        """(B, m), given all the (B, d) features."""
        squares = _squared_distances(features[:, self.columns], self.landmarks)
        return namespace(features).exp(-self.gamma * squares) @ self.mixing


def _squared_distances(rows: Array, others: Array) -> Array:
    # They come from products, which are exact only near the origin.
    centre = others.mean(0)
    rows, others = rows - centre, others - centre
    return (rows * rows).sum(1)[:, None] + (others * others).sum(1) - 2 * rows @ others.T
