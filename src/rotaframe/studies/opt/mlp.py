"""The poster's MNIST table: two starts, six maps and three regularisers."""

from functools import partial
from itertools import product

import numpy as np
import torch
from torch import nn

from rotaframe.data.samples import Samples
from rotaframe.data.splits import rank_within_class
from rotaframe.errors import counted
from rotaframe.models.networks import mlp
from rotaframe.studies.datasets import hold_out, train_and_test
from rotaframe.studies.findings import Findings, Table
from rotaframe.studies.lab import Flags, Lab
from rotaframe.studies.opt.cells import Cell, Search, fill
from rotaframe.studies.opt.feeds import Feed
from rotaframe.studies.opt.trials import Problem, by_sgd
from rotaframe.studies.opt.variants import BASELINE, CP, GS, REGULARISED, ROTATED, THIN, VARIANTS

_XAVIER, _NORMAL = "MLP-X", "MLP-N"
_VALIDATION_SHARE = 1 / 6
_NORMAL_DEVIATION = 0.25


def _search(row: str, rates: tuple[float, ...]) -> Search:
    space: Flags = {"rotation.lr": rates, "length": (2, 1.4), "weight_decay": (3e-3, 1e-3)}
    space |= {"lr": (0.2, 0.4), "rotation.gain": (False, True)}
    return Search.one_at_a_time(VARIANTS[row], space)


# Every search has seven settings.
_PLAIN: Flags = {"lr": (0.5, 0.25, 0.8), "weight_decay": (5e-4, 2.5e-4, 1e-4)}
SEARCHES = {
    BASELINE: Search.one_at_a_time({}, _PLAIN | {"length": (1, 0.5, 2)}),
    # From the identity these agree with Cayley's map to first order, Löwdin's at twice the rate.
    **dict.fromkeys([GS, "OPT (HR)", "OPT (LS)", CP], _search(CP, (0.3, 0.1, 0.6))),
    "OPT (OGD)": _search("OPT (OGD)", (0.3, 0.1, 0.6)),
    "OPT (OR)": _search("OPT (OR)", (0.1, 0.03, 0.3)),
    THIN: _search(THIN, (2, 0.7, 4)),
}


def run(lab: Lab) -> Findings:
    plan = lab.plan(epochs=(8, 100), batch_size=(500, 100), search_seeds=(1, 3))
    train, test = train_and_test(lab.find("mnist.npz", "mnist", "MNIST/raw"))
    is_held = rank_within_class(train.labels, 0) < _VALIDATION_SHARE * train.counts[train.labels]
    feeds = [(_feed(a), _feed(b)) for a, b in ((train, test), hold_out(train, is_held))]
    recipe = by_sgd(plan.epochs, plan.batch_size, 0.1)

    def cell(row: str, start: str) -> Cell:
        problem, val = (Problem(start, partial(_network, start), *each, recipe) for each in feeds)
        searches = [SEARCHES.get(row, SEARCHES[BASELINE])]
        if row in REGULARISED:
            searches.append(Search.one_at_a_time(VARIANTS[row], {"penalty_weight": (1, 0.1, 10)}))
        adapt = _at_twice_the_rate if row == "OPT (LS)" else dict
        return Cell(problem, VARIANTS[row], searches, val, plan.search_seeds, adapt)

    table = Table.from_paper("opt-mlp")
    with_normal_start = VARIANTS if lab.scale == "paper" else (BASELINE, THIN)
    places = [*product(VARIANTS, [_XAVIER]), *product(with_normal_start, [_NORMAL])]
    fill(lab, table, {place: cell(*place) for place in places}, lab.seeds())
    return Findings(
        f"784-256-256-10 on {len(train):,} images: {plan.epochs} epochs of SGD in batches of "
        f"{plan.batch_size}, {counted(len(lab.seeds()), 'seed')}. The baseline and each map chose "
        f"among {len(SEARCHES[CP])} settings on a sixth of the training set. GS, HR and LS took "
        "CP's; the regularisers took the baseline's, and chose among 3 weights. MLP-X starts from "
        f"Xavier's draw and MLP-N, by our guess, from a deviation of {_NORMAL_DEVIATION}. The "
        "search may scale either.",
        [table],
        [
            table.beats("OPT improves the Xavier MLP.", ROTATED, [BASELINE], [_XAVIER]),
            table.beats("OPT improves the normal MLP.", ROTATED, [BASELINE], [_NORMAL]),
            table.beats("The thin form improves the MLP.", [THIN], [BASELINE]),
            table.beats("The regularisers improve the MLP.", REGULARISED, [BASELINE], [_XAVIER]),
            table.beats("GS beats the regularisers.", [GS], REGULARISED, [_XAVIER]),
        ],
    )


def _at_twice_the_rate(flags: Flags) -> Flags:
    return flags | {"rotation.lr": 2 * flags["rotation.lr"]}


def _network(start: str) -> nn.Sequential:
    network = mlp()
    for layer in network[0].modules() if start == _NORMAL else ():
        if isinstance(layer, nn.Linear):
            nn.init.normal_(layer.weight, std=_NORMAL_DEVIATION)
    return network


def _feed(samples: Samples) -> Feed:
    pixels = np.stack([np.asarray(picture.open())[..., 0] for picture in samples.pictures])
    return Feed.of_array(torch.from_numpy(pixels) / 255, samples.labels)
