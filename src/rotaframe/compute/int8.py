"""Linear layers in 8-bit integers, for faster inference on an x86 processor."""

import copy
from collections.abc import Iterable
from contextlib import ExitStack
from functools import cache, partial
from typing import TypeVar

import torch
from torch import Tensor, nn

Model = TypeVar("Model", bound=nn.Module)

_NARROWEST = 128
_TINY = 1e-20
_INPUT_LEVELS = 255
# AVX2 adds pairs of products in 16 bits, which weights of the full 8 would overflow.
_WEIGHT_LEVELS = 63
# Rounding moves most layers' outputs by 1 to 5%.
_MOST_ERROR = 0.07


class Int8Linear(nn.Module):
    """Each neuron and each input row has its own scale, so a row does not depend on its batch.

    torch's dynamic quantisation has one scale a batch, which a transformer's few very large tokens
    then set for all the others.
    """

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        # Some models read these in place of calling the layer.
        self.weight, self.bias = linear.weight, linear.bias
        weight = linear.weight.detach()
        self._scales = weight.abs().amax(1).clamp(min=_TINY) / _WEIGHT_LEVELS
        self._zeros = torch.zeros(len(weight), dtype=torch.long)
        integers = (weight / self._scales[:, None]).round().to(torch.int8)
        self._packed = torch.ops.onednn.qlinear_prepack(integers.contiguous(), None)
        self._sums = integers.sum(1) * self._scales
        self._bias = torch.zeros(len(weight)) if linear.bias is None else linear.bias.detach()

    def forward(self, inputs: Tensor) -> Tensor:
        """With x = low + step · q for bytes q, W x + b is step · (W q + low / step · W 1) + b."""
        rows = inputs.reshape(-1, inputs.shape[-1])
        low, high = rows.amin(1, keepdim=True), rows.amax(1, keepdim=True)
        step = (high - low).clamp(min=_TINY) / _INPUT_LEVELS
        # Going through int16 is three times as fast as converting floats to bytes directly.
        integers = (rows - low).mul_(1 / step).round_().short().to(torch.uint8).contiguous()
        weights = (self._packed, self._scales, self._zeros, None)
        outputs = torch.ops.onednn.qlinear_pointwise(
            integers, 1.0, 0, *weights, 1.0, 0, torch.float32, "none", [], ""
        )
        outputs.addcmul_(low / step, self._sums)
        torch.addcmul(self._bias, outputs, step, out=outputs)
        return outputs.reshape(*inputs.shape[:-1], -1)


def in_int8(model: Model, exact: Iterable[nn.Module] = ()) -> Model:
    """A copy with its wide linear layers in int8. It shares the parameters and `exact` modules."""
    kept = {part for module in exact for part in module.modules()}
    quick = copy.deepcopy(model, {id(shared): shared for shared in (*model.parameters(), *kept)})
    for module in list(quick.modules()):
        for name, child in module.named_children():
            if isinstance(child, nn.Linear) and _is_wide(child) and child not in kept:
                setattr(module, name, Int8Linear(child))
    return quick


@torch.no_grad()
def spoiled_layers(model: nn.Module, inputs: Tensor) -> list[str]:
    """The names of the layers whose outputs int8 would move far more than is usual.

    One very large input is enough to round the others away. In the late layers of some vision
    transformers, noise as `inputs` finds the same layers as real images do.
    """
    spoiled = []

    def check(name: str, linear: nn.Linear, given: tuple[Tensor], exact: Tensor) -> None:
        errors = (Int8Linear(linear)(*given) - exact).norm(dim=-1)
        if (errors / exact.norm(dim=-1).clamp(min=_TINY)).mean() > _MOST_ERROR:
            spoiled.append(name)

    with ExitStack() as hooks:
        for name, module in model.named_modules():
            if isinstance(module, nn.Linear) and _is_wide(module):
                hooks.enter_context(module.register_forward_hook(partial(check, name)))
        model(inputs)
    return spoiled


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
