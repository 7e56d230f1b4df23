"""Gradient descent on features that are already in memory."""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from rotaframe.methods.batch import Batch

BATCH_SIZE = 256

# The rate falls only at the end, so that a loss which changes late still has an effect.
_COOLING_SHARE = 0.3
_ADAM: dict[str, Any] = {"beta1": 0.9, "beta2": 0.99, "eps": 1e-8, "fused": True}
_ADAM |= {"amsgrad": False, "maximize": False}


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
    # Two moments and a count of steps. `torch.optim.Adam` would take seconds to import a compiler.
    zeros = torch.zeros_like
    states: list[Any] = [([zeros(p)], [zeros(p)], [], [torch.zeros(())]) for p in trained]
    size = min(BATCH_SIZE, len(labels))
    if chances is not None:
        order = torch.searchsorted(chances.cumsum(0)[:-1], torch.rand(steps * size) * chances.sum())
    else:
        epochs = math.ceil(steps * size / len(labels))
        order = torch.cat([torch.randperm(len(labels)) for _ in range(epochs)])
    with torch.enable_grad():
        for step, rows in enumerate(order[: steps * size].split(size)):
            loss(Batch(features[rows], labels[rows]), step / steps).backward()
            now = rate * min(1, (1 - step / steps) / _COOLING_SHARE)
            for each, state in zip(trained, states, strict=True):
                if each.grad is not None:
                    tensors: Any = [each.data], [each.grad], *state
                    each.grad = None
                    adam(*tensors, lr=now, weight_decay=decay * (each.ndim > 1), **_ADAM)
