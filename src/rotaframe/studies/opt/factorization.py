"""The poster's first motivation: descent on U Vᵀ completes a matrix with a low nuclear norm."""

from dataclasses import dataclass
from functools import partial

import torch
from matplotlib.figure import Figure
from torch import Tensor

from rotaframe.compute.seeding import seeded
from rotaframe.evaluation.plots import new_figure
from rotaframe.studies.findings import Findings, Table
from rotaframe.studies.lab import Lab
from rotaframe.studies.plots import add_legend, draw_lines

_RANK = 2
_DIRECT, _LARGE, _SMALL = "Descent on X", "On UVᵀ, from a large start", "On UVᵀ, from near zero"
_LEAST = "The least nuclear norm"
_NORM, _ERROR = "Nuclear norm", "Error on unseen entries"


@dataclass(frozen=True)
class Plan:
    size: int
    observed: float
    steps: int


PLANS = {"small": Plan(30, 0.4, 4000), "paper": Plan(100, 0.2, 20_000)}


def run(lab: Lab) -> Findings:
    plan = lab.plan(PLANS)
    lab.progress.expected = len(lab.seeds(10))
    trials = lab.each_seed("Matrix completion", plan, lab.seeds(10), partial(_trial, plan))
    table = Table("Completion", lower_is_better=True, style=".3f")
    for name in trials[0]:
        for column in (_NORM, _ERROR):
            table.ours[name, column] = [trial[name][column] for trial in trials]
    spectra = {name: [trial[name]["spectrum"] for trial in trials] for name in trials[0]}
    nearly_least = "From near zero, its nuclear norm is within 2% of the least possible."
    return Findings(
        f"A {plan.size}×{plan.size} matrix of rank {_RANK} and nuclear norm 1, with "
        f"{plan.observed:.0%} of its entries seen; U and V are square. {plan.steps:,} steps, "
        f"{len(trials)} seeds. The error is relative. The poster gives no figures.",
        [table],
        [
            table.beats("Descent on UVᵀ finds a better minimum.", [_SMALL], [_DIRECT], [_ERROR]),
            table.beats(nearly_least, [_SMALL], [_LEAST], [_NORM], allowance=0.02),
        ],
        {"spectra": _plot(spectra)},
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


def _plot(spectra: dict[str, list[list[float]]]) -> Figure:
    figure, (axes,) = new_figure(1, width=10, height=4)
    draw_lines(axes, spectra)
    axes.set(xlabel="Rank", ylabel="Singular value of the solution", yscale="log", ylim=(1e-6, 2))
    add_legend(figure)
    return figure
