"""Training with the encoders frozen: features once, then heads chosen by cross-validation."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from rotaframe.compute.clock import Clock, Deadlines
from rotaframe.compute.machine import Machine
from rotaframe.console import say, warn
from rotaframe.data.samples import Samples
from rotaframe.data.splits import rank_within_class
from rotaframe.encoders.encoder import Encoder
from rotaframe.encoders.extraction import extract_all, extract_in_time
from rotaframe.encoders.kernel import add_kernels
from rotaframe.evaluation.metrics import balanced_accuracy
from rotaframe.methods.fit import Fit
from rotaframe.methods.folds import FOLDS
from rotaframe.methods.joining.join import join
from rotaframe.methods.method import Method
from rotaframe.methods.parts import Part, parts_of
from rotaframe.methods.registry import without_probe
from rotaframe.methods.selection import fit_as_chosen, select_and_fit
from rotaframe.runs.fitting.rounds import extract_enough


class FrozenTraining:
    """Keeps the features and the folds, for every method and seed that is fitted to them."""

    def __init__(
        self,
        encoders: Sequence[Encoder],
        train: Samples,
        machine: Machine,
        cache: Path | None,
        split_seed: int,
        deadlines: Deadlines,
        *,
        may_stop_early: bool = False,
        may_probe: bool = True,
    ) -> None:
        self.encoders, self.train, self.machine = encoders, train, machine
        self.cache, self.split_seed, self.deadlines = cache, split_seed, deadlines
        self.may_stop_early, self._given = may_stop_early, len(train)
        self.may_probe = may_probe
        self._parts: list[Part] = []

    def parts(self, clock: Clock) -> list[Part]:
        """Extracts the features at first. `train` then holds only the samples that have them."""
        if not self._parts:
            extract = partial(self._extract, clock)
            if self.may_stop_early:
                rows, features = extract_enough(
                    extract, self.encoders, self.train, self.machine, self.split_seed
                )
            else:
                rows, features = extract(self.train, rank_within_class(self.train.labels, seed=0))
            if len(rows) < self._given:
                self.train = self.train.take(rows)
                if self._is_cut_short:
                    warn(f"The time limit allowed only {len(rows):,} of {self._given:,} samples.")
                else:
                    say(f"Using {len(rows):,} of the {self._given:,} images")
            self.encoders, features = add_kernels(self.encoders, features, self.split_seed)
            self._parts = parts_of(self.encoders, self.train, features, self.split_seed)
        return self._parts

    def features_of(self, samples: Samples) -> Tensor:
        return extract_all(self.encoders, samples, self.machine, self.cache)

    def fit(self, method: Method, seed: int, clock: Clock) -> Fit:
        parts, method = self.parts(clock), method if self.may_probe else without_probe(method)
        say(f"Choosing the settings of {method.name} by {FOLDS}-fold cross-validation")
        fits = []
        for index, part in enumerate(parts):
            deadline = clock.share_until(self.deadlines.search, 1 / (len(parts) - index))
            fits.append(part.fit(select_and_fit(method, part.folds, seed, clock, deadline)))
        self._settings = [fit.chosen for fit in fits]
        fit = join(fits, balanced=not method.keeps_prior)
        if len(self.train) == self._given:
            return fit
        used = {"samples_used": len(self.train), "most_per_class": int(self.train.counts.max())}
        return replace(fit, chosen=fit.chosen | used)

    def accuracy_on(self, val: Samples, method: Method, seed: int) -> float:
        """Of heads with the settings of the last `fit`, trained without `val` or any copy of it."""
        # By content, because some samples may have been left without features.
        seen = set(map(bytes, val.content))
        rows = np.flatnonzero([bytes(content) not in seen for content in self.train.content])
        rest, fits = self.train.take(rows), []
        for whole, chosen in zip(self._parts, self._settings, strict=True):
            (part,) = parts_of(whole.encoders, rest, whole.folds.features[rows], self.split_seed)
            fits.append(part.fit(fit_as_chosen(method, part.folds, seed, chosen)))
        fit = join(fits, balanced=not method.keeps_prior)
        features = extract_all(fit.encoders, val, self.machine, self.cache)
        return balanced_accuracy(fit.classifier(features), val.labels)

    def _extract(
        self, clock: Clock, samples: Samples, turns: np.ndarray
    ) -> tuple[np.ndarray, Tensor]:
        rows, features = extract_in_time(
            self.encoders, samples, turns, self.machine, self.cache, clock, self.deadlines.features
        )
        self._is_cut_short = len(rows) < len(samples)
        return rows, features


def refit(
    encoders: Sequence[Encoder],
    samples: Samples,
    features: Tensor,
    method: Method,
    chosen: Mapping[str, Any],
    *,
    seed: int = 0,
    split_seed: int = 0,
    fold_of: np.ndarray | None = None,
) -> Fit:
    """New heads for a model's encoders, under the settings that its run chose.

    `features` are the encoders' (N, d) for the labelled `samples`, whose classes may be new ones.
    `fold_of` is as for `Folds`. Joined backbones are weighed again, but none is dropped.
    """
    parts = parts_of(encoders, samples, features, split_seed, fold_of)
    fits = [
        part.fit(fit_as_chosen(method, part.folds, seed, settings))
        for part, settings in zip(parts, chosen.get("backbones", [chosen]), strict=True)
    ]
    return join(fits, balanced=not method.keeps_prior, keep_encoders=True)
