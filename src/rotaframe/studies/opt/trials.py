"""Training any network under any of the poster's variants, with the library's own loop."""

import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from rotaframe.compute.clock import Clock
from rotaframe.compute.machine import Machine
from rotaframe.compute.seeding import seeded
from rotaframe.errors import Diverged
from rotaframe.methods.learner import HeadLearner, Task
from rotaframe.methods.search import Space, one_at_a_time
from rotaframe.nn.layers import find_slots
from rotaframe.nn.rotate import merge
from rotaframe.runs.planning.overrides import overridden, tuning_options
from rotaframe.runs.settings import Settings
from rotaframe.studies.lab import Lab
from rotaframe.studies.opt.candidates import PREFIX, Candidate
from rotaframe.studies.opt.feeds import Feed
from rotaframe.tuning import parameters
from rotaframe.tuning.loop import Loop
from rotaframe.tuning.objective import Objective
from rotaframe.tuning.recipes import Recipe

Flags = dict[str, Any]
"""Flags of `rotaframe train`, such as "rotation.lr"; "length", which scales the neurons; and
those of a `Candidate`."""

BASELINE = "Baseline"
VARIANTS: dict[str, Flags] = {
    BASELINE: {},
    "Orthogonal": {"penalty": "orthogonal"},
    "SRIP": {"penalty": "srip"},
    "HS-MHE": {"penalty": "energy"},
    "OPT (GS)": {"rotation.method": "gram-schmidt"},
    "OPT (HR)": {"rotation.method": "householder"},
    "OPT (LS)": {"rotation.method": "lowdin"},
    "OPT (CP)": {"rotation.method": "cayley"},
    "OPT (OGD)": {"rotation.method": "ogd"},
    "OPT (OR)": {"rotation.method": "relaxed"},
    "OPT (thin)": {"rotation.method": "thin"},
}
REGULARISED = [name for name, flags in VARIANTS.items() if "penalty" in flags]
THIN = "OPT (thin)"
"""The library's default, which the poster does not have."""
ROTATED = [name for name, flags in VARIANTS.items() if "rotation.method" in flags and name != THIN]

# Apart from the seeds that are reported, so that no lucky start is both chosen and shown.
FIRST_SEARCH_SEED = 1000


@dataclass(frozen=True)
class Problem:
    name: str
    """Tells apart whatever the data and the recipe do not: the network and the measure."""
    network: Callable[[], nn.Sequential]
    """Draws `features` and a `classifier`."""
    train: Feed
    held_out: Feed
    recipe: Recipe
    measure: Callable[[nn.Sequential, Feed, torch.device], float] | None = None
    """A percentage, where higher is better. By default, the accuracy."""
    built_in: bytes = b""
    """Any data that is part of the network, such as a graph."""

    @cached_property
    def terms(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "data": hashlib.sha256(
                self.train.digest() + self.held_out.digest() + self.built_in
            ).hexdigest(),
            "recipe": self.recipe.described(),
        }


def accuracies(lab: Lab, problem: Problem, flags: Flags, seeds: Sequence[int]) -> list[float]:
    """The held-out percentage after the last step, for each seed. NaN if the run diverged."""
    shown = " ".join(f"--{flag} {value}" for flag, value in flags.items())
    results = [
        lab.once(
            f"{problem.name}, seed {seed} {shown}",
            problem.terms | {"flags": flags | lab.precision_flags, "seed": seed},
            partial(_train, problem, flags, seed, lab),
        )
        for seed in seeds
    ]
    return [math.nan if result is None else result for result in results]


def errors(lab: Lab, problem: Problem, flags: Flags, seeds: Sequence[int]) -> list[float]:
    return [100 - accuracy for accuracy in accuracies(lab, problem, flags, seeds)]


def search(lab: Lab, validation: Problem, flags: Flags, space: Space, repeats: int) -> Flags:
    """`flags`, with the values from `space` that have the best mean accuracy."""
    seeds = range(FIRST_SEARCH_SEED, FIRST_SEARCH_SEED + repeats)
    best, _ = one_at_a_time(
        space,
        attempt=lambda candidate: accuracies(lab, validation, flags | candidate, seeds),
        merit=lambda results: float(np.nan_to_num(results).mean()),
    )
    return flags | best


def settings_tried(space: Space) -> int:
    return 1 + sum(len(values) - 1 for values in space.values())


def _train(problem: Problem, flags: Flags, seed: int, lab: Lab, checkpoint: Path) -> float | None:
    settings = _settings(flags, seed)
    machine = Machine.find(lab.device).working_in("bf16" if lab.bf16 else "fp32")
    recipe = overridden(problem.recipe, settings)
    options = tuning_options(settings, recipe)
    with seeded(seed):
        network = _draw(problem, flags.get("length", 1.0)).to(machine.device)
        features, classifier = network
        task = Task(features, width=0, counts=torch.empty(0))
        learner = HeadLearner(task, classifier, nn.CrossEntropyLoss())
        parameters.rotate_backbone(features, options, pretrained=False)
        parameters.rotate_classifier(learner, options)
        candidate = Candidate.from_flags(flags)
        candidate.change_layers(features)
        loop = Loop(
            Objective(learner, options),
            candidate.change_optimizer(parameters.make_optimizer(learner, options), features),
            problem.train.sampler(recipe.batch_size, seed),
            problem.train,
            recipe,
            checkpoint,
            machine,
            Clock(),
        )
        try:
            loop.run()
        except Diverged:
            return None
        measure = problem.measure or _accuracy
        return measure(merge(network).eval(), problem.held_out, machine.device)


@torch.no_grad()
def _draw(problem: Problem, length: float) -> nn.Sequential:
    network = problem.network().to(memory_format=torch.channels_last)
    for slot in find_slots(network[0]):
        slot.weight.mul_(length)
    return network


def _accuracy(network: nn.Sequential, samples: Feed, device: torch.device) -> float:
    predicted = samples.through(network, device).argmax(1).numpy()
    return 100 * float((predicted == samples.labels).mean())


def _settings(flags: Flags, seed: int) -> Settings:
    prefix = "rotation."
    rotation = {f.removeprefix(prefix): v for f, v in flags.items() if f.startswith(prefix)}
    others = {
        f: v for f, v in flags.items() if not f.startswith((prefix, PREFIX)) and f != "length"
    }
    tune = "rotate" if rotation else "full"
    return Settings.parse(others | {"rotation": rotation, "tune": tune, "seed": seed})
