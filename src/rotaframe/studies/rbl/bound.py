"""Lemma 4.1, the Welch bound and Theorem 4.2, each beside what optimisation finds."""

import math
from dataclasses import dataclass
from functools import partial

import torch
from matplotlib.figure import Figure
from torch import nn
from torch.nn import functional as F

from rotaframe.compute.seeding import seeded
from rotaframe.evaluation.plots import GREY, ORANGE, new_figure
from rotaframe.geometry.frames import coherence, simplex, welch_bound
from rotaframe.nn.head import RotatedHead
from rotaframe.studies.findings import Claim, Findings, Table
from rotaframe.studies.lab import Lab
from rotaframe.studies.plots import add_legend, draw_lines

# Classes, width, and the greatest length of a feature.
_PROBLEMS = ((3, 8, 2.0), (10, 16, 4.0), (10, 10, 4.0))
# Classes and width. No equiangular tight frame has five vectors in three dimensions.
_FRAMES = ((3, 2), (4, 3), (6, 3), (5, 3))
_WITHOUT_AN_ETF = "5 in 3 dimensions"
_RATIO = 100
_TOLERANCE = 1e-3
_MEASURED, _FOUND, _CORRECTED, _PRINTED = "Measured", "Optimised", "Corrected", "As printed"


@dataclass(frozen=True)
class Plan:
    steps: int


PLANS = {"small": Plan(400), "paper": Plan(4000)}


def squared_length(classes: int, cosine: float, *, printed: bool = False) -> float:
    """Lemma 4.1's N(C, c) = 1 − (1 + (C − 1) c) / C. The paper prints C − c for (C − 1) c."""
    return 1 - (1 + (classes - cosine if printed else (classes - 1) * cosine)) / classes


def least_loss(classes: int, width: int, radius: float, *, printed: bool = False) -> float:
    """Theorem 4.2: log(1 + (C − 1) exp(−C ρ √N / (C − 1))). The paper prints N for √N."""
    length = squared_length(classes, -1 / (width - 1)) ** (1 if printed else 0.5)
    return math.log1p((classes - 1) * math.exp(-classes * radius * length / (classes - 1)))


def run(lab: Lab) -> Findings:
    plan, seeds = lab.plan(PLANS), lab.seeds()
    lab.progress.expected = (len(_PROBLEMS) + len(_FRAMES)) * len(seeds)
    lemma = Table("Lemma 4.1: squared length", style=".4f")
    theorem, curves = Table("Theorem 4.2: least loss", style=".4f"), {}
    for classes, width, radius in _PROBLEMS:
        row, frame = f"C = {classes}, d = {width}", simplex(classes, width)
        lemma.ours[row, _MEASURED] = [float((frame - frame.mean(0)).square().sum(1).mean())]
        case, work = f"{row}, ρ = {radius:g}", partial(_least_loss, plan, classes, width, radius)
        curves[case] = lab.each_seed(f"Theorem 4.2, {case}", plan, seeds, work)
        theorem.ours[case, _FOUND] = [losses[-1] for losses in curves[case]]
        for column, printed in ((_CORRECTED, False), (_PRINTED, True)):
            lemma.ours[row, column] = [squared_length(classes, -1 / (width - 1), printed=printed)]
            theorem.ours[case, column] = [least_loss(classes, width, radius, printed=printed)]
    welch = Table("Welch bound: coherence", style=".4f")
    for classes, width in _FRAMES:
        row = f"{classes} in {width} dimensions"
        welch.ours[row, _FOUND] = lab.each_seed(
            f"Frame of {row}", plan, seeds, partial(_least_coherence, plan, classes, width)
        )
        welch.ours[row, "Bound"] = [welch_bound(classes, width)]
    return Findings(
        f"Free features of bounded length under RBL's head, at imbalance ratio {_RATIO}, and free "
        f"unit vectors: {plan.steps} steps, {len(seeds)} seeds.",
        [lemma, theorem, welch],
        [
            _equal("Lemma 4.1 as printed.", lemma, _MEASURED, _PRINTED),
            _equal("Lemma 4.1 with (C − 1) c for C − c.", lemma, _MEASURED, _CORRECTED),
            _equal("Theorem 4.2 as printed, given the right N.", theorem, _FOUND, _PRINTED),
            _equal("Theorem 4.2 with √N, reached under imbalance.", theorem, _FOUND, _CORRECTED),
            _welch_claim(welch),
        ],
        {"losses": _plot(curves, theorem)},
    )


def _equal(statement: str, table: Table, found: str, formula: str) -> Claim:
    gaps = [v - table.mean((row, formula)) for row in table.rows for v in table.ours[row, found]]
    worst = max(gaps, key=abs)
    return Claim.checked(statement, abs(worst) < _TOLERANCE, f"Largest gap: {worst:+.1e}.")


def _welch_claim(table: Table) -> Claim:
    excess = {row: min(table.ours[row, _FOUND]) - table.mean((row, "Bound")) for row in table.rows}
    missed = [row for row, gap in excess.items() if gap > _TOLERANCE]
    return Claim.checked(
        "No frame is below the Welch bound, and only an equiangular tight one meets it.",
        min(excess.values()) > -1e-6 and missed == [_WITHOUT_AN_ETF],
        f"Not met by: {', '.join(missed) or 'none'}.",
    )


def _least_loss(plan: Plan, classes: int, width: int, radius: float, seed: int) -> list[float]:
    counts = (_RATIO ** torch.linspace(1, 0, classes)).round().long()
    labels = torch.arange(classes).repeat_interleave(counts)
    with seeded(seed):
        features = nn.Parameter(torch.randn(len(labels), width) / 10)
        head = RotatedHead(width, counts)
    optimizer = torch.optim.SGD(head.parameters(), lr=0.1)
    # The loss is a mean, so each feature's share of the gradient is small.
    optimizer.add_param_group({"params": [features], "lr": 0.5 * len(labels)})
    losses = []
    for _ in range(plan.steps):
        optimizer.zero_grad()
        loss = F.cross_entropy(head(features), labels)
        loss.backward()
        optimizer.step()
        with torch.no_grad():
            features.copy_(features.renorm(2, 0, radius))
        losses.append(loss.item())
    return losses


def _least_coherence(plan: Plan, classes: int, width: int, seed: int) -> float:
    with seeded(seed):
        frame = nn.Parameter(torch.randn(classes, width, dtype=torch.float64))
    optimizer = torch.optim.Adam([frame])
    for remaining in torch.linspace(1, 0, plan.steps).tolist():
        optimizer.param_groups[0]["lr"] = 0.1 * remaining**2
        optimizer.zero_grad()
        unit = F.normalize(frame)
        # A rising power stands in for the maximum.
        (unit @ unit.T).triu(1).norm(p=4 + 60 * (1 - remaining)).backward()
        optimizer.step()
    return coherence(frame.detach())


def _plot(curves: dict[str, list[list[float]]], theorem: Table) -> Figure:
    figure, panels = new_figure(len(curves), width=11)
    for axes, (case, runs) in zip(panels, curves.items(), strict=True):
        draw_lines(axes, {"Training loss": runs})
        axes.axhline(theorem.mean((case, _CORRECTED)), color=GREY, ls="--", label="Corrected bound")
        axes.axhline(theorem.mean((case, _PRINTED)), color=ORANGE, ls=":", label="As printed")
        axes.set(title=case, xlabel="Step", xscale="log", ylim=(0, 4 * runs[0][-1]))
    add_legend(figure)
    return figure
