"""Muon (Jordan et al., 2024): momentum whose matrix is orthogonalised before each step."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT
from torch.optim.sgd import sgd

from rotaframe.nn.optimizers import MomentumOptimizer

# Jordan's quintic. It trades converging to one for lifting small singular values quickly.
_POLYNOMIAL = (3.4445, -4.7750, 2.0315)
_ITERATIONS = 4
_MOMENTUM = 0.8


class Muon(MomentumOptimizer):
    """Nesterov SGD, in which groups with `muon=True` take Muon's step instead.

    Such a weight, as an (n, d) matrix, is rescaled to the norm √min(n, d) of an orthonormal one
    and then moved by `lr` times its orthogonalised momentum. So `lr` is the step as a share of the
    weight, and no decay is needed. The rescaling would wreck a pretrained weight.
    torch's own Muon takes neither convolutions nor single precision.
    """

    def __init__(
        self, params: ParamsT, lr: float, momentum: float = 0.9, weight_decay: float = 0.0
    ) -> None:
        defaults = {"lr": lr, "momentum": momentum, "weight_decay": weight_decay, "muon": False}
        super().__init__(params, defaults)

    def _move(self, weights: list[Any], velocities: list[Any], group: dict[str, Any]) -> None:
        if not group["muon"]:
            gradients = [weight.grad for weight in weights]
            rates = {name: group[name] for name in ("lr", "momentum", "weight_decay")}
            sgd(weights, gradients, velocities, dampening=0, nesterov=True, maximize=False, **rates)
            return
        alike = defaultdict(list)
        for weight, velocity in zip(weights, velocities, strict=True):
            velocity.mul_(group["momentum"]).add_(weight.grad)
            ahead = weight.grad.add(velocity, alpha=group["momentum"])
            alike[weight.shape].append((weight, ahead.flatten(1)))
        for pairs in alike.values():
            steps = nearly_orthogonal(torch.stack([ahead for _, ahead in pairs]))
            for (weight, _), step in zip(pairs, steps, strict=True):
                weight.mul_(min(step.shape) ** 0.5 / weight.norm())
                weight.sub_(step.reshape(weight.shape), alpha=group["lr"])


def with_muon_group(
    groups: list[dict[str, Any]], matrices: list[Tensor], lr: float
) -> list[dict[str, Any]]:
    """The parameter groups, with these matrices moved to a group that takes Muon's step."""
    moved = set(matrices)
    rest = [group | {"params": [p for p in group["params"] if p not in moved]} for group in groups]
    return [*rest, {"params": matrices, "muon": True, "lr": lr, "momentum": _MOMENTUM}]


def nearly_orthogonal(matrices: Tensor) -> Tensor:
    """(B, n, d) matrices with their singular vectors kept and their singular values near one."""
    if matrices.shape[1] > matrices.shape[2]:
        return nearly_orthogonal(matrices.mT).mT
    linear, cubic, quintic = _POLYNOMIAL
    matrices = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-12)
    for _ in range(_ITERATIONS):
        gram = matrices @ matrices.mT
        factor = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrices = torch.baddbmm(matrices, factor, matrices, beta=linear)
    return matrices
