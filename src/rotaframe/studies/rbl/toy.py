"""Figures 1, 2 and 6: three classes whose features lie in a plane."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import chain, product
from typing import Any, Literal

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor, nn
from torch.nn import functional as F

from rotaframe.compute.seeding import seeded
from rotaframe.errors import counted
from rotaframe.geometry.statistics import class_means
from rotaframe.nn.head import RotatedHead
from rotaframe.studies.findings import Claim, Findings, Table
from rotaframe.studies.lab import Lab, Plan
from rotaframe.studies.plots import COLOURS

Picture = dict[str, Any]
"""A title, (N, 2) features, their labels and the (3, 2) class vectors."""

_LONG_TAIL, _BALANCED = (100, 10, 1), (30, 30, 30)
_LINEAR, _SKEWED, _RBL = "Linear, 30/30/30", "Linear, 100/10/1", "RBL, 100/10/1"
_FREE_FEATURES = {_LINEAR: _BALANCED, _SKEWED: _LONG_TAIL, _RBL: _LONG_TAIL}
_RADII = {"In a ball (Figure 2)": 1.5, "Unbounded (Figure 6)": math.inf}
_EVEN_WITHIN = 1.0

_BLOB_COUNTS, _BLOB_WIDTH, _HELD_OUT, _EPOCHS = (200, 40, 8), 8, (1000, 1000, 1000), 30
_HEADS: dict[str, Literal["fixed", "thin"]] = {"Fixed": "fixed", "RBL": "thin"}
_LUCKY, _UNLUCKY, _GAP = "Best start", "Worst start", "Gap"


def run(lab: Lab) -> Findings:
    plan, seeds = lab.plan(steps=(600, 5000), starts=(6, 24)), lab.seeds(8)
    runs = {f"Figure 1, {name}": partial(_try_starts, plan, name) for name in _HEADS}
    for column, radius in _RADII.items():
        runs |= {f"{column}, {n}": partial(_move_features, plan, n, radius) for n in _FREE_FEATURES}
    found = lab.each_seed(runs, plan, seeds)
    starts = Table("Figure 1: test accuracy (%)")
    for name, column in product(_HEADS, (_LUCKY, _UNLUCKY, _GAP)):
        starts.ours[name, column] = [each[column] for each in found[f"Figure 1, {name}"]]
    angles = Table("Worst angle's distance from 120°", lower_is_better=True)
    for column, name in product(_RADII, _FREE_FEATURES):
        angles.ours[name, column] = [each["error"] for each in found[f"{column}, {name}"]]
    plots = {
        f"figure-{n}": _plot([found[k][0]["pictures"] for k in found if f"Figure {n}" in k])
        for n in (1, 2, 6)
    }
    return Findings(
        f"Figure 1: a two-layer network on Gaussian classes of {_BLOB_COUNTS} samples, for "
        f"{_EPOCHS} epochs from {plan.starts} turns of the frame; validation data picks the best "
        f"and the worst. Figures 2 and 6: {plan.steps} steps on free features. "
        f"{counted(len(seeds), 'seed')}. The paper has plots only.",
        [starts, angles],
        _claims(starts, angles),
        plots,
    )


def _claims(starts: Table, angles: Table) -> list[Claim]:
    in_a_ball, unbounded = _RADII

    def is_even(statement: str, row: str) -> Claim:
        worst = max(angles.ours[row, in_a_ball])
        return Claim.checked(statement, worst < _EVEN_WITHIN, f"At worst {worst:.2f}° from even.")

    of_fixed = Table("", ours={(c, "Fixed"): starts.ours["Fixed", c] for c in (_LUCKY, _UNLUCKY)})
    return [
        of_fixed.beats("The frame's start changes Fixed's accuracy.", [_LUCKY], [_UNLUCKY]),
        starts.beats("It changes Fixed's more than RBL's.", ["Fixed"], ["RBL"], [_GAP]),
        is_even("Balanced classes collapse onto an even frame.", _LINEAR),
        is_even("RBL's do so under imbalance.", _RBL),
        angles.beats("Unbounded, RBL's stay the more even.", [_RBL], [_SKEWED], [unbounded]),
    ]


def descend_freely(
    features: Tensor, labels: Tensor, head: nn.Module, rate: float, radius: float
) -> Iterator[float]:
    """Steps of descent on a head and its (N, d) features, each of which yields its loss.

    The features are kept in a ball, and so are the class vectors of a plain head.
    """
    optimizer = torch.optim.SGD(head.parameters(), lr=0.1)
    # The loss is a mean, so each feature's share of the gradient is small.
    optimizer.add_param_group({"params": [features.requires_grad_()], "lr": rate * len(labels)})
    while True:
        optimizer.zero_grad()
        (loss := F.cross_entropy(head(features), labels)).backward()
        optimizer.step()
        for rows in [features, head.weight] if isinstance(head, nn.Linear) else [features]:
            rows.data.mul_((radius / rows.data.norm(dim=1, keepdim=True)).clamp(max=1))
        yield loss.item()


def _move_features(plan: Plan, name: str, radius: float, seed: int) -> dict[str, Any]:
    counts = torch.tensor(_FREE_FEATURES[name])
    labels = torch.arange(3).repeat_interleave(counts)
    with seeded(seed):
        features = torch.randn(len(labels), 2) / 2
        head = RotatedHead(2, counts, frame="tight") if name == _RBL else nn.Linear(2, 3, False)
    pictures, descent = [], descend_freely(features, labels, head, 0.1, radius)
    for step in range(plan.steps + 1):
        if step in (0, 5, 30, plan.steps):
            pictures.append(_picture(f"{name}: step {step}", features, labels, head.weight))
        next(descent)
    means = F.normalize(class_means(features.detach(), labels, 3))
    angles = (means * means.roll(1, 0)).sum(1).clamp(-1, 1).acos().rad2deg()
    return {"error": float((angles - 120).abs().max()), "pictures": pictures}


def _try_starts(plan: Plan, name: str, seed: int) -> dict[str, Any]:
    with seeded(seed):
        centres = 2 * F.normalize(torch.randn(3, _BLOB_WIDTH))
        train, val, test = (_blobs(centres, each) for each in (_BLOB_COUNTS, _HELD_OUT, _HELD_OUT))
    turns = torch.arange(plan.starts) * 2 * math.pi / plan.starts
    networks = [_train_from(float(turn), name, train, seed) for turn in turns]
    networks.sort(key=lambda network: _accuracy(network, *val))
    ends = {_LUCKY: networks[-1], _UNLUCKY: networks[0]}
    found = {end: _accuracy(network, *test) for end, network in ends.items()}
    pictures = [
        _picture(f"{name}, {end.lower()}: {found[end]:.1f}%", body(train[0]), train[1], head.weight)
        for end, (body, head) in ends.items()
    ]
    return found | {_GAP: found[_LUCKY] - found[_UNLUCKY], "pictures": pictures}


def _train_from(turn: float, name: str, train: tuple[Tensor, Tensor], seed: int) -> nn.Sequential:
    """Only the frame's turn differs between the runs of one seed."""
    inputs, labels = train
    with seeded(seed):
        body = nn.Sequential(nn.Linear(_BLOB_WIDTH, 16), nn.ReLU(), nn.Linear(16, 2))
        head = RotatedHead(2, _BLOB_COUNTS, method=_HEADS[name], frame="tight")
        cos, sin = math.cos(turn), math.sin(turn)
        head.rotation.assign(torch.tensor([[cos, sin], [-sin, cos]]))
        network = nn.Sequential(body, head)
        optimizer = torch.optim.SGD(network.parameters(), lr=0.05, momentum=0.9)
        for rows in chain(*(torch.randperm(len(labels)).split(64) for _ in range(_EPOCHS))):
            optimizer.zero_grad()
            F.cross_entropy(network(inputs[rows]), labels[rows]).backward()
            optimizer.step()
    return network.eval().requires_grad_(False)


def _blobs(centres: Tensor, counts: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    labels = torch.arange(3).repeat_interleave(torch.tensor(counts))
    return centres[labels] + torch.randn(len(labels), _BLOB_WIDTH), labels


def _accuracy(network: nn.Module, inputs: Tensor, labels: Tensor) -> float:
    return 100 * float((network(inputs).argmax(1) == labels).float().mean())


def _picture(title: str, features: Tensor, labels: Tensor, vectors: Any) -> Picture:
    tensors = {"features": features, "labels": labels, "vectors": vectors}
    return {"title": title} | {name: tensor.tolist() for name, tensor in tensors.items()}


def _plot(rows: list[list[Picture]]) -> Figure:
    figure = Figure(figsize=(3 * len(rows[0]), 3.1 * len(rows)), layout="constrained")
    for panels, pictures in zip(figure.subplots(len(rows), len(rows[0])), rows, strict=True):
        for axes, picture in zip(panels, pictures, strict=True):
            _draw(axes, picture)
    figure.supxlabel("Dots: features. Lines: directions of the class vectors.", fontsize=10)
    return figure


def _draw(axes: Axes, picture: Picture) -> None:
    features = torch.tensor(picture["features"])
    reach = 1.1 * float(features.norm(dim=1).max())
    colours = [COLOURS[label] for label in picture["labels"]]
    axes.scatter(features[:, 0], features[:, 1], c=colours, s=22, alpha=0.6)
    ends = reach * F.normalize(torch.tensor(picture["vectors"]))
    for (x, y), colour in zip(ends.tolist(), COLOURS, strict=False):
        axes.plot([0, x], [0, y], color=colour)
    axes.set(xlim=(-reach, reach), ylim=(-reach, reach), aspect="equal")
    axes.set_title(picture["title"], fontsize=10)
