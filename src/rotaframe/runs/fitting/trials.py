"""The trials of a comparison, and what they can share: features, first stages and results."""

import zlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from rotaframe.compute.clock import Clock
from rotaframe.console import say, warn
from rotaframe.errors import Diverged, InputError, some
from rotaframe.evaluation.metrics import score
from rotaframe.evaluation.ranking import Trial
from rotaframe.files import read_json, write_json
from rotaframe.methods.fit import Fit
from rotaframe.methods.method import Method
from rotaframe.methods.registry import METHODS, own_fingerprint
from rotaframe.runs.fitting.assessment import assess, calibrate
from rotaframe.runs.fitting.stages import frozen_training, tuner
from rotaframe.runs.planning.preparation import Prepared
from rotaframe.runs.planning.records import RUN_FORMAT


class Trials:
    def __init__(self, prepared: Prepared, folder: Path) -> None:
        self.prepared, self.folder, self.frozen = prepared, folder, None
        if (stage := prepared.plan[0]).tune == "frozen":
            # The time limit is each trial's, and the features that they share are outside it.
            untimed = replace(stage.deadlines, features=None)
            self.frozen = frozen_training(prepared, replace(stage, deadlines=untimed))
            self.frozen.features(Clock())
        self._is_current: dict[Path, bool] = {}
        has_val = "val" in prepared.splits or self.frozen is None
        self.ranked_on = "validation" if has_val else "cross_validation"

    def fit(self, trial: Prepared, clock: Clock) -> Fit:
        method, seed = trial.method, trial.settings.seed
        if self.frozen is not None:
            return self.frozen.fit(method, seed, clock)
        # A finished checkpoint is the first stage of every method with the same learner.
        owner = next(m for m in (*METHODS.values(), method) if m.learner is method.learner)
        return tuner(trial, trial.plan[0]).fit(self._file(owner, seed, ".safetensors"), clock)

    def run(self, methods: Sequence[Method], seeds: range) -> dict[str, list[Trial]]:
        finished = {}
        for method in methods:
            try:
                finished[method.name] = [self._trial(method, seed) for seed in seeds]
            except Diverged as error:
                warn(f"{method.name} is left out of the ranking. {error}")
        if not finished:
            raise InputError("No method could be trained. Lower --lr.")
        if len(set(self._is_current.values())) > 1:
            earlier = some(
                file.name for file, is_current in self._is_current.items() if not is_current
            )
            warn(
                "Some trials were run by an earlier release of rotaframe, whose training differs, "
                f"so the ranking may be unfair. To run them again, delete from {self.folder}: "
                f"{earlier}, and any .safetensors files."
            )
        return finished

    def _trial(self, method: Method, seed: int) -> Trial:
        machine, path = self.prepared.machine, self._file(method, seed, ".json")
        kept = machine.agree(read_json(path) if machine.is_main and path.exists() else None)
        if kept is None:
            kept = self._run(self.prepared.for_trial(method, seed))
            if machine.is_main:
                write_json(path, kept)
        self._is_current[path] = kept.pop("format", None) == RUN_FORMAT
        say(f"{method.name}, seed {seed}: {kept['validation']['balanced_accuracy']:.1%} balanced")
        return Trial(**kept | {name: np.array(kept[name]) for name in ("labels", "correct")})

    def _run(self, trial: Prepared) -> dict[str, Any]:
        clock, stage, splits = Clock(), trial.plan[0], trial.splits
        fit = self.fit(trial, clock)
        seconds = clock.elapsed
        for failure in fit.failures:
            warn(f"{trial.method.name}, seed {trial.settings.seed}: {failure}")
        is_frozen, train = stage.tune == "frozen", splits["train"]
        model, held_out = calibrate(
            fit, train, trial.method, is_frozen=is_frozen, precision=stage.precision
        )
        machine = trial.machine.working_in(stage.precision)
        features_of = partial(model.features, machine=machine, cache=trial.settings.cache)
        evidence, counts = assess(model, held_out, splits, features_of), model.classes.counts
        if self.ranked_on not in evidence:
            raise InputError("Nothing can be held out to rank the methods on. Give --val.")
        outcomes = evidence[self.ranked_on].outcomes
        return {
            "format": RUN_FORMAT,
            "validation": score(outcomes, counts),
            "test": score(evidence["test"].outcomes, counts) if "test" in evidence else None,
            "seconds": seconds,
            "labels": outcomes.labels.tolist(),
            "correct": outcomes.correct.astype(int).tolist(),
        }

    def _file(self, method: Method, seed: int, suffix: str) -> Path:
        """A user's method gets new files when its code changes."""
        name = quote(method.name, safe="=")
        if own := own_fingerprint(method, self.prepared.splits["train"].counts):
            name += f"-{zlib.crc32(own.encode()):08x}"
        return self.folder / f"{name}-{seed}{suffix}"
