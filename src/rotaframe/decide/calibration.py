"""Making probabilities mean what they say."""

import math

import numpy as np
from scipy.optimize import minimize_scalar

from rotaframe.data.class_sizes import balanced_weights
from rotaframe.decide.logits import NEVER


def fit_inverse_temperature(
    logits: np.ndarray, labels: np.ndarray, *, balanced: bool, weights: np.ndarray | None = None
) -> float:
    """The inverse temperature of held-out logits with the least cross-entropy.

    `balanced` weighs all classes equally, which is right for logits that are free of the prior. As
    in Platt scaling, the targets are softened by a pseudo-count of one mistake, so that a perfect
    score on a few samples does not turn into certainty. `weights` are the samples', with a mean of
    one in each class.
    """
    if not len(logits):
        return 1.0
    possible = logits.max(0) > NEVER / 2
    rows = possible[labels]
    gaps = logits[rows][:, possible].astype(np.float64) - logits[rows, labels[rows]][:, None]
    spread = float(gaps.std(ddof=1)) if gaps.size > 1 else 0.0
    if not spread > 0:
        return 1.0
    shares = balanced_weights(labels[rows]) if balanced else np.full(len(gaps), 1 / len(gaps))
    shares = shares if weights is None else shares * weights[rows]
    mistakes, widest = gaps.mean(1) / (len(gaps) + 1), gaps.max(1)
    gaps -= widest[:, None]

    def loss(log_scale: float) -> float:
        scale = math.exp(log_scale) / spread
        log_sums = np.log(np.exp(scale * gaps).sum(1))
        return float(shares @ (log_sums + scale * (widest - mistakes)))

    best = minimize_scalar(loss, bounds=(-4, 6), method="bounded", options={"xatol": 1e-3})
    return math.exp(best.x) / spread
