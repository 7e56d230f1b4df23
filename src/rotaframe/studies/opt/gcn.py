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
from rotaframe.studies.opt.search import Outcome, Search, details_of
from rotaframe.studies.opt.trials import Problem, accuracies
from rotaframe.studies.opt.variants import BASELINE, CP, GS, OGD, ROTATED, THIN, VARIANTS, Flags
from rotaframe.tuning.recipes import Recipe, constant

_NAMES = (BASELINE, GS, CP, OGD, THIN)
# 500 validation nodes choose noisily, so a search can do worse than these.
_UNTUNED = "Baseline, Kipf's settings"
_FULL_MATRIX = (GS, CP)
_PUBLISHED = {"Cora": (81.3, 81.9, 82.0, 82.3), "Pubmed": (79.0, 79.4, 79.4, 79.5), "Citeseer": ()}


def _search(rotation_rates: tuple[float, ...], rates: tuple[float, ...]) -> Search:
    space: Flags = {"length": (8, 4, 16), "rotation.lr": rotation_rates}
    space |= {"weight_decay": (5e-4, 5e-3, 2e-2), "lr": rates, "rotation.gain": (False, True)}
    return Search.one_at_a_time(space)


# Every search has nine settings. The baseline's starts from Kipf and Welling's.
_DECAYS = (5e-4, 1e-4, 2.5e-4, 1e-3, 2e-3)
SEARCHES = {
    BASELINE: Search.one_at_a_time(
        {"lr": (0.01, 0.02, 0.05), "weight_decay": _DECAYS, "length": (1, 0.5, 4)}
    ),
    THIN: _search((0.01, 0.003, 0.03), (0.02, 0.005)),
    CP: _search((1e-3, 3e-4, 3e-3), (0.02, 0.005)),
    OGD: _search((0.05, 0.02, 0.15), (0.5, 0.15)),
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
    plan, table, seeds = lab.plan(PLANS), Table("Test accuracy (%)"), lab.seeds(10)
    lab.find(*(file for name in _PUBLISHED for file in _files(name)))
    paths = {column: lab.look_for(*_files(column)) for column in _PUBLISHED}
    graphs = {column: read_graph(path) for column, path in paths.items() if path is not None}
    for column, figures in _PUBLISHED.items():
        table.quote(column, dict(zip(_NAMES, figures, strict=False)))
    outcomes: dict[str, Outcome] = {}

    def run_cell(row: str, column: str) -> list[float]:
        graph, steps = graphs[column], plan.full_matrix_steps if row in _FULL_MATRIX else plan.steps
        validation, test = (_problem(column, graph, n, steps) for n in (graph.val, graph.test))
        if row == _UNTUNED:
            return accuracies(lab, test, {}, seeds)
        # From the identity the two maps agree to first order, and Cayley's is far cheaper.
        tuned_as = CP if row == GS else row
        found = SEARCHES[tuned_as].run(lab, validation, VARIANTS[tuned_as], plan.search_seeds)
        found = outcomes[f"{column}, {row}"] = replace(found, best=found.best | VARIANTS[row])
        return accuracies(lab, test, found.best, seeds)

    table.ours = lab.run_cells(
        [(row, column) for column in graphs for row in (_UNTUNED, *_names(graphs[column], plan))],
        run_cell,
        lambda row: len(seeds) + (row != _UNTUNED) * len(SEARCHES[BASELINE]) * plan.search_seeds,
    )
    return Findings(
        f"Kipf and Welling's GCN on the Planetoid splits: {plan.steps} full-batch steps "
        f"({plan.full_matrix_steps} for GS and CP), {len(seeds)} seeds. Each method chose "
        f"among {len(SEARCHES[BASELINE])} settings on the validation nodes. GS took CP's.",
        [table],
        [
            *(_improves(table, column, plan) for column in _PUBLISHED),
            # A search on 500 nodes can leave the baseline worse than it found it.
            table.beats("The thin form improves the GCN.", [THIN], [BASELINE, _UNTUNED]),
            table.beats("OGD and thin beat Kipf's settings.", [OGD, THIN], [_UNTUNED]),
        ],
        details=details_of(outcomes),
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
