"""A preset's first step: time the candidates here, and try them on a small sample."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from rotaframe.compute.clock import Clock
from rotaframe.compute.machine import Machine
from rotaframe.console import quietly, say
from rotaframe.data.class_sizes import balanced_weights
from rotaframe.data.samples import Samples
from rotaframe.data.splits import rank_within_class
from rotaframe.decide.held_out import HeldOut
from rotaframe.encoders.extraction import extract_cached
from rotaframe.encoders.images import ImageEncoder
from rotaframe.encoders.speed import seconds_per_sample
from rotaframe.evaluation.metrics import balanced_accuracy
from rotaframe.heads.search import defaults
from rotaframe.heads.weighting import fit_weights
from rotaframe.methods.frozen import FrozenFeatures
from rotaframe.methods.on_features import RotatedFrameFitter
from rotaframe.methods.registry import METHODS
from rotaframe.runs.planning.ensembles import (
    Budget,
    Ensemble,
    Option,
    cheapest_ensemble,
    choose_ensemble,
    seconds_of,
    worth_trying,
)

_SHARE_FOR_TRIALS = 0.2
# Trials that overrun their share by this much, as on a machine that has become busy, are ended.
_MOST_OVERRUN = 1.5
_LEAST_IMAGES, _MOST_IMAGES = 48, 1000
_LEAST_PER_CLASS = 6
_SETTINGS = [defaults(RotatedFrameFitter.space) | {"inner": 0, "strength": 0}]


@dataclass(frozen=True)
class BackboneSearch:
    encoder_at: Callable[[int, int], ImageEncoder]
    """From a candidate's index and an input size."""
    train: Samples
    machine: Machine
    cache: Path | None
    split_seed: int
    clock: Clock

    def time(self, sizes: Sequence[int]) -> list[Option]:
        """Each candidate at its given size."""
        encoders = [self.encoder_at(index, size) for index, size in enumerate(sizes)]
        times = seconds_per_sample(encoders, self.train, self.machine)
        for encoder, size, seconds in zip(encoders, sizes, times, strict=True):
            say(f"{encoder.title} takes {1 / seconds:,.1f} images a second at {size} px")
        return list(map(Option, range(len(sizes)), sizes, times))

    def choose(
        self, sizes: Sequence[Sequence[Option]], deadline: float, needed: Collection[int] = ()
    ) -> Ensemble:
        """The ensemble, cheapest first, that promises most if extraction must end by `deadline`.

        `sizes` are each candidate's, largest first. Candidates that are `needed` are always in it.
        """
        for_trials = _SHARE_FOR_TRIALS * (seconds := self._left_until(deadline))
        budget = Budget(self.train.counts, seconds - for_trials)
        options = worth_trying(sizes, budget, needed)
        fits = self._try(options, for_trials) if len(options) > 1 else {}
        if not fits:
            return cheapest_ensemble(options, needed)
        budget, tried = budget._replace(seconds=self._left_until(deadline)), sorted(fits)
        ensemble = choose_ensemble(tried, partial(_loss, fits), budget, needed)
        untried = [o for o in options if o.backbone in set(needed) - {t.backbone for t in ensemble}]
        ensemble += cheapest_ensemble(untried, needed) if untried else ()
        return tuple(sorted(ensemble, key=lambda option: option.seconds))

    def _try(self, options: list[Option], seconds: float) -> dict[Option, HeldOut]:
        """A head with default settings for each, on one sample. None if that cannot be scored."""
        count = np.clip(seconds / seconds_of(tuple(options)), _LEAST_IMAGES, _MOST_IMAGES)
        if (sample := _sample(self.train, int(count))) is None:
            return {}
        say(f"Trying {len(options)} backbones and sizes on {len(sample):,} images")
        end = self.clock.elapsed + _MOST_OVERRUN * seconds
        fits: dict[Option, HeldOut] = {}
        # Each backbone gets a turn before any gets a second.
        ranks = {
            o: sum(p.backbone == o.backbone and p.size < o.size for p in options) for o in options
        }
        for option in sorted(options, key=lambda option: (ranks[option], option.seconds)):
            if fits and self.machine.agree(self.clock.is_past(end)):
                break
            encoder = self.encoder_at(option.backbone, option.size)
            with quietly():
                features, _ = extract_cached(encoder, sample, self.machine, self.cache)
            frozen = FrozenFeatures([encoder], sample, features, self.split_seed)
            fit = frozen.fit(METHODS["rbl"], settings=_SETTINGS, may_stack=False)
            if (held_out := fit.held_out) is None:
                return {}
            fits[option] = held_out
            accuracy = balanced_accuracy(held_out.logits, held_out.samples.labels)
            say(f"  {encoder.title} at {option.size} px: {accuracy:.1%}")
        return fits

    def _left_until(self, deadline: float) -> float:
        return self.machine.agree(max(0.0, deadline - self.clock.elapsed))


def _sample(train: Samples, count: int) -> Samples | None:
    """About `count` images that extraction would take first, of as many classes as that allows."""
    counts = train.counts
    classes = np.random.default_rng(0).permutation(np.flatnonzero(counts > 1))
    if len(classes) < 2:
        return None
    most = max(_LEAST_PER_CLASS, int(Budget(counts[classes], count).most_per_class(1)))
    fitting = np.searchsorted(counts[classes].clip(max=most).cumsum(), count, side="right")
    classes = np.sort(classes[: max(2, fitting)])
    is_taken = np.isin(train.labels, classes) & (rank_within_class(train.labels, seed=0) < most)
    return train.take(np.flatnonzero(is_taken)).with_classes([train.classes[c] for c in classes])


def _loss(fits: dict[Option, HeldOut], ensemble: Ensemble) -> float:
    """Held-out cross-entropy, with the backbones' logits added up as well as they can be."""
    labels = fits[ensemble[0]].samples.labels
    return fit_weights(
        [fits[each].logits for each in ensemble], labels, balanced_weights(labels)
    ).loss
