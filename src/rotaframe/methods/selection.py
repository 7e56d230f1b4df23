"""Choosing a head's settings by cross-validation, and then fitting it to every sample."""

import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rotaframe.compute.clock import Clock
from rotaframe.compute.seeding import seeded
from rotaframe.methods.classifier import Classifier
from rotaframe.methods.folds import EVERYTHING, Folds
from rotaframe.methods.method import Method
from rotaframe.methods.on_features import DescentFitter, Setting
from rotaframe.methods.search import defaults, one_at_a_time
from rotaframe.nn.prior import bar_empty

_SEARCH_SEED = 0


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


@torch.no_grad()
def select_and_fit(
    method: Method, folds: Folds, seed: int, clock: Clock, deadline: float | None = None
) -> Selected:
    """Try the values of one setting after another, keeping the best balanced accuracy so far.

    The search does not depend on `seed`, so that runs with different seeds share it.
    """
    fits = _Fits(method, folds, clock)
    space = {**folds.space, **fits.fitter.space}
    tried: list[dict[str, Any]] = []

    def attempt(setting: dict[str, float]) -> _Validated:
        found = fits.cross_validate(setting, _SEARCH_SEED)
        tried.append(
            setting
            | fits.decision.named(found.strength)
            | {"val_balanced_accuracy": found.accuracy}
        )
        return found

    if folds.used:
        out_of_time = partial(clock.is_past, deadline)
        best, kept = one_at_a_time(space, attempt, _accuracy, out_of_time)
        if seed != _SEARCH_SEED:
            kept = fits.cross_validate(best, seed)
    else:
        best = defaults(space)
        kept = _Validated(fits.decision.strengths[0], 0.0, torch.empty(0, folds.classes))
    classifier = folds.for_raw_features(fits.decide(EVERYTHING, best, seed, kept.strength), best)
    return Selected(classifier, kept.logits, best | fits.decision.named(kept.strength), tried)


@torch.no_grad()
def fit_as_chosen(method: Method, folds: Folds, seed: int, chosen: Mapping[str, Any]) -> Selected:
    """As `select_and_fit`, without a search. A setting that `chosen` lacks takes its default."""
    fits = _Fits(method, folds, Clock())
    space = {**folds.space, **fits.fitter.space}
    setting = {name: chosen.get(name, default) for name, default in defaults(space).items()}
    strength = chosen.get("strength", fits.decision.strengths[0])
    logits = torch.empty(0, folds.classes)
    if folds.used:
        logits = fits.cross_validate(setting, seed, [strength]).logits
    classifier = folds.for_raw_features(fits.decide(EVERYTHING, setting, seed, strength), setting)
    return Selected(classifier, logits, setting | fits.decision.named(strength), [])


class _Fits:
    """One method's classifiers, by fold, setting and seed."""

    def __init__(self, method: Method, folds: Folds, clock: Clock) -> None:
        self.method, self.folds, self.clock = method, folds, clock
        self.fitter, self.decision = method.on_frozen or (
            DescentFitter(method.learner),
            method.decision,
        )
        self._paid_for: set[Hashable] = set()

    def cross_validate(
        self, setting: Setting, seed: int, strengths: Sequence[float] = ()
    ) -> _Validated:
        """The held-out result under the best of these strengths, or of the decision rule's own."""
        folds = self.folds
        conditioned = {f: folds.held_out_features(f, setting) for f in folds.used}

        def under(strength: float) -> _Validated:
            logits = torch.cat(
                [self.decide(f, setting, seed, strength)(x) for f, x in conditioned.items()]
            )
            return _Validated(strength, folds.accuracy(logits), logits)

        return max(map(under, strengths or self.decision.strengths), key=_accuracy)

    def decide(self, fold: int, setting: Setting, seed: int, strength: float) -> Classifier:
        data = self.folds.training_set(fold, setting)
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
