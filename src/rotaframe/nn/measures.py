"""The poster's two measures of a network: its energy and its number of free parameters."""

from typing import Any

import torch
from torch import Tensor, nn

from rotaframe.geometry.energy import hyperspherical_energy
from rotaframe.nn.layers import Slot, find_classifier, find_slots
from rotaframe.nn.rotated_layer import RotatedLayer, RotatedWeight


def hidden_slots(model: nn.Module) -> list[Slot]:
    classifier = find_classifier(model)
    return [slot for slot in find_slots(model) if slot.layer not in classifier]


def layer_energies(model: nn.Module, **options: Any) -> dict[str, Tensor]:
    """The `hyperspherical_energy` of each hidden layer's neurons, rotated or plain, by name."""
    return {s.name: hyperspherical_energy(s.neurons, **options) for s in hidden_slots(model)}


def model_energy(model: nn.Module, **options: Any) -> Tensor:
    """The sum of `layer_energies`. The poster's energy table is this with `half_space=True`."""
    return sum(layer_energies(model, **options).values(), torch.zeros(()))


def count_degrees_of_freedom(model: nn.Module) -> int:
    """Count as the poster does: p (p − 1) / 2 for a rotation of size p, and every plain weight.

    Biases and normalisation layers are left out. The tensors that an optimiser holds differ: the
    thin form needs fewer numbers, and a full free matrix twice as many.
    """
    rotated = [module for module in model.modules() if isinstance(module, RotatedWeight)]
    sizes = [size for weight in rotated for size in weight.neurons.rotation_sizes()]
    plain = {
        slot.weight
        for slot in find_slots(model)
        if not (isinstance(slot.layer, RotatedLayer) and slot.attribute in slot.layer.rotated)
    }
    return sum(size * (size - 1) // 2 for size in sizes) + sum(weight.numel() for weight in plain)
