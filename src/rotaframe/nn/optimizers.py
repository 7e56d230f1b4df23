"""Parameter groups for rotated models, and orthogonality-preserving gradient descent."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.optimizer import ParamsT

from rotaframe.geometry import maps
from rotaframe.geometry.precision import in_full_precision
from rotaframe.nn.rotated_layer import RotatedWeight
from rotaframe.nn.rotations import PosterRotation, Rotation, ThinRotation


def parameter_groups(
    model: nn.Module, *, rotation_lr: float | None = None, gain_lr: float | None = None
) -> list[dict[str, Any]]:
    """The trainable parameters, with rotations and gains in groups of their own that do not decay.

    A rate left at None is the optimiser's. Each group also tells `OGD` whether to turn it.
    Rotations of the method "poster" need decay, and keep the optimiser's.
    """
    kinds: dict[Tensor, str] = {}
    for module in model.modules():
        if isinstance(module, PosterRotation):
            kinds[module.free] = "decayed rotations"
        elif isinstance(module, Rotation):
            kind = "rows" if isinstance(module, ThinRotation) else "rotations"
            kinds.update(dict.fromkeys(module.parameters(recurse=False), kind))
        elif isinstance(module, RotatedWeight) and module.log_gain is not None:
            kinds[module.log_gain] = "gains"

    def at(rate: float | None) -> dict[str, float]:
        return {} if rate is None else {"lr": rate}

    options: dict[str, dict[str, Any]] = {
        "others": {"turn": False},
        "rows": {"turn": "rows", "weight_decay": 0.0, **at(rotation_lr)},
        "rotations": {"turn": False, "weight_decay": 0.0, **at(rotation_lr)},
        "decayed rotations": {"turn": False, **at(rotation_lr)},
        "gains": {"turn": False, "weight_decay": 0.0, **at(gain_lr)},
    }
    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    groups = [
        {"params": [p for p in trainable if kinds.get(p, "others") == kind], **settings}
        for kind, settings in options.items()
    ]
    return [group for group in groups if group["params"]]


class MomentumOptimizer(Optimizer, ABC):
    """Keeps a momentum buffer for each parameter, and leaves the step itself to a subclass."""

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = None if closure is None else closure()
        for group in self.param_groups:
            weights = [weight for weight in group["params"] if weight.grad is not None]
            for weight in weights:
                if not self.state[weight]:
                    self.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
            self._move(weights, [self.state[w]["momentum_buffer"] for w in weights], group)
        return loss

    @abstractmethod
    def _move(self, weights: list[Any], velocities: list[Any], group: dict[str, Any]) -> None:
        """Update a group's weights that have a gradient, and their momentum buffers."""


class OGD(MomentumOptimizer):
    """Cayley SGD with momentum: the poster's OGD, without its d×d matrix.

    A step is W ← W cayley(−lr A) with A = WᵀM − MᵀW, where M is the momentum of W's gradient. That
    is gradient descent on R in W = V R, and it keeps the rows' Gram matrix. A has rank at most 2n,
    so for n neurons the step takes one 2n×2n solve.

    Every tensor of two or more dimensions is turned, so this works on a plain model's weights in
    place. Other tensors, and groups with `turn=False`, get SGD with momentum and `weight_decay`.
    """

    def __init__(
        self, params: ParamsT, lr: float = 0.02, momentum: float = 0.9, weight_decay: float = 0.0
    ) -> None:
        defaults = {"lr": lr, "momentum": momentum, "weight_decay": weight_decay, "turn": True}
        super().__init__(params, defaults)

    def _move(self, weights: list[Any], velocities: list[Any], group: dict[str, Any]) -> None:
        for weight, velocity in zip(weights, velocities, strict=True):
            velocity.mul_(group["momentum"]).add_(weight.grad)
            if not group["turn"] or weight.ndim < 2:
                velocity.add_(weight, alpha=group["weight_decay"])
                weight.sub_(velocity, alpha=group["lr"])
                continue
            # A rotation's own tensors are batches of matrices; a convolution's is one matrix.
            shape = weight.shape if group["turn"] == "rows" else (len(weight), -1)
            turned = _cayley_step(weight.reshape(shape), velocity.reshape(shape), group["lr"])
            for tensor, part in zip((weight, velocity), turned.chunk(2, dim=-2), strict=True):
                tensor.copy_(part.reshape(weight.shape))


@in_full_precision
def _cayley_step(rows: Tensor, velocity: Tensor, rate: float) -> Tensor:
    """The turned rows, above the momentum that has turned with them."""
    count, fan_in = rows.shape[-2:]
    stacked = torch.cat([rows, velocity], dim=-2)
    partner = rate * torch.cat([-velocity, rows], dim=-2)
    # With X = `stacked` and Y = `partner`, −lr A = XᵀY, and cayley(XᵀY) = I + Xᵀ(I − Y Xᵀ/2)⁻¹Y.
    identity = torch.eye(min(2 * count, fan_in), dtype=rows.dtype, device=rows.device)
    if 2 * count < fan_in:
        overlaps = stacked @ stacked.mT
        crossed = rate * torch.cat([-overlaps[..., count:, :], overlaps[..., :count, :]], dim=-2)
        change = maps.solve(identity - crossed / 2, overlaps, left=False) @ partner
    else:
        generator = stacked.mT @ partner
        change = stacked @ maps.solve(identity - generator / 2, generator)
    return stacked + change
