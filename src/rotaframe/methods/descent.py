"""Gradient descent on features that are already in memory."""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from rotaframe.methods.batch import Batch

BATCH_SIZE = 256

# The rate falls only at the end, so that a loss which changes late still has an effect.
_COOLING_SHARE = 0.3


class Rows(NamedTuple):
    features: Tensor
    labels: Tensor
    chances: Tensor | None = None
    """(N,) how likely each row is to be drawn. Without them, batches come in shuffled epochs."""


def descend(
    loss: Callable[[Batch, float], Tensor],
    parameters: Iterable[nn.Parameter],
    data: Rows,
    *,
    steps: int,
    rate: float,
    decay: float = 0.0,
) -> None:
    """Minimise `loss(batch, progress)` + `decay`/2 · ‖matrices‖² by Adam, on torch's generator."""
    features, labels, chances = data
    trained = [parameter for parameter in parameters if parameter.requires_grad]
    groups: list[dict[str, Any]] = [
        {"params": [p for p in trained if p.ndim > 1], "weight_decay": decay},
        {"params": [p for p in trained if p.ndim <= 1]},
    ]
    optimizer = torch.optim.Adam(groups, lr=rate, betas=(0.9, 0.99), fused=True)
    size = min(BATCH_SIZE, len(labels))
    if chances is not None:
        order = torch.searchsorted(chances.cumsum(0)[:-1], torch.rand(steps * size) * chances.sum())
    else:
        epochs = math.ceil(steps * size / len(labels))
        order = torch.cat([torch.randperm(len(labels)) for _ in range(epochs)])
    with torch.enable_grad():
        for step, rows in enumerate(order[: steps * size].split(size)):
            for group in optimizer.param_groups:
                group["lr"] = rate * min(1, (1 - step / steps) / _COOLING_SHARE)
            optimizer.zero_grad()
            loss(Batch(features[rows], labels[rows]), step / steps).backward()
            optimizer.step()
