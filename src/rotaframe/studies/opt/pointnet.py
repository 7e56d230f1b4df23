"""PointNet on ModelNet."""

from functools import partial

import torch
from torch import Tensor

from rotaframe.errors import counted
from rotaframe.models.points import pointnet
from rotaframe.studies.findings import Findings, Table
from rotaframe.studies.lab import Lab
from rotaframe.studies.opt.cells import Cell, fill
from rotaframe.studies.opt.feeds import Feed
from rotaframe.studies.opt.shape_files import read_clouds
from rotaframe.studies.opt.trials import Problem, by_sgd
from rotaframe.studies.opt.variants import BASELINE, CP, GS, OGD, ROTATED, THIN, VARIANTS

_JITTER = 0.01


def run(lab: Lab) -> Findings:
    plan = lab.plan(points=(64, 128, 1024), epochs=(2, 30, 250), batch_size=(128, 64, 32))
    # OGD has the poster's largest gain, and needs no d×d matrix.
    rows = (BASELINE, OGD) if lab.scale == "medium" else (BASELINE, GS, CP, OGD, THIN)
    path = lab.find("ModelNet40", "ModelNet10", "modelnet10-voxels.npz")
    train, test = read_clouds(path, plan.points)
    classes, recipe = int(train.labels.max()) + 1, by_sgd(plan.epochs, plan.batch_size, 0.03)
    feeds = Feed.of_array(*train, _jittered), Feed.of_array(*test)
    problem = Problem("PointNet", partial(pointnet, classes), *feeds, recipe)
    column = "ModelNet40" if path.name == "ModelNet40" else "ModelNet10, for ModelNet40"
    table = Table.from_paper("opt-pointnet", column)
    fill(lab, table, {(row, column): Cell(problem, VARIANTS[row]) for row in rows}, lab.seeds())
    return Findings(
        f"{len(train.labels):,} shapes in {classes} classes, {plan.points} points each: "
        f"{plan.epochs} epochs of SGD, {counted(len(lab.seeds()), 'seed')}. No method was tuned.",
        [table],
        [
            table.beats("OPT improves PointNet.", ROTATED, [BASELINE]),
            table.beats("The thin form improves it.", [THIN], [BASELINE]),
        ],
    )


def _jittered(clouds: Tensor) -> Tensor:
    return clouds + _JITTER * torch.randn_like(clouds)
