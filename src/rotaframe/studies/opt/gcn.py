"""A graph convolutional network on citation graphs."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch

from rotaframe.errors import counted
from rotaframe.models.graph import gcn
from rotaframe.studies.findings import Claim, Findings, Table
from rotaframe.studies.lab import Flags, Lab
from rotaframe.studies.opt.cells import Cell, Search, fill
from rotaframe.studies.opt.feeds import Feed
from rotaframe.studies.opt.graph_files import Graph, read_graph
from rotaframe.studies.opt.trials import Problem
from rotaframe.studies.opt.variants import BASELINE, CP, GS, OGD, ROTATED, THIN, VARIANTS
from rotaframe.tuning.recipes import Recipe, constant

_FILES = {
    name.title(): (f"{name}.npz", f"ind.{name}.graph", f"planetoid/ind.{name}.graph")
    for name in ("cora", "pubmed", "citeseer")
}
# A search on 500 validation nodes is noisy, and can leave the baseline worse than it found it.
_UNTUNED = "Baseline, Kipf's settings"
_FULL_MATRIX = (GS, CP)


def _search(row: str, rotation_rates: tuple[float, ...], rates: tuple[float, ...]) -> Search:
    space: Flags = {"length": (8, 4, 16), "rotation.lr": rotation_rates}
    space |= {"weight_decay": (5e-4, 5e-3, 2e-2), "lr": rates, "rotation.gain": (False, True)}
    return Search.one_at_a_time(VARIANTS[row], space)


# Every search has nine settings. The baseline's starts from Kipf and Welling's.
_PLAIN: Flags = {"lr": (0.01, 0.02, 0.05), "weight_decay": (5e-4, 1e-4, 2.5e-4, 1e-3, 2e-3)}
SEARCHES = {
    BASELINE: Search.one_at_a_time({}, _PLAIN | {"length": (1, 0.5, 4)}),
    # From the identity the two maps agree to first order, and Cayley's is far cheaper.
    **dict.fromkeys(_FULL_MATRIX, _search(CP, (1e-3, 3e-4, 3e-3), (0.02, 0.005))),
    OGD: _search(OGD, (0.05, 0.02, 0.15), (0.5, 0.15)),
    THIN: _search(THIN, (0.01, 0.003, 0.03), (0.02, 0.005)),
}


def run(lab: Lab) -> Findings:
    # A d×d rotation is tried only on a graph of at most `most_words`.
    plan = lab.plan(
        steps=[200], full_matrix_steps=(100, 200), most_words=(1500, 4000), search_seeds=(2, 5)
    )
    lab.find(*(file for files in _FILES.values() for file in files))
    graphs = {n: read_graph(path) for n, files in _FILES.items() if (path := lab.look_for(*files))}
    table, cells, seeds = Table.from_paper("opt-gcn"), {}, lab.seeds(10)
    for name, graph in graphs.items():
        cells[_UNTUNED, name] = Cell(_problem(name, graph, graph.test, plan.steps))
        for row, search in SEARCHES.items():
            steps = plan.full_matrix_steps if row in _FULL_MATRIX else plan.steps
            test, val = (_problem(name, graph, nodes, steps) for nodes in (graph.test, graph.val))
            if row not in _FULL_MATRIX or graph.features.shape[1] <= plan.most_words:
                cells[row, name] = Cell(test, VARIANTS[row], [search], val, plan.search_seeds)
    fill(lab, table, cells, seeds)

    def improves(name: str) -> Claim:
        claim = table.beats(f"OPT improves {name}.", ROTATED, [BASELINE], [name])
        is_shorter = plan.full_matrix_steps < plan.steps
        if is_shorter and any((row, name) in table.ours for row in _FULL_MATRIX):
            return claim.untested("GS and CP had fewer steps than the baseline.")
        return claim

    return Findings(
        f"Kipf and Welling's GCN on the Planetoid splits: {plan.steps} full-batch steps "
        f"({plan.full_matrix_steps} for GS and CP), {counted(len(seeds), 'seed')}. Each method "
        f"chose among {len(SEARCHES[BASELINE])} settings on the validation nodes. GS took CP's.",
        [table],
        [
            *map(improves, _FILES),
            table.beats("The thin form improves the GCN.", [THIN], [BASELINE, _UNTUNED]),
            table.beats("OGD and thin beat Kipf's settings.", [OGD, THIN], [_UNTUNED]),
        ],
    )


def _problem(name: str, graph: Graph, held_out: np.ndarray, steps: int) -> Problem:
    features, edges = torch.as_tensor(graph.features), torch.as_tensor(graph.edges)
    return Problem(
        f"GCN on {name}",
        partial(gcn, int(graph.labels.max()) + 1, features, edges),
        replace(Feed.of_array(graph.train, graph.labels[graph.train]), full_batches=steps),
        Feed.of_array(held_out, graph.labels[held_out]),
        Recipe(1, len(graph.train), 0.01, constant, "none", optimizer="adam"),
        built_in=graph.content,
    )
