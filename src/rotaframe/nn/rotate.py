"""Orthogonal over-parameterized training (Liu et al., 2021) for any model."""

import copy
import warnings
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rotaframe.geometry import maps
from rotaframe.geometry.energy import spread
from rotaframe.geometry.precision import precise
from rotaframe.nn.head import RotatedHead
from rotaframe.nn.layers import Slot
from rotaframe.nn.neurons import BlockNeurons, Neurons, SquareFactory, ThinNeurons
from rotaframe.nn.rotated_layer import RotatedLayer, RotatedWeight, install, make_plain
from rotaframe.nn.rotations import (
    CayleyRotation,
    OrthogonalisedRotation,
    PosterRotation,
    RelaxedRotation,
    Rotation,
    SkewRotation,
    ThinRotation,
)
from rotaframe.nn.sampled import SampledNeurons
from rotaframe.nn.selection import ClassifierChoice, Patterns, select

Model = TypeVar("Model", bound=nn.Module)


def _cholesky(shape: tuple[int, ...]) -> Rotation:
    return ThinRotation(torch.eye(shape[-1]).expand(*shape, -1))


ROTATION_METHODS: dict[str, Callable[..., Rotation]] = {
    "thin": _cholesky,
    "gram-schmidt": lambda shape, passes: OrthogonalisedRotation(
        shape, partial(maps.gram_schmidt, passes=passes)
    ),
    "householder": partial(OrthogonalisedRotation, orthogonalise=maps.householder),
    "lowdin": partial(OrthogonalisedRotation, orthogonalise=maps.lowdin),
    "cayley": CayleyRotation,
    "poster": PosterRotation,
    "exp": partial(SkewRotation, retract=maps.exponential),
    # OGD is a way of stepping. Its layers are thin ones, so a wrong optimiser cannot bend them.
    "ogd": _cholesky,
    "relaxed": RelaxedRotation,
    "unconstrained": partial(RelaxedRotation, beta=0.0),
}


@dataclass(frozen=True)
class RotationReport:
    """What `rotate` did to each layer, by name."""

    turned: dict[str, str]
    left: dict[str, str]

    def __str__(self) -> str:
        lines = [f"Turned {len(self.turned)} layers and left {len(self.left)}."]
        lines += [f"  turned {name}: {how}" for name, how in self.turned.items()]
        lines += [f"  left {name}: {why}" for name, why in self.left.items()]
        return "\n".join(lines)


def rotate(
    model: nn.Module,
    method: str = "thin",
    *,
    include: Patterns = None,
    exclude: Patterns = None,
    classifier: ClassifierChoice = "leave",
    gain: bool = False,
    block_size: int | None = None,
    sample: int | float | None = None,
    round_steps: int = 750,
    seed: int = 0,
    passes: int = 1,
    beta: float = 0.1,
    train_neurons: bool = False,
    energy_steps: int = 0,
    unit_neurons: bool = False,
    neuron_scale: float = 1.0,
) -> RotationReport:
    """Freeze each layer's neurons V, in place, and give the layer one trainable rotation: W = V R.

    Outputs are unchanged at first, unless a refinement or the method "poster" is asked for. Biases
    and normalisation layers stay as they are. Make the optimiser afterwards.

    Args:
        model: Its linear layers, convolutions and attention projections are rotated.
        method: "thin" is exact and costs about what a plain layer does. The poster's six are
            "gram-schmidt", "householder", "lowdin", "cayley", "ogd" (step with `OGD`) and "relaxed"
            (add `rotation_penalty` to the loss). There are also "exp" and "unconstrained".
            "poster" is "cayley" as the authors train it. It starts from a random rotation, so it
            is for untrained models, and it needs weight decay and tens of thousands of steps.
        include: Shell patterns of the layers to rotate, such as "layer4" or "*.attn.*".
        exclude: Patterns of layers to leave.
        classifier: "leave" it, "rotate" it too, or rotate it "only", which is CLS-OPT.
        gain: Learn one multiplier a layer. `neuron_scale` does better in our studies.
        block_size: Make R block-diagonal, with blocks of this size.
        sample: S-OPT. Turn p coordinates at a time: a count, or a float share of the fan-in.
        round_steps: Optimiser steps between one S-OPT draw and the next.
        seed: Decides S-OPT's coordinates.
        passes: How often "gram-schmidt" repeats each projection.
        beta: The weight of the "relaxed" penalty.
        train_neurons: Train V as well (an ablation).
        energy_steps: First lower V's hyperspherical energy for this many steps (a refinement).
        unit_neurons: First scale each neuron to unit length (a refinement).
        neuron_scale: Then multiply the neurons by this (a refinement). Frozen neurons cannot grow
            as trained ones do, so a network without normalisation needs 2 to 8.
    """
    _check_options(method, classifier, block_size, sample, train_neurons, round_steps, passes)
    if any(isinstance(module, RotatedLayer) for module in model.modules()):
        raise ValueError("This model is already rotated. Merge it before rotating it again.")
    chosen, left, refused = select(model, include, exclude, classifier)
    if not chosen:
        raise ValueError(f"No layer can be rotated. {RotationReport({}, left | refused)}")
    if reasons := "; ".join(f"{name}: {reason}" for name, reason in refused.items()):
        warnings.warn(f"rotate left these layers to train as they are. {reasons}", stacklevel=2)

    extras = {"gram-schmidt": {"passes": passes}, "relaxed": {"beta": beta}}.get(method, {})
    make_square: SquareFactory = partial(ROTATION_METHODS[method], **extras)  # type: ignore[arg-type]

    def make_neurons(slot: Slot, is_first: bool) -> Neurons:
        vectors = neuron_scale * _refine(precise(slot.neurons.detach()), energy_steps, unit_neurons)
        fan_in = vectors.shape[1]
        if sample is not None:
            size = min(fan_in, sample if isinstance(sample, int) else max(2, int(fan_in * sample)))
            if size == 0:
                return BlockNeurons(vectors, make_square, 1, trainable=False).requires_grad_(False)
            # As in the poster, a first convolution's small fan-in keeps its whole rotation.
            if size < fan_in and not (is_first and slot.is_convolution):
                layer_seed = zlib.crc32(f"{seed} {slot.name}".encode())
                return SampledNeurons(vectors, make_square, size, round_steps, layer_seed)
        # The thin form's size grows with the neurons, and CLS-OPT's must not.
        needs_square = block_size or train_neurons or classifier == "only"
        if ROTATION_METHODS[method] is _cholesky and not needs_square:
            return ThinNeurons(vectors)
        return BlockNeurons(vectors, make_square, block_size or fan_in, trainable=train_neurons)

    # Everything is built before anything is installed, so a failure leaves the model as it was.
    weights = [
        RotatedWeight(slots[0], make_neurons(slots[0], is_first=position == 0), gain=gain)
        for position, slots in enumerate(chosen)
    ]
    turned = {}
    for slots, weight in zip(chosen, weights, strict=True):
        if slots[0].weight.dtype == torch.float64:
            weight.double()
        for slot in slots:
            turned[slot.name] = _describe(slot, weight.neurons)
            install(slot, weight)
            if classifier == "only" and getattr(slot.layer, "bias", None) is not None:
                slot.layer.get_parameter("bias").requires_grad_(False)
    return RotationReport(turned, left | refused)


def merge(model: Model) -> Model:
    """A copy of `model` made of plain layers, with the same outputs. `model` is left as it is.

    A `RotatedHead` inside it becomes the `nn.Linear` that gives its eval-mode logits.
    """
    merged = copy.deepcopy(model)
    with torch.no_grad():
        weights: dict[nn.Module, nn.Parameter] = {
            weight: nn.Parameter(weight().contiguous(), requires_grad=weight.was_trainable)
            for weight in merged.modules()
            if isinstance(weight, RotatedWeight)
        }
    for module in list(merged.modules()):
        if isinstance(module, RotatedLayer):
            make_plain(module, weights)
        for name, child in module.named_children():
            if isinstance(child, RotatedHead):
                setattr(module, name, child.to_linear().train(child.training))
    return merged.to_linear() if isinstance(merged, RotatedHead) else merged  # type: ignore[return-value]


def _check_options(
    method: str,
    classifier: str,
    block_size: int | None,
    sample: int | float | None,
    train_neurons: bool,
    round_steps: int,
    passes: int,
) -> None:
    if method not in ROTATION_METHODS:
        raise ValueError(f"Unknown method {method!r}. Choose from: {', '.join(ROTATION_METHODS)}.")
    if classifier not in ("leave", "rotate", "only"):
        raise ValueError(f"classifier must be 'leave', 'rotate' or 'only', not {classifier!r}.")
    if block_size is not None and block_size < 2:
        raise ValueError(f"block_size must be at least 2, not {block_size}.")
    if round_steps < 1 or passes < 1:
        raise ValueError("round_steps and passes must be at least 1.")
    if sample is None:
        return
    if block_size is not None or train_neurons:
        raise ValueError("sample cannot be combined with block_size or train_neurons.")
    if not ((sample == 0 or sample >= 2) if isinstance(sample, int) else 0 < sample <= 1):
        raise ValueError(
            f"sample must be a count (0, or 2 and up) or a share up to 1.0, not {sample}."
        )


def _refine(neurons: Tensor, energy_steps: int, unit_length: bool) -> Tensor:
    if energy_steps:
        neurons = spread(neurons, energy_steps)
    return F.normalize(neurons) if unit_length else neurons


def _describe(slot: Slot, neurons: Neurons) -> str:
    count, fan_in = slot.neurons.shape
    sizes = neurons.rotation_sizes()
    part = "" if sizes == [fan_in] else f", {sizes[0]} coordinates at a time"
    return f"{count} neurons of fan-in {fan_in}{part}"
