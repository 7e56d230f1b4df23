"""A linear head while torch is still at work on it."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor, nn

from rotaframe.heads.linear import Linear

Affine = tuple[Tensor, Tensor]
"""A (out, in) weight and an (out,) bias."""


class Classifier(Linear):
    """`Linear`, of tensors on the CPU. Its methods return new ones, so runs can share one."""

    def __init__(self, layers: Sequence[Affine]) -> None:
        super().__init__(tuple((_constant(weight), _constant(bias)) for weight, bias in layers))

    def finished(self) -> Linear:
        return Linear(tuple((weight.numpy(), bias.numpy()) for weight, bias in self.layers))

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


def _constant(tensor: Tensor) -> Tensor:
    return tensor.detach().to("cpu", torch.float32).clone(memory_format=torch.contiguous_format)
