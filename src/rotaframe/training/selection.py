"""Choosing a head's settings by cross-validation, and then fitting it to every sample."""

import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rotaframe.data.loading import seeded
from rotaframe.data.splits import assign_folds, rank_within_class
from rotaframe.evaluation.metrics import balanced_accuracy
from rotaframe.methods.classifier import Classifier
from rotaframe.methods.method import Method
from rotaframe.methods.on_features import DescentFitter, Setting, TrainingSet
from rotaframe.methods.whitening import Spread
from rotaframe.nn.prior import bar_empty
from rotaframe.training.clock import Clock
from rotaframe.training.search import defaults, one_at_a_time

FOLDS = 4

_EVERYTHING = FOLDS
"""The number of a fold that holds nothing out."""
_MOST_HELD_OUT_LOGITS = 2**25
_MOST_NUMBERS_TO_KEEP_CONDITIONED = 2**25
_SEARCH_SEED = 0
_SHARE_OF_TIME_FOR_SEARCH = 0.9


@dataclass(frozen=True)
class Selected:
    classifier: Classifier
    """For raw features, fitted to every sample, and not yet calibrated."""
    logits: Tensor
    """For `Folds.held_out`, each from the fold that did not see it."""
    chosen: dict[str, float]
    tried: list[dict[str, Any]]


class _Validated(NamedTuple):
    strength: float
    accuracy: float
    logits: Tensor


_accuracy = attrgetter("accuracy")


class Folds:
    """One set of features, split for cross-validation. Methods that use it share their work."""

    def __init__(
        self, features: Tensor, labels: np.ndarray, classes: int, seed: int, groups: Any = None
    ) -> None:
        self.features, self.labels, self.classes = features, labels, classes
        self._fold_of = assign_folds(labels, FOLDS, seed, groups)
        rows = np.flatnonzero(self._fold_of >= 0)
        if len(rows) > (most := _MOST_HELD_OUT_LOGITS // classes):
            # With this much data, one fold's worth of classes in turn is enough to choose by.
            rows = np.flatnonzero(self._fold_of == 0)
            turns = rank_within_class(labels[rows], seed) + np.random.default_rng(seed).random(
                len(rows)
            )
            rows = rows[np.argsort(turns)[:most]]
        self.held_out = rows[np.argsort(self._fold_of[rows], kind="stable")]
        self.used = np.unique(self._fold_of[rows]).tolist()
        self.fitted: dict[Hashable, tuple[Classifier, float]] = {}
        """Classifiers of conditioned features, with the seconds that each took."""
        self._spreads: dict[int, Spread] = {}
        self._sets: dict[tuple[int, float], TrainingSet] = {}
        self._held_out: dict[tuple[int, float], Tensor] = {}

    def training_set(self, fold: int, shrinkage: float) -> TrainingSet:
        if (fold, shrinkage) not in self._sets:
            rows, labels = (
                torch.from_numpy(np.flatnonzero(self._fold_of != fold)),
                torch.tensor(self.labels),
            )
            if fold not in self._spreads:
                features = self.features if fold == _EVERYTHING else self.features[rows]
                self._spreads[fold] = Spread(features, labels[rows], self.classes)
            if self.features.numel() > _MOST_NUMBERS_TO_KEEP_CONDITIONED:
                self._sets.clear()
                self._held_out.clear()
            data = TrainingSet(self.features, labels, rows, self._spreads[fold], shrinkage)
            self._sets[fold, shrinkage] = data
        return self._sets[fold, shrinkage]

    def held_out_features(self, fold: int, shrinkage: float) -> Tensor:
        """The fold's held-out features, conditioned as its training set is."""
        if (fold, shrinkage) not in self._held_out:
            conditioner = self.training_set(fold, shrinkage).conditioner
            rows = self.held_out[self._fold_of[self.held_out] == fold]
            self._held_out[fold, shrinkage] = conditioner(self.features[rows])
        return self._held_out[fold, shrinkage]


@torch.no_grad()
def select_and_fit(method: Method, folds: Folds, seed: int, clock: Clock) -> Selected:
    """Try the values of one setting after another, keeping the best balanced accuracy so far.

    The search does not depend on `seed`, so that runs with different seeds share it.
    """
    fits = _Fits(method, folds, clock)
    tried: list[dict[str, Any]] = []

    def attempt(setting: dict[str, float]) -> _Validated:
        found = fits.cross_validate(setting, _SEARCH_SEED)
        tried.append(
            setting | fits.named(found.strength) | {"val_balanced_accuracy": found.accuracy}
        )
        return found

    if folds.used:
        out_of_time = partial(clock.is_past, _SHARE_OF_TIME_FOR_SEARCH)
        best, kept = one_at_a_time(fits.fitter.space, attempt, _accuracy, out_of_time)
        if seed != _SEARCH_SEED:
            kept = fits.cross_validate(best, seed)
    else:
        best = defaults(fits.fitter.space)
        kept = _Validated(fits.decision.strengths[0], 0.0, torch.empty(0, folds.classes))
    data = folds.training_set(_EVERYTHING, best["shrinkage"])
    classifier = data.conditioner.before(fits.decide(_EVERYTHING, best, seed, kept.strength))
    return Selected(classifier, kept.logits, best | fits.named(kept.strength), tried)


class _Fits:
    """One method's classifiers, by fold, setting and seed."""

    def __init__(self, method: Method, folds: Folds, clock: Clock) -> None:
        self.method, self.folds, self.clock = method, folds, clock
        self.fitter, self.decision = method.on_frozen or (
            DescentFitter(method.learner),
            method.decision,
        )
        self._paid_for: set[Hashable] = set()

    def named(self, strength: float) -> dict[str, float]:
        return {"strength": strength} if len(self.decision.strengths) > 1 else {}

    def cross_validate(self, setting: Setting, seed: int) -> _Validated:
        """The held-out result under the decision rule's best strength."""
        folds = self.folds
        conditioned = {f: folds.held_out_features(f, setting["shrinkage"]) for f in folds.used}

        def under(strength: float) -> _Validated:
            logits = torch.cat(
                [self.decide(f, setting, seed, strength)(x) for f, x in conditioned.items()]
            )
            return _Validated(
                strength, balanced_accuracy(logits, folds.labels[folds.held_out]), logits
            )

        return max(map(under, self.decision.strengths), key=_accuracy)

    def decide(self, fold: int, setting: Setting, seed: int, strength: float) -> Classifier:
        data = self.folds.training_set(fold, setting["shrinkage"])
        key = (self.fitter, fold, tuple(setting.values()), seed)
        classifier = first = self._once(key, seed, lambda: self.fitter.fit(data, setting))
        if stage := self.method.second_stage:
            classifier = self._once((key, stage), seed, lambda: stage(first, *data.samples, seed))
        decided = self.decision.apply(classifier, data.counts, strength)
        return decided.adjusted(plus=bar_empty(data.counts))

    def _once(self, key: Hashable, seed: int, fit: Callable[[], Classifier]) -> Classifier:
        """Fit, or take another method's result and put its time on this method's clock."""
        fitted = self.folds.fitted
        if key not in fitted:
            started = time.monotonic()
            with seeded(seed):
                fitted[key] = fit(), time.monotonic() - started
        elif key not in self._paid_for:
            self.clock.add(fitted[key][1])
        self._paid_for.add(key)
        return fitted[key][0]
