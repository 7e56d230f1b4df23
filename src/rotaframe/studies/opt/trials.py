"""Training any network under any of the poster's variants, with the library's own loop."""

import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import torch
from torch import nn

from rotaframe.compute.clock import Clock
from rotaframe.compute.machine import Machine
from rotaframe.compute.seeding import seeded
from rotaframe.data.samples import Samples
from rotaframe.errors import Diverged
from rotaframe.methods.learner import HeadLearner, Task
from rotaframe.models.networks import NetworkFactory
from rotaframe.nn.layers import find_slots
from rotaframe.nn.rotate import merge
from rotaframe.runs.planning.overrides import overridden, tuning_options
from rotaframe.runs.settings import Settings
from rotaframe.studies.lab import Lab
from rotaframe.studies.opt.candidates import PREFIX, Candidate
from rotaframe.studies.opt.feeds import Feed
from rotaframe.studies.opt.variants import Flags
from rotaframe.tuning import parameters
from rotaframe.tuning.checkpoint import History
from rotaframe.tuning.loop import Loop
from rotaframe.tuning.objective import Objective
from rotaframe.tuning.recipes import Recipe


def _accuracy(network: nn.Sequential, samples: Feed, device: torch.device) -> float:
    predicted = samples.through(network, device).argmax(1).numpy()
    return 100 * float((predicted == samples.labels).mean())


@dataclass(frozen=True)
class Problem:
    name: str
    """Tells apart whatever the data and the recipe do not: the network and the measure."""
    network: NetworkFactory
    train: Feed
    held_out: Feed
    recipe: Recipe
    measure: Callable[[nn.Sequential, Feed, torch.device], float] = _accuracy
    """A percentage, where higher is better."""
    built_in: bytes = b""
    """Any data that is part of the network, such as a graph."""

    @classmethod
    def of_images(
        cls, name: str, draw: NetworkFactory, splits: Sequence[Samples], size: int, recipe: Recipe
    ) -> Self:
        train, held_out = splits
        feeds = Feed.of_images(train, size, recipe.augment), Feed.of_images(held_out, size)
        return cls(name, draw, *feeds, recipe)

    @cached_property
    def terms(self) -> dict[str, Any]:
        data = hashlib.sha256(self.train.digest() + self.held_out.digest() + self.built_in)
        return {"name": self.name, "data": data.hexdigest(), "recipe": self.recipe.described()}


def accuracies(lab: Lab, problem: Problem, flags: Flags, seeds: Sequence[int]) -> list[float]:
    """The held-out percentage after the last step, for each seed. NaN if the run diverged."""
    return [math.nan if each is None else each for each in _trials(lab, problem, flags, seeds)]


def errors(lab: Lab, problem: Problem, flags: Flags, seeds: Sequence[int]) -> list[float]:
    return [100 - accuracy for accuracy in accuracies(lab, problem, flags, seeds)]


def histories(lab: Lab, problem: Problem, flags: Flags, seeds: Sequence[int]) -> list[History]:
    """Each seed's "loss" and held-out "error" after every epoch. Empty if the run diverged."""
    return [each or [] for each in _trials(lab, problem, flags, seeds, every_epoch=True)]


def _trials(
    lab: Lab, problem: Problem, flags: Flags, seeds: Sequence[int], **options: bool
) -> list[Any]:
    shown = " ".join(f"--{flag} {value}" for flag, value in flags.items())
    return [
        lab.once(
            f"{problem.name}, seed {seed} {shown}",
            problem.terms | {"flags": flags | lab.precision_flags, "seed": seed} | options,
            partial(_train, problem, flags, seed, lab, **options),
        )
        for seed in seeds
    ]


def _train(
    problem: Problem, flags: Flags, seed: int, lab: Lab, checkpoint: Path, every_epoch: bool = False
) -> float | History | None:
    settings = _settings(flags, seed)
    machine = Machine.find(lab.device).working_in("bf16" if lab.bf16 else "fp32")
    recipe = overridden(problem.recipe, settings)
    options = tuning_options(settings, recipe)
    candidate = Candidate.from_flags(flags)

    def measure() -> float:
        return problem.measure(merge(network).eval(), problem.held_out, machine.device)

    with seeded(seed):
        network = _draw(problem, flags.get("length", 1.0)).to(machine.device)
        features, classifier = network
        task = Task(features, width=0, counts=torch.empty(0))
        loss = nn.CrossEntropyLoss(label_smoothing=candidate.label_smoothing)
        learner = HeadLearner(task, classifier, loss)
        parameters.rotate_backbone(features, options, pretrained=False)
        parameters.rotate_classifier(learner, options)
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
            validate=lambda: {"error": 100 - measure()} if every_epoch else {},
        )
        try:
            history = loop.run().history
        except Diverged:
            return None
        return history if every_epoch else measure()


@torch.no_grad()
def _draw(problem: Problem, length: float) -> nn.Sequential:
    network = problem.network().to(memory_format=torch.channels_last)
    for slot in find_slots(network[0]):
        slot.weight.mul_(length)
    return network


def _settings(flags: Flags, seed: int) -> Settings:
    prefix = "rotation."
    rotation = {f.removeprefix(prefix): v for f, v in flags.items() if f.startswith(prefix)}
    others = {
        f: v for f, v in flags.items() if not f.startswith((prefix, PREFIX)) and f != "length"
    }
    tune = "rotate" if rotation else "full"
    return Settings.parse(others | {"rotation": rotation, "tune": tune, "seed": seed})
