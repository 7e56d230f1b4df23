"""Section 4.2: how far one changed sample moves SGD's two parameters, beside the bounds.

The model is z = M R W x, with three classes in three dimensions. R is a free matrix T for Theorem
4.5, and exp(T) with T skew for Theorem 4.7. T itself takes SGD steps, which is what both theorems
assume; steps on the paper's B, with T = B − Bᵀ, are these at a quarter of the rate.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from rotaframe.compute.seeding import seeded
from rotaframe.errors import counted
from rotaframe.geometry.frames import simplex
from rotaframe.studies.findings import Claim, Findings, Table
from rotaframe.studies.lab import Lab, Plan
from rotaframe.studies.plots import line_panels

_WIDTH = 3
_SHARES = (0.7, 0.2, 0.1)
_RATE = 0.05
_POINTS_FOR_CONSTANTS = 2000
_MEASURED, _BOUND, _PROVED = "Twin runs", "Bound as printed", "Bound as its proof gives it"
_T, _W, _R = "T (Theorem 4.5)", "w (Theorem 4.5)", "R (Theorem 4.7)"

Curves = dict[str, dict[str, Any]]
"""By parameter and by kind, a distance after each step."""


@dataclass(frozen=True)
class Twins:
    """Runs on S (twin 0) and on each S⁽ⁱ⁾, from one start and with one order of samples."""

    path: Tensor
    """(steps + 1, draws, N + 1, 2, d, d): T and w."""
    inputs: Tensor
    labels: Tensor
    """(draws, N + 1, N): each twin's training set, as `inputs` is."""
    is_rotation: bool

    def distances(self, matrices: Tensor) -> np.ndarray:
        """E (1/N) Σᵢ ‖θ − θ⁽ⁱ⁾‖ after each step."""
        return (matrices[1:, :, 1:] - matrices[1:, :, :1]).norm(dim=(-2, -1)).mean((1, 2)).numpy()

    def root_risks(self) -> np.ndarray:
        """E √G_S before each step."""
        state = self.path[:-1, :, :1]
        losses = _losses(state, self.inputs[:, 0], self.labels[:, 0], self.is_rotation)
        return losses.mean(-1).sqrt().mean(1).numpy()

    def smoothness(self) -> np.ndarray:
        """[[L_T, ℓ], [ℓ, L_w]]: the largest norms of the Hessian's blocks at visited points.

        The Hessian is symmetric, so the paper's ℓ_T and ℓ_w are equal, and so must the rates be.
        """
        states, inputs = self.path.flatten(0, 2), self.inputs.flatten(0, 2)
        rows = torch.randint(len(inputs), (_POINTS_FOR_CONSTANTS,))
        state = states[torch.randint(len(states), rows.shape)].requires_grad_()
        loss = _losses(state, inputs[rows], self.labels.flatten()[rows], self.is_rotation).sum()
        (gradient,) = torch.autograd.grad(loss, state, create_graph=True)
        columns = gradient.flatten(1).sum(0)
        hessian = torch.stack(
            [torch.autograd.grad(c, state, retain_graph=True)[0] for c in columns]
        )
        blocks = hessian.reshape(2, _WIDTH**2, -1, 2, _WIDTH**2).permute(0, 3, 2, 1, 4)
        return torch.linalg.matrix_norm(blocks, 2).amax(-1).numpy()


def run(lab: Lab) -> Findings:
    plan = lab.plan(sizes=((20, 80), (20, 80, 320)), steps=(40, 100), draws=(40, 200))
    runs = {f"Twins of {size} samples": partial(_trial, plan, size) for size in plan.sizes}
    by_size = lab.each_seed(runs, plan, lab.seeds()).values()
    curves = {
        f"{name}, N = {size}": {kind: [each[name][kind] for each in by_seed] for kind in kinds}
        for size, by_seed in zip(plan.sizes, by_size, strict=True)
        for name, kinds in by_seed[0].items()
    }
    table = Table("Distance after the last step", style=".3g")
    for row, kinds in curves.items():
        table.ours |= {(row, kind): [each[-1] for each in kinds[kind]] for kind in kinds}

    def bounded(statement: str, names: tuple[str, ...], kind: str) -> Claim:
        rows = [kinds for row, kinds in curves.items() if row.startswith(names)]
        ratios = np.array([np.divide(kinds[kind], kinds[_MEASURED]) for kinds in rows])
        evidence = f"The bound is {ratios.min():,.1f} to {ratios.max():,.0f} times the distance."
        return Claim.checked(statement, ratios.min() >= 1, evidence)

    fewest, most = (f"{_R}, N = {size}" for size in (plan.sizes[0], plan.sizes[-1]))
    drawn = {row: kinds for row, kinds in curves.items() if row.endswith(f"= {plan.sizes[0]}")}
    return Findings(
        f"A linear model with three imbalanced classes: {plan.steps} steps of SGD at rate {_RATE}, "
        f"every twin of {plan.draws} draws of the data, {counted(len(lab.seeds()), 'seed')}. "
        "Constants are the largest met on the way, so they are lower estimates. The paper gives no "
        "figures.",
        [table],
        [
            bounded("Theorem 4.5 bounds T and w.", (_T, _W), _BOUND),
            bounded("Theorem 4.7 as printed bounds R.", (_R,), _BOUND),
            bounded("Theorem 4.7 with its sums exchanged correctly bounds R.", (_R,), _PROVED),
            table.beats("More samples make R more stable.", [fewest], [most], [_MEASURED]),
        ],
        {"bounds": line_panels(drawn, xlabel="Step", ylabel="Twins' distance", yscale="log")},
    )


def train_twins(size: int, steps: int, draws: int, *, is_rotation: bool) -> Twins:
    labels = torch.multinomial(torch.tensor(_SHARES), draws * 2 * size, True).view(draws, 2, size)
    inputs = F.normalize(torch.eye(_WIDTH)[labels] + torch.randn(*labels.shape, _WIDTH) / 2, dim=-1)
    # Twin i takes sample i from the second set, and the rest from the first.
    source = F.pad(torch.eye(size, dtype=torch.long), (0, 0, 1, 0))
    inputs, labels = (each[:, source, torch.arange(size)] for each in (inputs.double(), labels))
    start = torch.stack([torch.eye(_WIDTH) * (not is_rotation), torch.randn(_WIDTH, _WIDTH) / 2])
    path = [start.double().expand(draws, size + 1, -1, -1, -1)]
    for chosen in torch.randint(size, (steps, draws)):
        state = path[-1].clone().requires_grad_()
        batch = (torch.arange(draws), slice(None), chosen)
        _losses(state, inputs[batch], labels[batch], is_rotation).sum().backward()
        assert state.grad is not None
        path.append(path[-1] - _RATE * state.grad)
    return Twins(torch.stack(path), inputs, labels, is_rotation)


def _losses(state: Tensor, inputs: Tensor, labels: Tensor, is_rotation: bool) -> Tensor:
    turn, weight = state.unbind(-3)
    # Taking the skew part makes the gradient skew, and changes no value.
    turn = torch.matrix_exp((turn - turn.mT) / 2) if is_rotation else turn
    logits = (simplex(_WIDTH, _WIDTH).double() @ turn @ weight @ inputs[..., None])[..., 0]
    return -(logits.log_softmax(-1) * F.one_hot(labels, _WIDTH)).sum(-1)


def _trial(plan: Plan, size: int, seed: int) -> Curves:
    with seeded(seed):
        free, turned = (
            train_twins(size, plan.steps, plan.draws, is_rotation=each) for each in (False, True)
        )
        curves = _theorem_4_5(free, size) | _theorem_4_7(turned, size)
    return {name: {k: v.tolist() for k, v in kinds.items()} for name, kinds in curves.items()}


def _growth(twins: Twins, size: int) -> tuple[np.ndarray, np.ndarray]:
    """F and v. The paper's λ₁ᵏ p₁p₁ᵀv + λ₂ᵏ p₂p₂ᵀv is Fᵏ v."""
    smoothness = twins.smoothness()
    growth = np.eye(2) + (1 - 1 / size) * _RATE * smoothness
    return growth, _RATE * np.sqrt(2 * smoothness.diagonal())


def _theorem_4_5(twins: Twins, size: int) -> Curves:
    """The bounds on T and w after step t are (2/N) Σⱼ Fᵗ⁻ʲ v E √G_S."""
    (growth, push), bounds = _growth(twins, size), np.zeros((len(twins.path), 2))
    for step, risk in enumerate(twins.root_risks()):
        bounds[step + 1] = growth @ bounds[step] + 2 / size * push * risk
    return {
        name: {_MEASURED: twins.distances(twins.path[..., part, :, :]), _BOUND: bounds[1:, part]}
        for part, name in enumerate((_T, _W))
    }


def _theorem_4_7(twins: Twins, size: int) -> Curves:
    """The paper's h₁(j) sums k from 1 to t − j + 1. Its Lemma D.3 and (15) give k from j to t."""
    growth, push = _growth(twins, size)
    turns, risks, steps = twins.path[..., 0, :, :], twins.root_risks(), len(twins.path) - 1
    moves = (turns.diff(dim=0) / _RATE, turns - turns[:, :, :1])
    # H(Ω) L_φ, with φ(a) / a = eᵃ.
    reach = turns.norm(dim=(-2, -1)).max() + max(each.norm(dim=(-2, -1)).max() for each in moves)
    powers = {k: (np.linalg.matrix_power(growth, k) @ push)[0] for k in range(-steps, steps)}

    def bound(t: int, *, printed: bool) -> float:
        total = 0.0
        for j in range(1, t + 1):
            ks = range(1, t - j + 2) if printed else range(j, t + 1)
            first = (size - 1) * sum(size ** (k - t - 1) * powers[k - j] for k in ks)
            total += (first + push[0] * size ** (j - t)) * risks[j - 1]
        return 2 * math.exp(reach) / size * total

    bounds = {
        kind: np.array([bound(t, printed=kind == _BOUND) for t in range(1, steps + 1)])
        for kind in (_BOUND, _PROVED)
    }
    return {_R: {_MEASURED: twins.distances(torch.matrix_exp(turns.contiguous())), **bounds}}
