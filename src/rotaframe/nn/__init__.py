"""Heads, rotated layers, losses, penalties and optimisers. This layer needs nothing but torch."""

from rotaframe.nn.measures import count_degrees_of_freedom, layer_energies, model_energy
from rotaframe.nn.optimizers import OGD, parameter_groups
from rotaframe.nn.penalties import (
    energy_penalty,
    orthogonality_penalty,
    rotation_penalty,
    srip_penalty,
)

__all__ = [
    "OGD",
    "count_degrees_of_freedom",
    "energy_penalty",
    "layer_energies",
    "model_energy",
    "orthogonality_penalty",
    "parameter_groups",
    "rotation_penalty",
    "srip_penalty",
]
