"""The poster's four tables on CIFAR-100. They share their trials."""

import math
import re
from collections.abc import Container, Iterable
from dataclasses import dataclass, replace
from functools import cache, partial

import torch
from torch import nn

from rotaframe.compute.seeding import seeded
from rotaframe.models import networks
from rotaframe.nn.measures import hidden_slots, model_energy
from rotaframe.studies.datasets import CIFAR_100, cut, train_and_test
from rotaframe.studies.findings import Claim, Findings, Place, Table
from rotaframe.studies.lab import Lab
from rotaframe.studies.opt.candidates import as_published
from rotaframe.studies.opt.trials import Problem, histories
from rotaframe.studies.opt.variants import BASELINE, GS, REGULARISED, ROTATED, THIN, VARIANTS, Flags
from rotaframe.studies.plots import against_the_first_row, learning_curves
from rotaframe.tuning.checkpoint import History
from rotaframe.tuning.recipes import OPT_POSTER

Errors = tuple[float | None, ...]

_PLAIN_CNNS = {"CNN-6": networks.cnn6, "CNN-9": networks.cnn9, "Wide CNN-9": networks.wide_cnn9}
_RESNETS = {"ResNet-20": networks.resnet20, "ResNet-32": networks.resnet32}
_IMAGENET = "ResNet-18, ImageNet"
_IMAGENET_RECIPE: Flags = {"epochs": 90, "steps": 0, "batch_size": 256, "weight_decay": 1e-4}
STEPS_FOR_SAMPLED = 4
"""The authors ran S-OPT for this many times the others' steps."""
_CURVES = {"loss": "Training loss", "error": "Test error (%)"}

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
_SAMPLED_PUBLISHED: dict[str, Errors] = {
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
    steps: int = 75_000
    lr: float = OPT_POSTER.lr
    round_steps: int = 750
    is_whole: bool = True
    """If not, rotations have `rotate`'s settings, since the authors' barely turn in a short run.
    Other networks than CNN-6 then get only the baseline and the thin form, or no run."""


PLANS = {"small": Plan(10, 16, steps=78, lr=0.02, round_steps=8, is_whole=False), "paper": Plan()}


def variants(lab: Lab) -> Findings:
    cifar = _Experiment(lab)
    for network, figures in _VARIANTS_PUBLISHED.items():
        cifar.add(network, VARIANTS, figures, always=(BASELINE, THIN))
    cifar.run()
    beats = cifar.table.beats
    return cifar.findings(
        beats("OPT improves CNNs and ResNets.", ROTATED, [BASELINE]),
        beats("The thin form improves them.", [THIN], [BASELINE]),
        beats("The regularisers improve them.", REGULARISED, [BASELINE]),
        beats("GS beats the regularisers.", [GS], REGULARISED),
    )


def ablation(lab: Lab) -> Findings:
    cifar = _Experiment(lab)
    for network, figures in _ABLATIONS_PUBLISHED.items():
        cifar.add(network, ABLATIONS, figures)
    cifar.run()
    return cifar.findings(*ablation_claims(cifar.table))


def ablation_claims(table: Table) -> list[Claim]:
    return [
        table.beats("The map must be orthogonal.", [GS], ["UPT"]),
        table.beats("The neurons must be fixed.", [GS], ["OPT (GS), free neurons"]),
    ]


def published_error(row: str) -> float | None:
    """On CNN-6, for a row of the ablation or for S-OPT at p = d/4."""
    figures = dict(zip(ABLATIONS, _ABLATIONS_PUBLISHED["CNN-6"], strict=True))
    return (figures | {"S-OPT, p = d/4": _SAMPLED_PUBLISHED["CNN-6"][-1]}).get(row)


def sampled(lab: Lab) -> Findings:
    cifar = _Experiment(lab)
    rounds = VARIANTS[GS] | {"rotation.round_steps": cifar.plan.round_steps}
    by_size = {f"S-OPT, p = {p}": rounds | {"rotation.sample": n} for p, n in _SAMPLES.items()}
    rows = {name: VARIANTS[name] for name in (BASELINE, "HS-MHE", GS)} | by_size
    for network, figures in _SAMPLED_PUBLISHED.items():
        cifar.add(network, rows, figures)
    cifar.run()
    quarter, *smaller = by_size
    return cifar.findings(
        cifar.table.beats("S-OPT at p = d/4 beats the baseline.", [quarter], [BASELINE]),
        cifar.table.beats("A smaller p is worse.", [quarter], smaller),
    )


def energy(lab: Lab) -> Findings:
    cifar = _Experiment(lab)
    energies = Table("Energy of CNN-6's neurons", style=".4f")
    # The thin form reaches the same networks as GS for a fraction of the work.
    flags = VARIANTS[GS if cifar.plan.is_whole else THIN]
    for mean, (published_energy, published_error) in _MEANS.items():
        row = f"Mean {mean:g}"
        energies.quote("32 px", {row: published_energy})
        energies.ours[row, "32 px"] = [_initial_energy(mean, seed) for seed in lab.seeds()]
        cifar.table.quote("CNN-6", {row: published_error})
        cifar.cells[row, "CNN-6"], cifar.means[row] = flags, mean
    cifar.run()
    lowest, _, *higher = energies.rows
    lower = cifar.table.beats("A lower initial energy gives a lower error.", [lowest], higher)
    confound = "The mean also gives a layer's neurons a shared component, which may be the cause."
    return cifar.findings(
        energies.beats("A larger mean raises the energy.", higher, [lowest]),
        lower.untested(confound, "not tested"),
        others=[energies],
    )


class _Experiment:
    """CIFAR-100 at the lab's scale, and a table of errors on it."""

    def __init__(self, lab: Lab) -> None:
        self.lab, self.plan = lab, lab.plan(PLANS)
        splits = train_and_test(lab.find(*CIFAR_100))
        self.train, self.test = (cut(split, classes=self.plan.classes) for split in splits)
        self.table = Table("Test error (%)", lower_is_better=True, style=".2f")
        self.cells: dict[Place, Flags] = {}
        self.means: dict[str, float] = {}
        """Of the neurons' Gaussian, for the rows in which it is not zero."""
        self.curves: dict[str, dict[str, list[History]]] = {}
        self._problem = cache(self._make_problem)

    def add(
        self, network: str, rows: dict[str, Flags], figures: Errors, always: Container[str] = ()
    ) -> None:
        """Quote the first rows' published errors, and plan the cells that this scale runs.

        CNN-6 has every row. Other networks have the published ones, and `always` at any scale.
        """
        self.table.quote(network, dict(zip(rows, figures, strict=False)))
        is_run = self.plan.is_whole and (network != _IMAGENET or self.lab.look_for("imagenet"))
        for row, flags in rows.items():
            is_published = (row, network) in self.table.published
            if network == "CNN-6" or row in always or (is_run and is_published):
                self.cells[row, network] = flags

    def run(self) -> None:
        for (row, network), by_seed in self.lab.run_cells(self.cells, self._run_cell).items():
            self.table.ours[row, network] = [h[-1]["error"] if h else math.nan for h in by_seed]
            if finished := [history for history in by_seed if history]:
                self.curves.setdefault(network, {})[row] = finished

    def findings(self, *claims: Claim, others: Iterable[Table] = ()) -> Findings:
        plan, whose = self.plan, "the authors'" if self.plan.is_whole else "our"
        setup = (
            f"{len(self.train):,} images of {len(self.train.classes)} CIFAR-100 classes at "
            f"{plan.size} px: {plan.steps:,} steps of the poster's SGD from a rate of {plan.lr}, "
            f"with {whose} settings for each row; {len(self.lab.seeds())} seeds. Nothing was "
            "tuned, and the error is that of the last step."
        )
        plots = {"table": against_the_first_row(self.table)}
        for network, by_row in self.curves.items():
            word = re.sub(r"\W+", "-", network.lower())
            plots[f"curves-{word}"] = learning_curves(by_row, _CURVES)
        return Findings(setup, [self.table, *others], list(claims), plots, {"curves": self.curves})

    def _run_cell(self, row: str, network: str) -> list[History]:
        flags, steps = self.cells[row, network], self.plan.steps
        if self.plan.is_whole and "rotation.sample" in flags:
            steps *= STEPS_FOR_SAMPLED
        problem = self._problem(network, steps)
        if mean := self.means.get(row):
            shifted = partial(_shifted, problem.network, mean)
            problem = replace(problem, name=f"{network}, mean {mean}", network=shifted)
        flags = as_published(flags, problem.recipe) if self.plan.is_whole else flags
        return histories(self.lab, problem, flags, self.lab.seeds())

    def _make_problem(self, name: str, steps: int) -> Problem:
        plan, train, test = self.plan, self.train, self.test
        epochs = math.ceil(steps / max(1, len(train) // OPT_POSTER.batch_size))
        recipe = replace(OPT_POSTER, epochs=epochs, steps=steps, lr=plan.lr)
        size, build = plan.size, _RESNETS.get(name, networks.resnet18)
        if name in _PLAIN_CNNS:
            build = partial(_PLAIN_CNNS[name], size=size)
        elif name == _IMAGENET:
            train, test = train_and_test(self.lab.find("imagenet"))
            size, recipe = 224, replace(recipe, **_IMAGENET_RECIPE)
        network = partial(build, len(train.classes))
        return Problem.of_images(name, network, (train, test), size, recipe)


@torch.no_grad()
def _shifted(draw: networks.NetworkFactory, mean: float) -> nn.Sequential:
    network = draw()
    for slot in hidden_slots(network):
        slot.weight.add_(mean)
    return network


@torch.no_grad()
def _initial_energy(mean: float, seed: int) -> float:
    with seeded(seed):
        return float(model_energy(_shifted(networks.cnn6, mean), half_space=True))
