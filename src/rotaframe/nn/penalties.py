"""Terms to add to a loss: relaxed OPT's own, and the regularisers that the poster compares with."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rotaframe.geometry import maps
from rotaframe.geometry.energy import hyperspherical_energy
from rotaframe.geometry.precision import precise, without_autocast
from rotaframe.nn.layers import find_classifier, find_slots
from rotaframe.nn.measures import hidden_slots, model_energy
from rotaframe.nn.rotations import RelaxedRotation


def rotation_penalty(model: nn.Module) -> Tensor:
    """Σ β ‖RᵀR − I‖²_F over the model's "relaxed" rotations, and zero if it has none.

    The norm is squared, as on the poster. The authors' code leaves it unsquared.
    """
    relaxed = (m for m in model.modules() if isinstance(m, RelaxedRotation) and m.beta)
    return sum((rotation.penalty() for rotation in relaxed), torch.zeros(()))


def energy_penalty(model: nn.Module, hidden: float = 1.0, classifier: float = 10.0) -> Tensor:
    """HS-MHE: the half-space s = 2 energy of hidden layers, and the classifier's full-space one."""
    last = find_classifier(model)
    energies = (hyperspherical_energy(s.neurons) for s in find_slots(model) if s.layer in last)
    return hidden * model_energy(model, half_space=True) + classifier * sum(energies)


def orthogonality_penalty(model: nn.Module, weight: float = 1e-4) -> Tensor:
    """`weight` · Σ ‖W Wᵀ − I‖²_F over hidden layers, where W has one neuron a row."""
    errors = (_gram_error(slot.neurons).square().sum() for slot in hidden_slots(model))
    return weight * sum(errors, torch.zeros(()))


def srip_penalty(model: nn.Module, weight: float = 1e-2, iterations: int = 2) -> Tensor:
    """SRIP: `weight` · Σ σ(W Wᵀ − I)², with the spectral norm σ found by power iteration.

    Its authors lower `weight` to zero as training goes on.
    """
    total = torch.zeros(())
    for slot in hidden_slots(model):
        error = _gram_error(slot.neurons)
        probe = torch.randn(len(error), dtype=error.dtype, device=error.device)
        with without_autocast(error):
            for _ in range(iterations):
                probe = F.normalize(error.detach() @ probe, dim=0)
            total = total + (error @ probe).square().sum()
    return weight * total


def _gram_error(neurons: Tensor) -> Tensor:
    # More neurons than inputs cannot be orthonormal, so the smaller Gram matrix is used.
    rows = precise(neurons if len(neurons) <= neurons.shape[1] else neurons.T)
    return maps.gram(rows) - torch.eye(len(rows), device=rows.device)
