"""Training any network under any of the poster's variants, with the library's own loop."""

import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from rotaframe.compute.clock import Clock
from rotaframe.compute.machine import Machine
from rotaframe.compute.seeding import seeded
from rotaframe.errors import Diverged
from rotaframe.methods.learner import HeadLearner, Task
from rotaframe.models.networks import NetworkFactory
from rotaframe.nn.layers import find_slots
from rotaframe.nn.rotate import merge
from rotaframe.runs.planning.overrides import overridden, tuning_options
from rotaframe.runs.settings import Settings
from rotaframe.studies.lab import Flags, Lab
from rotaframe.studies.opt.candidates import Candidate
from rotaframe.studies.opt.feeds import Feed
from rotaframe.tuning import parameters
from rotaframe.tuning.checkpoint import History
from rotaframe.tuning.loop import Loop
from rotaframe.tuning.objective import Objective
from rotaframe.tuning.recipes import Recipe, warm_then_linear

_MOST_ERRORS_ON_A_CURVE = 50

by_sgd = partial(Recipe, schedule=warm_then_linear, augment="none", optimizer="sgd")
"""Makes our recipe for a network whose own the poster does not give."""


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
    every_epoch: bool = False
    """Whether a trial gives each epoch's "loss", and the held-out "error" after some of them."""

    def trials(self, lab: Lab, flags: Flags, seeds: Sequence[int]) -> list[Any]:
        """Each seed's measure after the last step, or its history. NaN if the run diverged.

        Besides those of `train`, the flags may be a `Candidate`'s, and "length", which scales the
        neurons.
        """
        shown = " ".join(f"--{flag} {value}" for flag, value in flags.items())
        results = [
            lab.once(
                f"{self.name}, seed {seed} {shown}",
                self._terms | {"flags": flags | lab.precision_flags, "seed": seed},
                partial(self._train, lab, flags, seed),
            )
            for seed in seeds
        ]
        return [math.nan if result is None else result for result in results]

    @cached_property
    def _terms(self) -> dict[str, Any]:
        data = hashlib.sha256(self.train.digest() + self.held_out.digest() + self.built_in)
        terms = {"name": self.name, "data": data.hexdigest(), "recipe": self.recipe.described()}
        return terms | {"every_epoch": True} if self.every_epoch else terms

    def _train(self, lab: Lab, flags: Flags, seed: int, checkpoint: Path) -> float | History | None:
        rotation, candidate = _under("rotation.", flags), Candidate(**_under("candidate.", flags))
        others = {f: value for f, value in flags.items() if "." not in f and f != "length"}
        tune = "rotate" if rotation else "full"
        settings = Settings.parse(others | {"rotation": rotation, "tune": tune, "seed": seed})
        machine = Machine.find(lab.device).working_in("bf16" if lab.bf16 else "fp32")
        options = tuning_options(settings, recipe := overridden(self.recipe, settings))

        def measure() -> float:
            return self.measure(merge(network).eval(), self.held_out, machine.device)

        with seeded(seed):
            network = self.network().to(memory_format=torch.channels_last).to(machine.device)
            features, classifier = network
            for slot in find_slots(features):
                slot.weight.data.mul_(flags.get("length", 1.0))
            loss = nn.CrossEntropyLoss(label_smoothing=candidate.label_smoothing)
            learner = HeadLearner(Task(features, width=0, counts=torch.empty(0)), classifier, loss)
            parameters.rotate_backbone(features, options, pretrained=False)
            parameters.rotate_classifier(learner, options)
            candidate.change_layers(features)
            loop = Loop(
                Objective(learner, options),
                candidate.change_optimizer(parameters.make_optimizer(learner, options), features),
                self.train.sampler(recipe.batch_size, seed),
                self.train,
                checkpoint,
                machine,
                Clock(),
                validate=lambda: {"error": 100 - measure()} if self.every_epoch else {},
                epochs_between_validations=math.ceil(recipe.epochs / _MOST_ERRORS_ON_A_CURVE),
            )
            try:
                history = loop.run().history
            except Diverged:
                return None
            return history if self.every_epoch else measure()


def _under(prefix: str, flags: Flags) -> Flags:
    return {f.removeprefix(prefix): value for f, value in flags.items() if f.startswith(prefix)}
