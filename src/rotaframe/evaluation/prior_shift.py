"""Estimating how common each class is among unlabelled samples."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor

_MOST_ROUNDS = 100
_TOLERANCE = 1e-4


def estimate_prior(logit_batches: Callable[[], Iterable[Tensor]], classes: int) -> Tensor:
    """Expectation-maximisation (Saerens et al., 2002) over calibrated logits without a prior.

    `logit_batches` is called once a round. Each class gets half an imagined sample, so that a small
    batch stays near the uniform prior and no class is ruled out.
    """
    prior = torch.full((classes,), 1 / classes)
    for _ in range(_MOST_ROUNDS):
        expected = torch.full((classes,), 0.5)
        for logits in logit_batches():
            expected += (logits + prior.log()).softmax(1).sum(0)
        previous, prior = prior, expected / expected.sum()
        if (prior - previous).abs().sum() < _TOLERANCE:
            break
    return prior
