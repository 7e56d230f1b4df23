"""Linear layers in 8-bit integers, for faster inference on an x86 processor."""

import copy
from functools import cache
from typing import TypeVar

import torch
from torch import Tensor, nn

Model = TypeVar("Model", bound=nn.Module)

_NARROWEST = 128
_INPUT_ZERO, _INPUT_REACH = 128, 127
# AVX2 adds pairs of products in 16 bits, which weights of the full 8 would overflow.
_WEIGHT_REACH = 63


class Int8Linear(nn.Module):
    """Each neuron and each input row has its own scale, so a row does not depend on its batch.

    torch's dynamic quantisation has one scale a batch, which a transformer's few very large tokens
    then set for all the others.
    """

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        # Some models read these in place of calling the layer.
        self.weight, self.bias = linear.weight, linear.bias
        self._scales = _reach(linear.weight.detach())[:, 0] / _WEIGHT_REACH
        self._zeros = torch.zeros(len(self._scales), dtype=torch.long)
        integers = (linear.weight.detach() / self._scales[:, None]).round().to(torch.int8)
        self._packed = torch.ops.onednn.qlinear_prepack(integers.contiguous(), None)

    def forward(self, inputs: Tensor) -> Tensor:
        rows = inputs.reshape(-1, inputs.shape[-1])
        scales = _reach(rows) / _INPUT_REACH
        # Going through int32 is several times as fast as converting floats to bytes directly.
        integers = (rows * scales.reciprocal()).add_(_INPUT_ZERO + 0.5).int().to(torch.uint8)
        weights = (self._packed, self._scales, self._zeros, None)
        outputs = torch.ops.onednn.qlinear_pointwise(
            integers.contiguous(), 1.0, _INPUT_ZERO, *weights, 1.0, 0, torch.float32, "none", [], ""
        ).mul_(scales)
        if self.bias is not None:
            outputs += self.bias
        return outputs.reshape(*inputs.shape[:-1], -1)


def in_int8(model: Model) -> Model:
    """A copy with its wide linear layers in int8. It shares `model`'s other parameters."""
    quick = copy.deepcopy(model, {id(parameter): parameter for parameter in model.parameters()})
    for module in list(quick.modules()):
        for name, child in module.named_children():
            if isinstance(child, nn.Linear) and _is_wide(child):
                setattr(module, name, Int8Linear(child))
    return quick


def share_in_int8(model: nn.Module) -> float:
    """The share of the parameters that `in_int8` would convert."""
    wide = (m.weight.numel() for m in model.modules() if isinstance(m, nn.Linear) and _is_wide(m))
    return sum(wide) / sum(parameter.numel() for parameter in model.parameters())


@cache
@torch.no_grad()
def is_available() -> bool:
    """The operators are not public ones, so they are tried before they are trusted."""
    if not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        return False
    with torch.random.fork_rng(devices=[]):
        linear, inputs = nn.Linear(_NARROWEST, 8), torch.randn(4, _NARROWEST)
    try:
        return torch.allclose(Int8Linear(linear)(inputs), linear(inputs), atol=0.1)
    except (AttributeError, RuntimeError):
        return False


def _is_wide(linear: nn.Linear) -> bool:
    # A subclass may compute something else.
    return type(linear) is nn.Linear and linear.in_features >= _NARROWEST


def _reach(rows: Tensor) -> Tensor:
    # Two reductions are cheaper than making a tensor of absolute values.
    return torch.maximum(rows.amax(1, keepdim=True), -rows.amin(1, keepdim=True)).clamp(min=1e-20)
