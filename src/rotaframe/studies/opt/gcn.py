"""A graph convolutional network on citation graphs."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from rotaframe.models.graph import gcn
from rotaframe.studies.findings import Claim, Findings, Table
from rotaframe.studies.lab import Lab
from rotaframe.studies.opt.feeds import Feed
from rotaframe.studies.opt.graph_files import Graph, read_graph
from rotaframe.studies.opt.trials import (
    BASELINE,
    ROTATED,
    THIN,
    VARIANTS,
    Flags,
    Problem,
    accuracies,
    search,
    settings_tried,
)
from rotaframe.tuning.recipes import Recipe, constant

_NAMES = (BASELINE, "OPT (GS)", "OPT (CP)", "OPT (OGD)", THIN)
# 500 validation nodes choose noisily, so a search can do worse than these.
_UNTUNED = "Baseline, Kipf's settings"
_FULL_MATRIX = ("OPT (GS)", "OPT (CP)")
_PUBLISHED = {"Cora": (81.3, 81.9, 82.0, 82.3), "Pubmed": (79.0, 79.4, 79.4, 79.5), "Citeseer": ()}

# Every space has nine settings. The baseline's starts from Kipf and Welling's.
_SPACES: dict[str, Flags] = {
    BASELINE: {
        "lr": (0.01, 0.02, 0.05),
        "weight_decay": (5e-4, 1e-4, 2.5e-4, 1e-3, 2e-3),
        "length": (1, 0.5, 4),
    },
    THIN: {
        "length": (8, 4, 16),
        "rotation.lr": (0.01, 0.003, 0.03),
        "weight_decay": (5e-4, 5e-3, 2e-2),
        "lr": (0.02, 0.005),
        "rotation.gain": (False, True),
    },
    "OPT (CP)": {
        "length": (8, 4, 16),
        "rotation.lr": (1e-3, 3e-4, 3e-3),
        "weight_decay": (5e-4, 5e-3, 2e-2),
        "lr": (0.02, 0.005),
        "rotation.gain": (False, True),
    },
    "OPT (OGD)": {
        "length": (8, 4, 16),
        "rotation.lr": (0.05, 0.02, 0.15),
        "weight_decay": (5e-4, 5e-3, 2e-2),
        "lr": (0.5, 0.15),
        "rotation.gain": (False, True),
    },
}


@dataclass(frozen=True)
class Plan:
    steps: int
    search_seeds: int
    full_matrix_steps: int
    widest_full_matrix: int
    """The most words for which a d×d rotation is tried."""


PLANS = {"small": Plan(200, 2, 100, 1500), "paper": Plan(200, 5, 200, 4000)}


def run(lab: Lab) -> Findings:
    plan, table, chosen = lab.plan(PLANS), Table("Test accuracy (%)"), {}
    lab.find(*(file for name in _PUBLISHED for file in _files(name)))
    paths = {column: lab.look_for(*_files(column)) for column in _PUBLISHED}
    graphs = {column: read_graph(path) for column, path in paths.items() if path is not None}
    searched = settings_tried(_SPACES[BASELINE]) * plan.search_seeds
    for graph in graphs.values():
        rows = len(_names(graph, plan))
        lab.progress.expect(rows * searched + (rows + 1) * len(lab.seeds(10)))
    for column, figures in _PUBLISHED.items():
        table.quote(column, dict(zip(_NAMES, figures, strict=False)))
        if column not in graphs:
            continue
        graph = graphs[column]
        usual = _problem(column, graph, graph.test, plan.steps)
        table.ours[_UNTUNED, column] = accuracies(lab, usual, {}, lab.seeds(10))
        for name in _names(graph, plan):
            steps = plan.full_matrix_steps if name in _FULL_MATRIX else plan.steps
            validation, test = (_problem(column, graph, n, steps) for n in (graph.val, graph.test))
            # From the identity the two maps agree to first order, and Cayley's is far cheaper.
            tuned_as = "OPT (CP)" if name == "OPT (GS)" else name
            best = search(lab, validation, VARIANTS[tuned_as], _SPACES[tuned_as], plan.search_seeds)
            flags = chosen[f"{column}, {name}"] = best | VARIANTS[name]
            table.ours[name, column] = accuracies(lab, test, flags, lab.seeds(10))
    return Findings(
        f"Kipf and Welling's GCN on the Planetoid splits: {plan.steps} full-batch steps "
        f"({plan.full_matrix_steps} for GS and CP), {len(lab.seeds(10))} seeds. Each method chose "
        f"among {settings_tried(_SPACES[BASELINE])} settings on the validation nodes. "
        "GS took CP's.",
        [table],
        [
            *(_improves(table, column, plan) for column in _PUBLISHED),
            # A search on 500 nodes can leave the baseline worse than it found it.
            table.beats("The thin form improves the GCN.", [THIN], [BASELINE, _UNTUNED]),
            table.beats("OGD and thin beat Kipf's settings.", ["OPT (OGD)", THIN], [_UNTUNED]),
        ],
        details={"chosen": chosen},
    )


def _names(graph: Graph, plan: Plan) -> list[str]:
    is_narrow = graph.features.shape[1] <= plan.widest_full_matrix
    return [name for name in _NAMES if is_narrow or name not in _FULL_MATRIX]


def _improves(table: Table, column: str, plan: Plan) -> Claim:
    claim = table.beats(f"OPT improves {column}.", ROTATED, [BASELINE], [column])
    if plan.full_matrix_steps < plan.steps and any((n, column) in table.ours for n in _FULL_MATRIX):
        return claim.untested("GS and CP had fewer steps than the baseline.")
    return claim


def _files(name: str) -> tuple[str, ...]:
    original = f"ind.{name.lower()}.graph"
    return f"{name.lower()}.npz", original, f"planetoid/{original}"


def _problem(name: str, graph: Graph, held_out: np.ndarray, steps: int) -> Problem:
    features, edges = torch.tensor(graph.features), torch.tensor(graph.edges)
    train, scored = (
        Feed.of_tensor(torch.tensor(n), graph.labels[n]) for n in (graph.train, held_out)
    )
    return Problem(
        f"GCN on {name}",
        partial(gcn, int(graph.labels.max()) + 1, features, edges),
        replace(train, full_batches=steps),
        scored,
        Recipe(1, len(graph.train), 0.01, constant, "none", optimizer="adam"),
        built_in=graph.features.tobytes() + graph.edges.tobytes(),
    )
