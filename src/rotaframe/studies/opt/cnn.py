"""The poster's four tables on CIFAR-100. They share their trials."""

import math
from collections.abc import Container
from dataclasses import replace
from functools import partial
from itertools import product

import torch
from torch import nn

from rotaframe.compute.seeding import seeded
from rotaframe.errors import counted
from rotaframe.models import networks
from rotaframe.nn.measures import hidden_slots, model_energy
from rotaframe.studies.datasets import cifar_100, train_and_test
from rotaframe.studies.findings import Claim, Findings, Table
from rotaframe.studies.lab import Flags, Lab
from rotaframe.studies.opt import variants as rows
from rotaframe.studies.opt.candidates import as_published
from rotaframe.studies.opt.cells import Cell, fill
from rotaframe.studies.opt.feeds import Feed
from rotaframe.studies.opt.trials import Problem
from rotaframe.studies.opt.variants import BASELINE, GS, THIN, VARIANTS
from rotaframe.studies.plots import against_the_first_row, learning_curves
from rotaframe.tuning.recipes import OPT_POSTER

STEPS_FOR_SAMPLED = 4
"""The authors ran S-OPT for this many times the others' steps."""
_PLAIN_CNNS = {"CNN-6": networks.cnn6, "CNN-9": networks.cnn9, "Wide CNN-9": networks.wide_cnn9}
_RESNETS = {"ResNet-20": networks.resnet20, "ResNet-32": networks.resnet32}
_IMAGENET = "ResNet-18, ImageNet"
_IMAGENET_RECIPE = replace(OPT_POSTER, epochs=90, batch_size=256, weight_decay=1e-4)
_MEANS = {f"Mean {mean:g}": mean for mean in (0.0, 1e-3, 1e-2, 2e-2, 3e-2)}
_CURVES = {"loss": "Training loss", "error": "Test error (%)"}


def variants(lab: Lab) -> Findings:
    table = Table.from_paper("opt-cnn")
    return _run(lab, table, VARIANTS, always=(BASELINE, THIN)).claiming(
        table.beats("OPT improves CNNs and ResNets.", rows.ROTATED, [BASELINE]),
        table.beats("The thin form improves them.", [THIN], [BASELINE]),
        table.beats("The regularisers improve them.", rows.REGULARISED, [BASELINE]),
        table.beats("GS beats the regularisers.", [GS], rows.REGULARISED),
    )


def ablation(lab: Lab) -> Findings:
    table = Table.from_paper("opt-ablation")
    return _run(lab, table, rows.ABLATIONS).claiming(*ablation_claims(table))


def ablation_claims(table: Table) -> list[Claim]:
    return [
        table.beats("The map must be orthogonal.", [GS], ["UPT"]),
        table.beats("The neurons must be fixed.", [GS], ["OPT (GS), free neurons"]),
    ]


def sampled(lab: Lab) -> Findings:
    table, (quarter, *smaller) = Table.from_paper("opt-sampled"), rows.SAMPLES
    rounds = VARIANTS[GS] | {"rotation.round_steps": lab.plan(steps=(8, 750)).steps}
    flags = {row: VARIANTS[row] for row in (BASELINE, "HS-MHE", GS)}
    flags |= {row: rounds | {"rotation.sample": size} for row, size in rows.SAMPLES.items()}
    return _run(lab, table, flags).claiming(
        table.beats("S-OPT at p = d/4 beats the baseline.", [quarter], [BASELINE]),
        table.beats("A smaller p is worse.", [quarter], smaller),
    )


def energy(lab: Lab) -> Findings:
    table, energies = Table.from_paper("opt-energy"), Table.from_paper("opt-initial-energy")
    # The thin form reaches the same networks as GS for a fraction of the work.
    found = _run(lab, table, dict.fromkeys(_MEANS, VARIANTS[lab.plan(row=(THIN, GS)).row]))
    for row, mean in _MEANS.items():
        energies.ours[row, "32 px"] = [_initial_energy(mean, seed) for seed in lab.seeds()]
    lowest, _, *higher = _MEANS
    lower = table.beats("A lower initial energy gives a lower error.", [lowest], higher)
    confound = "The mean also gives a layer's neurons a shared component, which may be the cause."
    return replace(found, tables=[table, energies]).claiming(
        energies.beats("A larger mean raises the energy.", higher, [lowest]),
        lower.untested(confound, "not tested"),
    )


def _run(lab: Lab, table: Table, flags: dict[str, Flags], always: Container[str] = ()) -> Findings:
    """CNN-6 has every row. Other networks have those in `always`, and the paper's at its scale.

    The authors' rotations barely turn in a short run, so the small scale has `rotate`'s settings.
    """
    plan = lab.plan(classes=(10, 100), size=(16, 32), steps=(78, 75_000), lr=(0.02, OPT_POSTER.lr))
    is_whole, (train, test) = lab.scale == "paper", cifar_100(lab, plan.classes)
    feeds = Feed.of_images(train, plan.size, OPT_POSTER.augment), Feed.of_images(test, plan.size)
    builders = {name: partial(build, size=plan.size) for name, build in _PLAIN_CNNS.items()}
    problems = {
        name: Problem(name, partial(build, len(train.classes)), *feeds, OPT_POSTER)
        for name, build in (builders | _RESNETS).items()
    }
    if is_whole and _IMAGENET in table.columns and (path := lab.look_for("imagenet")):
        images, val = train_and_test(path)
        feeds = Feed.of_images(images, 224, OPT_POSTER.augment), Feed.of_images(val, 224)
        network = partial(networks.resnet18, len(images.classes))
        problems[_IMAGENET] = Problem(_IMAGENET, network, *feeds, _IMAGENET_RECIPE)

    def cell(row: str, name: str) -> Cell:
        problem, is_sampled = replace(problems[name], every_epoch=True), row in rows.SAMPLES
        if name != _IMAGENET:
            steps = plan.steps * (STEPS_FOR_SAMPLED if is_whole and is_sampled else 1)
            epochs = math.ceil(steps / max(1, len(train) // OPT_POSTER.batch_size))
            recipe = replace(OPT_POSTER, epochs=epochs, steps=steps, lr=plan.lr)
            problem = replace(problem, recipe=recipe)
        if mean := _MEANS.get(row):
            shifted = partial(_shifted, problem.network, mean)
            problem = replace(problem, name=f"{name}, mean {mean}", network=shifted)
        return Cell(problem, as_published(flags[row], problem.recipe) if is_whole else flags[row])

    cells = {
        (row, name): cell(row, name)
        for name, row in product([name for name in table.columns if name in problems], flags)
        if name == "CNN-6" or row in always or (is_whole and (row, name) in table.published)
    }
    fill(lab, table, cells, lab.seeds())
    whose = "the authors'" if is_whole else "our"
    setup = (
        f"{len(train):,} images of {len(train.classes)} CIFAR-100 classes at {plan.size} px: "
        f"{plan.steps:,} steps of the poster's SGD from a rate of {plan.lr}, with {whose} settings "
        f"for each row; {counted(len(lab.seeds()), 'seed')}. Nothing was tuned, and the error is "
        "that of the last step."
    )
    plots = {"table": against_the_first_row(table)}
    for name, by_row in lab.details.get("curves", {}).items():
        plots[f"curves {name}"] = learning_curves(by_row, _CURVES)
    return Findings(setup, [table], [], plots)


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
