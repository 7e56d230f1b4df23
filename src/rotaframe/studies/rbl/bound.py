"""Lemma 4.1, the Welch bound and Theorem 4.2, each beside what optimisation finds."""

import math
from functools import partial
from itertools import islice

import torch
from torch import nn
from torch.nn import functional as F

from rotaframe.compute.seeding import seeded
from rotaframe.errors import counted
from rotaframe.geometry.frames import coherence, simplex, welch_bound
from rotaframe.nn.head import RotatedHead
from rotaframe.studies.findings import Claim, Findings, Table
from rotaframe.studies.lab import Lab, Plan
from rotaframe.studies.plots import line_panels
from rotaframe.studies.rbl.toy import descend_freely

# Classes, width, and the greatest length of a feature.
_SIZES = ((3, 8, 2), (10, 16, 4), (10, 10, 4))
_PROBLEMS = {f"C = {c}, d = {d}, ρ = {radius}": (c, d, radius) for c, d, radius in _SIZES}
# Classes and width. No equiangular tight frame has five vectors in three dimensions.
_FRAMES = {f"{c} in {d} dimensions": (c, d) for c, d in ((3, 2), (4, 3), (6, 3), (5, 3))}
_WITHOUT_AN_ETF = "5 in 3 dimensions"
_RATIO = 100
_TOLERANCE = 1e-3
_MEASURED, _FOUND, _CORRECTED, _PRINTED = "Measured", "Optimised", "Corrected", "As printed"


def squared_length(classes: int, cosine: float, *, printed: bool = False) -> float:
    """Lemma 4.1's N(C, c) = 1 − (1 + (C − 1) c) / C. The paper prints C − c for (C − 1) c."""
    return 1 - (1 + (classes - cosine if printed else (classes - 1) * cosine)) / classes


def least_loss(classes: int, width: int, radius: float, *, printed: bool = False) -> float:
    """Theorem 4.2: log(1 + (C − 1) exp(−C ρ √N / (C − 1))). The paper prints N for √N."""
    length = squared_length(classes, -1 / (width - 1)) ** (1 if printed else 0.5)
    return math.log1p((classes - 1) * math.exp(-classes * radius * length / (classes - 1)))


def run(lab: Lab) -> Findings:
    plan, seeds = lab.plan(steps=(400, 4000)), lab.seeds()
    runs = {f"Theorem 4.2, {k}": partial(_least_loss, plan, *v) for k, v in _PROBLEMS.items()}
    frames = {f"Frame of {k}": partial(_least_coherence, plan, *v) for k, v in _FRAMES.items()}
    found = lab.each_seed({**runs, **frames}, plan, seeds)
    lemma = Table("Lemma 4.1: squared length", style=".4f")
    theorem, panels = Table("Theorem 4.2: least loss", style=".4f"), {}
    for case, (classes, width, radius) in _PROBLEMS.items():
        row, frame = f"C = {classes}, d = {width}", simplex(classes, width)
        lemma.ours[row, _MEASURED] = [float((frame - frame.mean(0)).square().sum(1).mean())]
        theorem.ours[case, _FOUND] = [losses[-1] for losses in found[f"Theorem 4.2, {case}"]]
        panels[case] = {"Training loss": found[f"Theorem 4.2, {case}"]}
        for column, printed in ((_CORRECTED, False), (_PRINTED, True)):
            lemma.ours[row, column] = [squared_length(classes, -1 / (width - 1), printed=printed)]
            theorem.ours[case, column] = [least_loss(classes, width, radius, printed=printed)]
            panels[case][column] = [theorem.ours[case, column] * plan.steps]
    welch = Table("Welch bound: coherence", style=".4f")
    for row, sizes in _FRAMES.items():
        welch.ours[row, _FOUND] = found[f"Frame of {row}"]
        welch.ours[row, "Bound"] = [welch_bound(*sizes)]
    return Findings(
        f"Free features of bounded length under RBL's head, at imbalance ratio {_RATIO}, and free "
        f"unit vectors: {plan.steps} steps, {counted(len(seeds), 'seed')}.",
        [lemma, theorem, welch],
        [
            _equal("Lemma 4.1 as printed.", lemma, _MEASURED, _PRINTED),
            _equal("Lemma 4.1 with (C − 1) c for C − c.", lemma, _MEASURED, _CORRECTED),
            _equal("Theorem 4.2 as printed, given the right N.", theorem, _FOUND, _PRINTED),
            _equal("Theorem 4.2 with √N, reached under imbalance.", theorem, _FOUND, _CORRECTED),
            _welch_claim(welch),
        ],
        {"losses": line_panels(panels, xlabel="Step", xscale="log", ylim=(0, 0.5))},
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
        features, head = torch.randn(len(labels), width) / 10, RotatedHead(width, counts)
    return list(islice(descend_freely(features, labels, head, 0.5, radius), plan.steps))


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
