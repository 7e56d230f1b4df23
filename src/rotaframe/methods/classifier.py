"""The one form that every method's trained head folds into."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

Affine = tuple[Tensor, Tensor]
"""A (out, in) weight and an (out,) bias."""


class Classifier(nn.Module):
    """Linear layers, with the features scaled to unit length between one and the next.

    Its methods return new classifiers, so one can be shared between runs.
    """

    def __init__(self, layers: Sequence[Affine]) -> None:
        super().__init__()
        self.weights = nn.ParameterList(_constant(weight) for weight, _ in layers)
        self.biases = nn.ParameterList(_constant(bias) for _, bias in layers)

    @property
    def layers(self) -> list[Affine]:
        return list(zip(self.weights, self.biases, strict=True))

    @property
    def width(self) -> int:
        """Of the features that it takes."""
        return self.weights[0].shape[-1]

    def tensors(self) -> dict[str, Tensor]:
        """All that must be saved of it."""
        return self.state_dict()

    def embed(self, features: Tensor) -> Tensor:
        """What the last layer sees."""
        for weight, bias in self.layers[:-1]:
            features = F.normalize(F.linear(features, weight, bias))
        return features

    def forward(self, features: Tensor) -> Tensor:
        return F.linear(self.embed(features), *self.layers[-1])

    def ignores_the_rest(self, first: Tensor) -> Tensor:
        """(N,) whether its logits follow from these features of the first encoder alone."""
        return torch.zeros(len(first), dtype=torch.bool)

    def with_last(self, weight: Tensor, bias: Tensor) -> Self:
        return type(self)([*self.layers[:-1], (weight, bias)])

    def adjusted(self, *, times: Tensor | float = 1.0, plus: Tensor | float = 0.0) -> Self:
        """A classifier whose logits are `times` · z + `plus`, per class or for all."""
        weight, bias = self.layers[-1]
        times = torch.as_tensor(times)
        return self.with_last(weight * times[..., None], bias * times + plus)

    def after(self, earlier: Sequence[Affine]) -> Self:
        """This classifier applied to the output of `earlier` layers, joined in the same way."""
        if not earlier:
            return self
        weight, bias = self.layers[0]
        inner_weight, inner_bias = (tensor.cpu() for tensor in earlier[-1])
        # A one-dimensional weight stands for a diagonal one.
        product = weight * inner_weight if inner_weight.ndim == 1 else weight @ inner_weight
        joined = product, weight @ inner_bias + bias
        return type(self)([*earlier[:-1], joined, *self.layers[1:]])


def affine_of(linear: nn.Module) -> Affine:
    """A linear layer's weight and bias, on the CPU."""
    weight, bias = linear.weight, linear.bias
    assert isinstance(weight, Tensor)
    bias = bias if isinstance(bias, Tensor) else torch.zeros(len(weight))
    return weight.detach().cpu(), bias.detach().cpu()


def _constant(tensor: Tensor) -> nn.Parameter:
    copy = tensor.detach().to("cpu", torch.float32).clone(memory_format=torch.contiguous_format)
    return nn.Parameter(copy, requires_grad=False)
