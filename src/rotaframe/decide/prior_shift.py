"""Estimating how common each class is among unlabelled samples."""

from collections.abc import Callable, Iterable

import numpy as np

from rotaframe.decide.logits import softmax

_MOST_ROUNDS = 100
_TOLERANCE = 1e-4


def estimate_prior(logit_batches: Callable[[], Iterable[np.ndarray]], classes: int) -> np.ndarray:
    """Expectation-maximisation (Saerens et al., 2002) over calibrated logits without a prior.

    `logit_batches` is called once a round. Each class gets half an imagined sample, so that a small
    batch stays near the uniform prior and no class is ruled out.
    """
    prior = np.full(classes, 1 / classes, np.float32)
    for _ in range(_MOST_ROUNDS):
        expected = np.full_like(prior, 0.5)
        for logits in logit_batches():
            expected += softmax(logits + np.log(prior)).sum(0)
        previous, prior = prior, expected / expected.sum()
        if np.abs(prior - previous).sum() < _TOLERANCE:
            break
    return prior
