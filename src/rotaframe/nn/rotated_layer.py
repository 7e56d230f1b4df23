"""Making a layer compute its weight from rotated neurons, and undoing that.

`torch.nn.utils.parametrize` stores its properties on a class that deep copies share, so merging a
copy breaks the original. Here the generated classes hold nothing, and all state is the instance's.
"""

import warnings
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rotaframe.geometry.precision import precise, without_autocast
from rotaframe.nn.layers import Slot
from rotaframe.nn.memo import Memo
from rotaframe.nn.neurons import BlockNeurons, Neurons

# From this many neurons for each input, as in a classifier of very many classes, W and its gradient
# dwarf the rotation.
_TALL = 8


class RotatedWeight(nn.Module):
    """Stands in for a layer's weight: the turned neurons in the weight's shape, times any gain."""

    like: Tensor

    def __init__(self, slot: Slot, neurons: Neurons, *, gain: bool) -> None:
        super().__init__()
        self.neurons = neurons
        self.shape, self.transposed = slot.weight.shape, slot.transposed
        self.was_trainable = slot.weight.requires_grad
        self.log_gain = nn.Parameter(torch.zeros(())) if gain else None
        # Follows the model through `.half()` and the like, and tells what type to return.
        self.register_buffer("like", slot.weight.new_empty(0), persistent=False)
        self._memo = Memo()
        self.to(slot.weight.device).train(slot.layer.training)

    def forward(self) -> Tensor:
        return self._memo.get(self, self.compute)

    @torch.no_grad()
    def assign(self, weight: Tensor) -> None:
        """Take a plain weight's neurons as the ones to turn."""
        neurons = weight.T if self.transposed else weight.flatten(1)
        self.neurons.assign(precise(neurons).to(self.like.device))
        if self.log_gain is not None:
            self.log_gain.zero_()

    def can_turn_inputs(self, inputs: Tensor) -> bool:
        """Whether `linear` applies, and is less work than building W."""
        neurons, (count, fan_in) = self.neurons, self.shape
        return (
            count >= _TALL * fan_in
            and isinstance(neurons, BlockNeurons)
            and neurons.shapes == [(1, fan_in)]
            and inputs.numel() < count * fan_in
            and not self._memo.applies(self)
        )

    def linear(self, inputs: Tensor, bias: Tensor | None) -> Tensor:
        """x Wᵀ + b as (x Rᵀ) Vᵀ + b, which needs neither W nor its gradient."""
        neurons = self.neurons
        assert isinstance(neurons, BlockNeurons)
        self._memo = Memo()  # Lets go of the W that an evaluation built.
        with without_autocast(self.like):
            turned = neurons.turn_back(precise(inputs))
        if self.log_gain is not None:
            turned = turned * self.log_gain.exp()
        return F.linear(turned.to(self.like.dtype), neurons.vectors.to(self.like.dtype), bias)

    def compute(self) -> Tensor:
        with without_autocast(self.like):
            turned = self.neurons()
        if self.log_gain is not None:
            turned = turned * self.log_gain.exp()
        return (turned.T if self.transposed else turned.reshape(self.shape)).to(self.like.dtype)


class RotatedLayer(nn.Module):
    """Mixed in ahead of a layer's own class, which goes on reading `self.weight` as before."""

    plain_class: type[nn.Module]
    rotated: nn.ModuleDict

    def __getattr__(self, name: str) -> Any:
        rotated = self._modules.get("rotated")
        if isinstance(rotated, nn.ModuleDict) and name in rotated:
            return rotated[name]()
        return super().__getattr__(name)

    @torch.no_grad()
    def _save_to_state_dict(self, state: Any, prefix: str, keep_vars: bool) -> None:
        # A plain layer, as `from_pretrained` builds, would otherwise be left with random weights.
        for attribute, weight in () if keep_vars else self.rotated.items():
            assert isinstance(weight, RotatedWeight)
            state[prefix + attribute] = weight.compute().contiguous()
        super()._save_to_state_dict(state, prefix, keep_vars)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *arguments: Any) -> None:
        for attribute, weight in self.rotated.items():
            assert isinstance(weight, RotatedWeight)
            name, inner = prefix + attribute, f"{prefix}rotated.{attribute}."
            if any(key.startswith(inner) for key in state):
                state.pop(name, None)
            # `rotate` leaves a layer that is all zeros, so a twin model may have saved it plain.
            elif name in state and state[name].shape == weight.shape:
                if not state[name].any():
                    message = f"{name} was saved as zeros, which no rotation can train."
                    warnings.warn(message, stacklevel=1)
                weight.assign(state.pop(name))
                state.update(weight.state_dict(prefix=inner))
        super()._load_from_state_dict(state, prefix, *arguments)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return _new_rotated_layer, (self.plain_class,), self.__dict__


class _RotatedLinear(RotatedLayer):
    bias: Tensor | None

    def forward(self, input: Tensor) -> Tensor:
        weight = self.rotated["weight"]
        assert isinstance(weight, RotatedWeight)
        if weight.can_turn_inputs(input):
            return weight.linear(input, self.bias)
        return F.linear(input, weight(), self.bias)


def install(slot: Slot, weight: RotatedWeight) -> None:
    layer: Any = slot.layer
    if not isinstance(layer, RotatedLayer):
        layer.__class__ = _rotated_class(layer.__class__)
        layer.rotated = nn.ModuleDict().train(layer.training)
    delattr(layer, slot.attribute)
    layer.rotated[slot.attribute] = weight


def make_plain(layer: RotatedLayer, weights: dict[nn.Module, nn.Parameter]) -> None:
    rotated = layer.rotated
    del layer.rotated
    layer.__class__ = layer.plain_class  # type: ignore[assignment]
    # Weights go back in front of biases, the order that saved optimiser state relies on.
    restored = {attribute: weights[weight] for attribute, weight in rotated.items()}
    layer._parameters = {**restored, **layer._parameters}


@cache
def _rotated_class(plain_class: type[nn.Module]) -> type:
    is_linear = plain_class.forward is nn.Linear.forward
    bases = (_RotatedLinear if is_linear else RotatedLayer, plain_class)
    return type(f"Rotated{plain_class.__name__}", bases, {"plain_class": plain_class})


def _new_rotated_layer(plain_class: type) -> object:
    return object.__new__(_rotated_class(plain_class))
