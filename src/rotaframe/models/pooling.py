"""From a text's tokens to one vector, in the ways that sentence-transformers models declare."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def _mean(tokens: Tensor, weights: Tensor) -> Tensor:
    return (tokens * weights).sum(1) / weights.sum(1)


POOLS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "cls": lambda tokens, mask: tokens[:, 0],
    "max": lambda tokens, mask: tokens.masked_fill(mask == 0, -torch.inf).amax(1),
    "mean": _mean,
    "mean_sqrt_len_tokens": lambda tokens, mask: (tokens * mask).sum(1) / mask.sum(1).sqrt(),
    "weightedmean": lambda tokens, mask: _mean(tokens, mask * mask.cumsum(1)),
    "lasttoken": lambda tokens, mask: _mean(tokens, mask * (mask.cumsum(1) == mask.sum(1, True))),
}
"""Each maps (B, L, d) tokens and a (B, L, 1) mask, which is 0 on the padding, to (B, d)."""

ACTIVATIONS = {each.__name__: each for each in (nn.Identity, nn.Tanh, nn.ReLU, nn.GELU, nn.Sigmoid)}


@dataclass(frozen=True)
class Dense:
    inputs: int
    outputs: int
    bias: bool
    activation: str


@dataclass(frozen=True)
class Pooling:
    pools: tuple[str, ...] = ("mean",)
    """Their results lie side by side."""
    steps: tuple[Dense | None, ...] = ()
    """What follows, in order. None scales the vector to unit length."""


class Pooler(nn.Module):
    def __init__(self, pooling: Pooling) -> None:
        super().__init__()
        self.pooling, self.steps = pooling, nn.Sequential(*map(_step, pooling.steps))

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        """(B, width) of (B, L, d) tokens, with a (B, L) mask that is False on the padding."""
        # In bf16, counts past 256 would be rounded.
        tokens, weights = tokens.float(), mask[..., None].float()
        pooled = [POOLS[name](tokens, weights) for name in self.pooling.pools]
        return self.steps(torch.cat(pooled, dim=1))


class _Normalise(nn.Module):
    def forward(self, vectors: Tensor) -> Tensor:
        return F.normalize(vectors)


def _step(dense: Dense | None) -> nn.Module:
    if dense is None:
        return _Normalise()
    linear = nn.Linear(dense.inputs, dense.outputs, dense.bias)
    return nn.Sequential(linear, ACTIVATIONS[dense.activation]())
