"""Training with the encoders frozen: features once, then heads chosen by cross-validation."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from rotaframe.compute.clock import Clock, Deadlines
from rotaframe.compute.machine import Machine
from rotaframe.console import say, warn
from rotaframe.data.samples import Samples
from rotaframe.data.splits import rank_within_class
from rotaframe.encoders.backbones import BackboneEncoder
from rotaframe.encoders.encoder import ArrayEncoder, Encoder
from rotaframe.encoders.extraction import extract_all, extract_in_time
from rotaframe.encoders.registry import fit_array_encoders
from rotaframe.encoders.speed import seconds_per_sample
from rotaframe.evaluation.metrics import balanced_accuracy
from rotaframe.heads.folds import FOLDS
from rotaframe.methods.fit import Fit
from rotaframe.methods.frozen import FrozenFeatures
from rotaframe.methods.method import Method
from rotaframe.runs.fitting.sampling import LEAST_IMAGES, extract_enough, first_cap
from rotaframe.runs.fitting.views import views_of, with_best_views

_MOST_VIEWS = 4


class FrozenTraining:
    """Keeps the features and the folds, for every method and seed that is fitted to them."""

    def __init__(
        self,
        backbones: Sequence[Encoder],
        train: Samples,
        machine: Machine,
        cache: Path | None,
        split_seed: int,
        deadlines: Deadlines,
        *,
        may_stop_early: bool = False,
        may_stack: bool = True,
        may_average: bool = False,
        enlargement: float = 1.0,
    ) -> None:
        self.train, self.machine, self.cache = train, machine, cache
        self.split_seed, self.deadlines, self.may_average = split_seed, deadlines, may_average
        self.may_stop_early, self.may_stack, self._given = may_stop_early, may_stack, len(train)
        self.enlargement = enlargement
        self._features = None if backbones else FrozenFeatures.of_table(train, split_seed)
        if self._features is None:
            self.encoders = [*backbones, *fit_array_encoders(train, None, split_seed)]
        else:
            self.encoders = list(self._features.encoders)

    def features(self, clock: Clock) -> FrozenFeatures:
        """Extracts them at first. `train` then holds only the samples that have them."""
        if self._features is None:
            extract, ranks = partial(self._extract, clock), rank_within_class(self.train.labels, 0)
            if self.may_average:
                self._choose_views(self.train.take(np.flatnonzero(ranks < first_cap(ranks))), clock)
            if self.may_stop_early:
                cost = self.enlargement * len(views_of(self.encoders))
                rows, features = extract_enough(
                    extract, self.encoders, self.train, self.machine, self.split_seed, cost
                )
            else:
                rows, features = extract(self.train, ranks)
            if len(rows) < self._given:
                self.train = self.train.take(rows)
                if self._is_cut_short:
                    warn(f"The time limit allowed only {len(rows):,} of {self._given:,} samples.")
                else:
                    say(f"Using {len(rows):,} of the {self._given:,} images")
            self._features = FrozenFeatures(self.encoders, self.train, features, self.split_seed)
        return self._features

    def fit(self, method: Method, seed: int, clock: Clock) -> Fit:
        features, deadline = self.features(clock), self.deadlines.search
        say(f"Choosing the settings of {method.name} by {FOLDS}-fold cross-validation")
        fit = features.fit(method, seed, may_stack=self.may_stack, clock=clock, deadline=deadline)
        if len(views := views_of(fit.encoders)) > 1:
            fit = replace(fit, chosen=fit.chosen | {"views": list(views)})
        if len(self.train) == self._given:
            return fit
        used = {"samples_used": len(self.train), "most_per_class": int(self.train.counts.max())}
        return replace(fit, chosen=fit.chosen | used)

    def accuracy_on(self, val: Samples, fit: Fit, method: Method, seed: int) -> float:
        """Of heads with the settings of `fit`, trained without `val` or any copy of it."""
        # By content, because some samples may have been left without features.
        seen = set(map(bytes, val.content))
        rows = np.flatnonzero([bytes(content) not in seen for content in self.train.content])
        how: dict[str, Any] = {"machine": self.machine, "cache": self.cache, "seed": seed}
        how |= {"split_seed": self.split_seed, "may_stack": self.may_stack}
        fit = refit(fit.encoders, self.train.take(rows), method, fit.chosen, **how)
        features = extract_all(fit.encoders, val, self.machine, self.cache)
        return balanced_accuracy(fit.classifier.logits(features), val.labels)

    def _choose_views(self, first_round: Samples, clock: Clock) -> None:
        """Two at most, unless the set is small. A time limit must leave room for another round."""
        most = np.clip(2 * LEAST_IMAGES // self._given, 2, _MOST_VIEWS)
        if (deadline := self.deadlines.features) is not None:
            backbones = [each for each in self.encoders if isinstance(each, BackboneEncoder)]
            a_view = (
                2 * len(first_round) * sum(seconds_per_sample(backbones, first_round, self.machine))
            )
            most = self.machine.agree(min(most, (deadline - clock.elapsed) // a_view))
        if most > 1:
            self.encoders = with_best_views(
                self.encoders, first_round, most, self.machine, self.cache, self.split_seed
            )

    def _extract(
        self, clock: Clock, samples: Samples, ranks: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        rows, features = extract_in_time(
            self.encoders, samples, ranks, self.machine, self.cache, clock, self.deadlines.features
        )
        self._is_cut_short = len(rows) < len(samples)
        return rows, features


def refit(
    encoders: Sequence[Encoder],
    samples: Samples,
    method: Method,
    chosen: Mapping[str, Any],
    *,
    machine: Machine,
    cache: Path | None,
    seed: int = 0,
    split_seed: int = 0,
    fold_of: np.ndarray | None = None,
    may_stack: bool = True,
) -> Fit:
    """New heads for a model's `encoders`, under the settings that its run has `chosen`.

    Backbones stay as they are, and are weighted again. The other encoders learn the `samples`
    afresh, with their new words and categories. `fold_of` is as for `Folds`.
    """
    if all(isinstance(each, ArrayEncoder) for each in encoders):
        features = FrozenFeatures.of_table(samples, split_seed, fold_of=fold_of)
    else:
        learnt = [
            each.fit(samples, None, split_seed) or each if isinstance(each, ArrayEncoder) else each
            for each in encoders
        ]
        matrix = extract_all(learnt, samples, machine, cache)
        features = FrozenFeatures(learnt, samples, matrix, split_seed, fold_of)
    settings = chosen.get("backbones", [chosen])
    return features.fit(method, seed, settings=settings, may_stack=may_stack, keep_backbones=True)
