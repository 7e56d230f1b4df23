"""The poster's four tables on CIFAR-100. They share their trials."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import nn

from rotaframe.compute.seeding import seeded
from rotaframe.models import networks
from rotaframe.nn.measures import hidden_slots, model_energy
from rotaframe.studies.datasets import CIFAR_100, cut, train_and_test
from rotaframe.studies.findings import Claim, Findings, Table
from rotaframe.studies.lab import Lab
from rotaframe.studies.opt.feeds import Feed
from rotaframe.studies.opt.trials import (
    BASELINE,
    REGULARISED,
    ROTATED,
    THIN,
    VARIANTS,
    Flags,
    Problem,
    errors,
)
from rotaframe.tuning.recipes import RECIPES

_PLAIN_CNNS = {"CNN-6": networks.cnn6, "CNN-9": networks.cnn9, "Wide CNN-9": networks.wide_cnn9}
_RESNETS = {"ResNet-20": networks.resnet20, "ResNet-32": networks.resnet32}
_IMAGENET = "ResNet-18, ImageNet"
_IMAGENET_RECIPE: Flags = {"epochs": 90, "batch_size": 256, "weight_decay": 1e-4}
GS = "OPT (GS)"

_VARIANTS_PUBLISHED = {
    "CNN-6": (37.59, 36.32, 34.82, 34.97, 33.02, 35.67, 34.48, 33.53, 33.33, 34.70),
    "CNN-9": (33.55, 33.24, 32.72, 32.87, 31.03, 32.75, 31.22, 31.28, 31.47, 32.63),
    "ResNet-20": (31.11, 31.06, 30.89, 30.98, 30.49, 30.73, 30.51, 30.47, 30.50, 30.66),
    "ResNet-32": (30.16, 30.05, 29.70, 29.76, 29.34, 29.56, 29.42, 29.31, 29.39, 29.47),
}

_FREE_MAP: Flags = {"rotation.method": "unconstrained"}
_FREE_NEURONS: Flags = {"rotation.train_neurons": True}
ABLATIONS = {
    BASELINE: {},
    "UPT, free neurons": _FREE_MAP | _FREE_NEURONS,
    "UPT": _FREE_MAP,
    "OPT (GS), free neurons": VARIANTS[GS] | _FREE_NEURONS,
    GS: VARIANTS[GS],
}
_ABLATIONS_PUBLISHED = {
    "CNN-6": (37.59, 48.47, 42.61, 37.24, 33.02),
    "CNN-9": (33.55, 46.72, 39.38, 32.95, 31.03),
}

_SAMPLES = {"d/4": 1 / 4, "d/8": 1 / 8, "d/16": 1 / 16, "16": 16, "3": 3, "0": 0}
_SAMPLED_PUBLISHED: dict[str, tuple[float | None, ...]] = {
    "CNN-6": (37.59, 34.97, 33.02, 33.70),
    "Wide CNN-9": (28.03, 25.96, None, 25.59, 28.61, 32.52, 33.03, 45.22, 60.64),
    _IMAGENET: (32.95, 32.50, None, 32.26),
}

# The mean of the neurons' Gaussian, then the published energy and error. The last diverged.
_MEANS = {
    0.0: (3.5109, 32.49),
    1e-3: (3.5117, 33.11),
    1e-2: (3.5160, 39.51),
    2e-2: (3.5531, 53.89),
    3e-2: (3.6761, None),
}


@dataclass(frozen=True)
class Plan:
    classes: int = 100
    size: int = 32
    epochs: int = RECIPES["opt"].epochs
    batch_size: int = RECIPES["opt"].batch_size
    lr: float = RECIPES["opt"].lr
    round_steps: int = 750
    is_whole: bool = True
    """If not, other networks than CNN-6 get only the baseline and the thin form, or no run."""


PLANS = {"small": Plan(10, 16, epochs=2, lr=0.02, round_steps=8, is_whole=False), "paper": Plan()}


def variants(lab: Lab) -> Findings:
    bench = _Bench(lab)
    for network, figures in _VARIANTS_PUBLISHED.items():
        names = VARIANTS if bench.runs_everything_on(network) else (BASELINE, THIN)
        bench.table.quote(network, dict(zip(VARIANTS, figures, strict=False)))
        bench.add(network, {name: VARIANTS[name] for name in names})
    bench.run()
    beats = bench.table.beats
    return bench.findings(
        beats("OPT improves CNNs and ResNets.", ROTATED, [BASELINE]),
        beats("The thin form improves them.", [THIN], [BASELINE]),
        beats("The regularisers improve them.", REGULARISED, [BASELINE]),
        beats("GS beats the regularisers.", [GS], REGULARISED),
    )


def ablation(lab: Lab) -> Findings:
    bench = _Bench(lab)
    for network, figures in _ABLATIONS_PUBLISHED.items():
        bench.table.quote(network, dict(zip(ABLATIONS, figures, strict=True)))
        if bench.runs_everything_on(network):
            bench.add(network, ABLATIONS)
    bench.run()
    return bench.findings(*ablation_claims(bench.table))


def ablation_claims(table: Table) -> list[Claim]:
    return [
        table.beats("The map must be orthogonal.", [GS], ["UPT"]),
        table.beats("The neurons must be fixed.", [GS], ["OPT (GS), free neurons"]),
    ]


def published_error(row: str) -> float | None:
    """On CNN-6, for a row of the ablation or for S-OPT at p = d/4."""
    figures = dict(zip(ABLATIONS, _ABLATIONS_PUBLISHED["CNN-6"], strict=True))
    return (figures | {"S-OPT, p = d/4": _SAMPLED_PUBLISHED["CNN-6"][-1]})[row]


def sampled(lab: Lab) -> Findings:
    bench = _Bench(lab)
    rounds = VARIANTS[GS] | {"rotation.round_steps": bench.plan.round_steps}
    by_size = {f"S-OPT, p = {p}": rounds | {"rotation.sample": n} for p, n in _SAMPLES.items()}
    rows = {name: VARIANTS[name] for name in (BASELINE, "HS-MHE", GS)} | by_size
    for network, figures in _SAMPLED_PUBLISHED.items():
        bench.table.quote(network, dict(zip(rows, figures, strict=False)))
        can_run = network != _IMAGENET or lab.look_for("imagenet") is not None
        if can_run and bench.runs_everything_on(network):
            published = [row for row in rows if (row, network) in bench.table.published]
            bench.add(network, rows if network == "CNN-6" else {r: rows[r] for r in published})
    bench.run()
    quarter, *smaller = by_size
    return bench.findings(
        bench.table.beats("S-OPT at p = d/4 beats the baseline.", [quarter], [BASELINE]),
        bench.table.beats("A smaller p is worse.", [quarter], smaller),
    )


def energy(lab: Lab) -> Findings:
    bench = _Bench(lab)
    energies = Table("Energy of CNN-6's neurons", style=".4f")
    # The thin form reaches the same networks as GS for a fraction of the work.
    flags = VARIANTS[GS if bench.plan.is_whole else THIN]
    plain = bench.problem("CNN-6")
    lab.progress.expect(len(_MEANS) * len(lab.seeds()))
    for mean, (published_energy, published_error) in _MEANS.items():
        row = f"Mean {mean:g}"
        energies.quote("32 px", {row: published_energy})
        energies.ours[row, "32 px"] = [_initial_energy(mean, seed) for seed in lab.seeds()]
        network = partial(_shifted, plain.network, mean)
        problem = replace(plain, name=f"CNN-6, mean {mean}", network=network) if mean else plain
        bench.table.quote("CNN-6", {row: published_error})
        bench.table.ours[row, "CNN-6"] = errors(lab, problem, flags, lab.seeds())
    lowest, _, *higher = energies.rows
    lower = bench.table.beats("A lower initial energy gives a lower error.", [lowest], higher)
    confound = "The mean also gives a layer's neurons a shared component, which may be the cause."
    return bench.findings(
        energies.beats("A larger mean raises the energy.", higher, [lowest]),
        lower.untested(confound, "not tested"),
        others=[energies],
    )


class _Bench:
    """CIFAR-100 at the lab's scale, and a table of errors on it."""

    def __init__(self, lab: Lab) -> None:
        self.lab, self.plan = lab, lab.plan(PLANS)
        splits = train_and_test(lab.find(*CIFAR_100))
        self.train, self.test = (cut(split, classes=self.plan.classes) for split in splits)
        self.table = Table("Test error (%)", lower_is_better=True, style=".2f")
        self._rows: dict[str, dict[str, Flags]] = {}

    def runs_everything_on(self, network: str) -> bool:
        return self.plan.is_whole or network == "CNN-6"

    def add(self, network: str, rows: dict[str, Flags]) -> None:
        self._rows[network] = rows
        self.lab.progress.expect(len(rows) * len(self.lab.seeds()))

    def run(self) -> None:
        for network, rows in self._rows.items():
            problem = self.problem(network)
            for row, flags in rows.items():
                self.table.ours[row, network] = errors(self.lab, problem, flags, self.lab.seeds())

    def problem(self, name: str) -> Problem:
        plan, train, test = self.plan, self.train, self.test
        recipe = replace(RECIPES["opt"], epochs=plan.epochs, batch_size=plan.batch_size, lr=plan.lr)
        size, build = plan.size, _RESNETS.get(name, networks.resnet18)
        if name in _PLAIN_CNNS:
            build = partial(_PLAIN_CNNS[name], size=size)
        elif name == _IMAGENET:
            train, test = train_and_test(self.lab.find("imagenet"))
            size, recipe = 224, replace(recipe, **_IMAGENET_RECIPE)
        return Problem(
            name,
            partial(build, len(train.classes)),
            Feed.of_images(train, size, recipe.augment),
            Feed.of_images(test, size),
            recipe,
        )

    def findings(self, *claims: Claim, others: Iterable[Table] = ()) -> Findings:
        plan = self.plan
        setup = (
            f"{len(self.train):,} images of {len(self.train.classes)} CIFAR-100 classes at "
            f"{plan.size} px: {plan.epochs} epochs of the poster's SGD from a rate of {plan.lr}, "
            f"{len(self.lab.seeds())} seeds. No method was tuned."
        )
        return Findings(setup, [self.table, *others], list(claims))


@torch.no_grad()
def _shifted(draw: Callable[[], nn.Sequential], mean: float) -> nn.Sequential:
    network = draw()
    for slot in hidden_slots(network):
        slot.weight.add_(mean)
    return network


@torch.no_grad()
def _initial_energy(mean: float, seed: int) -> float:
    with seeded(seed):
        return float(model_energy(_shifted(networks.cnn6, mean), half_space=True))
