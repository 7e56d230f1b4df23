"""PointNet on ModelNet."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from rotaframe.models.points import pointnet
from rotaframe.studies.findings import Findings, Table
from rotaframe.studies.lab import Lab
from rotaframe.studies.opt.feeds import Feed
from rotaframe.studies.opt.shape_files import read_clouds
from rotaframe.studies.opt.trials import Problem, accuracies
from rotaframe.studies.opt.variants import BASELINE, CP, GS, OGD, ROTATED, THIN, VARIANTS
from rotaframe.tuning.recipes import Recipe, warm_then_linear

_PUBLISHED = {BASELINE: 87.1, GS: 87.23, CP: 87.81, OGD: 87.86}
_JITTER = 0.01


@dataclass(frozen=True)
class Plan:
    points: int
    epochs: int
    batch_size: int
    rows: tuple[str, ...] = (*_PUBLISHED, THIN)


PLANS = {
    "small": Plan(64, 2, 128),
    # OGD has the poster's largest gain, and needs no d×d matrix.
    "medium": Plan(128, 30, 64, (BASELINE, OGD)),
    "paper": Plan(1024, 250, 32),
}


def run(lab: Lab) -> Findings:
    plan = lab.plan(PLANS)
    path = lab.find("ModelNet40", "ModelNet10", "modelnet10-voxels.npz")
    train, test = read_clouds(path, plan.points)
    classes = int(train.labels.max()) + 1
    problem = Problem(
        "PointNet",
        partial(pointnet, classes),
        Feed.of_tensor(torch.from_numpy(train.points), train.labels, _jittered),
        Feed.of_tensor(torch.from_numpy(test.points), test.labels),
        Recipe(plan.epochs, plan.batch_size, 0.03, warm_then_linear, "none", optimizer="sgd"),
    )
    table = Table("Test accuracy (%)", style=".2f")
    column = "ModelNet40" if path.name == "ModelNet40" else "ModelNet10, for ModelNet40"
    table.quote(column, _PUBLISHED)
    table.ours = lab.run_cells(
        [(row, column) for row in plan.rows],
        lambda row, _: accuracies(lab, problem, VARIANTS[row], lab.seeds()),
    )
    return Findings(
        f"{len(train.labels):,} shapes in {classes} classes, {plan.points} points each: "
        f"{plan.epochs} epochs of SGD, {len(lab.seeds())} seeds. No method was tuned.",
        [table],
        [
            table.beats("OPT improves PointNet.", ROTATED, [BASELINE]),
            table.beats("The thin form improves it.", [THIN], [BASELINE]),
        ],
    )


def _jittered(clouds: Tensor) -> Tensor:
    return clouds + _JITTER * torch.randn_like(clouds)
