"""The poster's MNIST table: two starts, six maps and three regularisers."""

from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np
import torch
from torch import nn

from rotaframe.data.samples import Samples
from rotaframe.data.splits import rank_within_class
from rotaframe.models.networks import mlp
from rotaframe.studies.datasets import train_and_test
from rotaframe.studies.findings import Findings, Table
from rotaframe.studies.lab import Lab
from rotaframe.studies.opt.feeds import Feed
from rotaframe.studies.opt.search import Outcome, Search, details_of
from rotaframe.studies.opt.trials import Problem, errors
from rotaframe.studies.opt.variants import (
    BASELINE,
    CP,
    GS,
    OGD,
    REGULARISED,
    ROTATED,
    THIN,
    VARIANTS,
    Flags,
)
from rotaframe.tuning.recipes import Recipe, warm_then_linear

_XAVIER, _NORMAL = "MLP-X", "MLP-N"
_PUBLISHED = {
    _XAVIER: (2.14, 1.93, None, 1.88, 1.45, 1.60, 1.54, 1.49, 1.56, 1.78),
    _NORMAL: (6.05, 5.78, None, 5.57, 5.11, 5.31, 5.32, 5.14, 5.38, 5.41),
}
_VALIDATION_SHARE = 1 / 6
_NORMAL_DEVIATION = 0.25

# Every search has seven settings.
_PLAIN = Search.one_at_a_time(
    {"lr": (0.5, 0.25, 0.8), "weight_decay": (5e-4, 2.5e-4, 1e-4), "length": (1, 0.5, 2)}
)
_WEIGHTED = Search.one_at_a_time({"penalty_weight": (1, 0.1, 10)})
_TURNED: Flags = {
    "length": (2, 1.4),
    "weight_decay": (3e-3, 1e-3),
    "lr": (0.2, 0.4),
    "rotation.gain": (False, True),
}
_RATES = {
    CP: (0.3, 0.1, 0.6),
    OGD: (0.3, 0.1, 0.6),
    "OPT (OR)": (0.1, 0.03, 0.3),
    THIN: (2, 0.7, 4),
}
SEARCHES = {BASELINE: _PLAIN} | {
    row: Search.one_at_a_time({"rotation.lr": rates, **_TURNED}) for row, rates in _RATES.items()
}
# From the identity these agree with Cayley's map to first order, at so many times its rate.
_RATE_AGAINST_CAYLEY = {GS: 1, "OPT (HR)": 1, "OPT (LS)": 2}


@dataclass(frozen=True)
class Plan:
    epochs: int
    batch_size: int
    search_seeds: int
    with_normal_start: tuple[str, ...]


PLANS = {
    "small": Plan(8, 500, 1, (BASELINE, THIN)),
    "paper": Plan(100, 100, 3, tuple(VARIANTS)),
}


def run(lab: Lab) -> Findings:
    plan = lab.plan(PLANS)
    train, test = train_and_test(lab.find("mnist.npz", "mnist", "MNIST/raw"))
    whole, tested = _samples(train), _samples(test)
    is_held = rank_within_class(train.labels, 0) < _VALIDATION_SHARE * train.counts[train.labels]
    parts = [_samples(train.take(np.flatnonzero(rows))) for rows in (~is_held, is_held)]
    recipe = Recipe(plan.epochs, plan.batch_size, 0.1, warm_then_linear, "none", optimizer="sgd")
    table = Table("Test error (%)", lower_is_better=True, style=".2f")
    for start, figures in _PUBLISHED.items():
        table.quote(start, dict(zip(VARIANTS, figures, strict=False)))
    outcomes: dict[str, Outcome] = {}

    def run_cell(row: str, start: str) -> list[float]:
        problem = partial(Problem, start, partial(_network, start), recipe=recipe)
        found = outcomes[f"{start}, {row}"] = _tune(lab, problem(*parts), row, plan.search_seeds)
        return errors(lab, problem(whole, tested), found.best, lab.seeds())

    def trials(row: str) -> int:
        settings = len(_PLAIN) + (len(_WEIGHTED) if row in REGULARISED else 0)
        return settings * plan.search_seeds + len(lab.seeds())

    places = [*product(VARIANTS, [_XAVIER]), *product(plan.with_normal_start, [_NORMAL])]
    table.ours = lab.run_cells(places, run_cell, trials)
    return Findings(
        f"784-256-256-10 on {len(train):,} images: {plan.epochs} epochs of SGD in batches of "
        f"{plan.batch_size}, {len(lab.seeds())} seeds. The baseline and each map chose among "
        f"{len(_PLAIN)} settings on a sixth of the training set. GS, HR and LS took "
        "CP's; the regularisers took the baseline's, and chose among 3 weights. MLP-X starts from "
        f"Xavier's draw and MLP-N, by our guess, from a deviation of {_NORMAL_DEVIATION}. "
        "The search may scale either.",
        [table],
        [
            table.beats("OPT improves the Xavier MLP.", ROTATED, [BASELINE], [_XAVIER]),
            table.beats("OPT improves the normal MLP.", ROTATED, [BASELINE], [_NORMAL]),
            table.beats("The thin form improves the MLP.", [THIN], [BASELINE]),
            table.beats("The regularisers improve the MLP.", REGULARISED, [BASELINE], [_XAVIER]),
            table.beats("GS beats the regularisers.", [GS], REGULARISED, [_XAVIER]),
        ],
        details=details_of(outcomes),
    )


def _tune(lab: Lab, validation: Problem, row: str, seeds: int) -> Outcome:
    if row in _RATE_AGAINST_CAYLEY:
        cayley = _tune(lab, validation, CP, seeds).best
        rate = _RATE_AGAINST_CAYLEY[row] * cayley["rotation.lr"]
        return Outcome(cayley | VARIANTS[row] | {"rotation.lr": rate}, tried=[])
    if row in REGULARISED:
        plain = _tune(lab, validation, BASELINE, seeds).best
        return _WEIGHTED.run(lab, validation, plain | VARIANTS[row], seeds)
    return SEARCHES[row].run(lab, validation, VARIANTS[row], seeds)


def _network(start: str) -> nn.Sequential:
    network = mlp()
    for layer in network[0].modules() if start == _NORMAL else ():
        if isinstance(layer, nn.Linear):
            nn.init.normal_(layer.weight, std=_NORMAL_DEVIATION)
    return network


def _samples(samples: Samples) -> Feed:
    pixels = np.stack([np.asarray(picture.open())[..., 0] for picture in samples.pictures])
    return Feed.of_tensor(torch.from_numpy(pixels) / 255, samples.labels)
