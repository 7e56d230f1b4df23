"""Making probabilities mean what they say."""

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from torch import Tensor

from rotaframe.evaluation.metrics import balanced_weights
from rotaframe.nn.prior import NEVER


def fit_sharpness(
    logits: Tensor, labels: np.ndarray, *, balanced: bool, weights: np.ndarray | None = None
) -> float:
    """The multiplier (inverse temperature) of held-out logits with the least cross-entropy.

    `balanced` weighs all classes equally, which is right for logits that are free of the prior. As
    in Platt scaling, the targets are softened by one imagined mistake, so that a perfect score on a
    few samples does not turn into certainty. `weights` are the samples', with a mean of one in
    each class.
    """
    if not len(logits):
        return 1.0
    possible = logits.amax(0) > NEVER / 2
    rows = possible[labels].numpy()
    own = logits[rows, labels[rows]]
    gaps = logits[rows][:, possible] - own[:, None]
    spread = float(gaps.std()) if gaps.numel() > 1 else 0.0
    if not spread > 0:
        return 1.0
    shares = balanced_weights(labels[rows]) if balanced else np.full(len(own), 1 / len(own))
    scaled = torch.from_numpy(shares if weights is None else shares * weights[rows])
    mistakes = gaps.mean(1) / (len(own) + 1)

    def loss(log_sharpness: float) -> float:
        sharpness = float(np.exp(log_sharpness)) / spread
        return float(scaled @ ((sharpness * gaps).logsumexp(1) - sharpness * mistakes).double())

    best = minimize_scalar(loss, bounds=(-4, 6), method="bounded", options={"xatol": 1e-3})
    return float(np.exp(best.x)) / spread
