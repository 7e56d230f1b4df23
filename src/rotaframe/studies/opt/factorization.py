"""The poster's first motivation: descent on U Vᵀ completes a matrix with a low nuclear norm."""

from functools import partial

import torch
from torch import Tensor

from rotaframe.compute.seeding import seeded
from rotaframe.errors import counted
from rotaframe.studies.findings import Findings, Table
from rotaframe.studies.lab import Lab, Plan
from rotaframe.studies.plots import line_panels

_RANK = 2
_DIRECT, _LARGE, _SMALL = "Descent on X", "On UVᵀ, from a large start", "On UVᵀ, from near zero"
_LEAST = "The least nuclear norm"
_NORM, _ERROR = "Nuclear norm", "Error on unseen entries"


def run(lab: Lab) -> Findings:
    plan = lab.plan(size=(30, 100), observed=(0.4, 0.2), steps=(4000, 20_000))
    runs = {"Matrix completion": partial(_trial, plan)}
    (trials,) = lab.each_seed(runs, plan, lab.seeds(10)).values()
    table = Table("Completion", lower_is_better=True, style=".3f")
    for name in trials[0]:
        for column in (_NORM, _ERROR):
            table.ours[name, column] = [trial[name][column] for trial in trials]
    spectra = {name: [trial[name]["spectrum"] for trial in trials] for name in trials[0]}
    plot = line_panels({"Singular values": spectra}, xlabel="Rank", yscale="log", ylim=(1e-6, 2))
    nearly_least = "From near zero, its nuclear norm is within 2% of the least possible."
    return Findings(
        f"A {plan.size}×{plan.size} matrix of rank {_RANK} and nuclear norm 1, with "
        f"{plan.observed:.0%} of its entries seen; U and V are square. {plan.steps:,} steps, "
        f"{counted(len(trials), 'seed')}. The error is relative. The poster gives no figures.",
        [table],
        [
            table.beats("Descent on UVᵀ finds a better minimum.", [_SMALL], [_DIRECT], [_ERROR]),
            table.beats(nearly_least, [_SMALL], [_LEAST], [_NORM], allowance=0.02),
        ],
        {"spectra": plot},
    )


def least_nuclear_norm(seen: Tensor, mask: Tensor, steps: int = 500) -> Tensor:
    """The completion of least nuclear norm, by Douglas-Rachford splitting."""
    threshold, point = 0.1 * float(torch.linalg.matrix_norm(seen, 2)), seen
    for _ in range(steps):
        left, values, right = torch.linalg.svd(point)
        shrunk = (left * (values - threshold).relu()) @ right
        point = point + torch.where(mask, seen, 2 * shrunk - point) - shrunk
    return torch.where(mask, seen, shrunk)


def _trial(plan: Plan, seed: int) -> dict[str, dict[str, object]]:
    with seeded(seed):
        truth = torch.randn(plan.size, _RANK).double() @ torch.randn(_RANK, plan.size).double()
        truth /= torch.linalg.matrix_norm(truth, "nuc")
        mask = torch.rand(truth.shape) < plan.observed
        seen = truth * mask
        solutions = {
            # From zero, descent on X fits the seen entries and never moves the others.
            _DIRECT: seen,
            _LARGE: _descend(seen, mask, 0.5, plan.steps),
            _SMALL: _descend(seen, mask, 1e-3, plan.steps),
            _LEAST: least_nuclear_norm(seen, mask),
        }
    return {
        name: {
            _NORM: float(torch.linalg.matrix_norm(solution, "nuc")),
            _ERROR: float((solution - truth)[~mask].norm() / truth[~mask].norm()),
            "spectrum": torch.linalg.svdvals(solution).tolist(),
        }
        for name, solution in solutions.items()
    }


def _descend(seen: Tensor, mask: Tensor, start: float, steps: int) -> Tensor:
    left, right = start / len(seen) ** 0.5 * torch.randn(2, *seen.shape, dtype=seen.dtype)
    for _ in range(steps):
        step = 0.5 * mask * (left @ right.T - seen)
        left, right = left - step @ right, right - step.T @ left
    return left @ right.T
