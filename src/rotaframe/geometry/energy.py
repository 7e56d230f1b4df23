"""Hyperspherical energy: how crowded a set of directions is."""

from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

Distance = Literal["euclidean", "angular"]

_PAIRS_AT_ONCE = 2**22


def hyperspherical_energy(
    neurons: Tensor,
    s: float = 2,
    *,
    distance: Distance = "euclidean",
    half_space: bool = False,
    reduction: Literal["mean", "sum"] = "mean",
) -> Tensor:
    """E_s = Σ_{i≠j} K_s(ŵᵢ, ŵⱼ) over the unit rows of (n, ...) `neurons`, or its mean over pairs.

    K is ρ^−s for s > 0, −log ρ for s = 0 and −ρ^−s for s < 0, where ρ is the chord or the angle.
    `half_space` adds −ŵ for every ŵ. Pairs are taken in blocks, in the backward pass too, so memory
    does not grow with n². Coincident neurons give a large finite energy rather than infinity.
    """
    if distance not in ("euclidean", "angular") or reduction not in ("mean", "sum"):
        raise ValueError(f"Unknown distance {distance!r} or reduction {reduction!r}.")
    unit = F.normalize(neurons.flatten(1).to(torch.promote_types(neurons.dtype, torch.float32)))
    points = torch.cat([unit, -unit]) if half_space else unit

    def block_energy(block: Tensor, points: Tensor, start: int) -> Tensor:
        limit = 1 - torch.finfo(block.dtype).eps
        with torch.autocast(block.device.type, enabled=False):
            cosines = (block @ points.T).clamp(-limit, limit)
        apart = cosines.acos() if distance == "angular" else (2 - 2 * cosines).sqrt()
        kernel = -apart.log() if s == 0 else apart.pow(-s) if s > 0 else -apart.pow(-s)
        return kernel.diagonal_scatter(kernel.new_zeros(len(block)), offset=start).sum()

    rows = max(1, _PAIRS_AT_ONCE // len(points))
    if len(unit) <= rows:
        total = block_energy(unit, points, 0)
    else:
        total = unit.new_zeros(())
        for start in range(0, len(unit), rows):
            block = unit[start : start + rows]
            total = total + checkpoint(block_energy, block, points, start, use_reentrant=False)
    # The mirrored rows would repeat the sums of the rows themselves.
    total = 2 * total if half_space else total
    return total / max(1, len(points) * (len(points) - 1)) if reduction == "mean" else total


def spread(neurons: Tensor, steps: int, *, half_space: bool = True) -> Tensor:
    """Lower the s = 2 energy of (n, d) `neurons` by gradient descent, keeping their lengths."""
    unit = F.normalize(neurons.detach()).requires_grad_()
    optimizer = torch.optim.Adam([unit], lr=0.1 / neurons.shape[1] ** 0.5, eps=1e-12)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, total_iters=steps)
    with torch.enable_grad():
        for _ in range(steps):
            optimizer.zero_grad()
            hyperspherical_energy(unit, half_space=half_space).backward()
            optimizer.step()
            schedule.step()
    return F.normalize(unit.detach()) * neurons.detach().norm(dim=1, keepdim=True)
