"""A preset's first step: time the candidates here, and try them on a small sample."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rotaframe.compute.clock import Clock
from rotaframe.compute.machine import Machine
from rotaframe.console import quietly, say
from rotaframe.data.samples import Samples
from rotaframe.data.splits import rank_within_class
from rotaframe.encoders.extraction import extract_cached
from rotaframe.encoders.images import ImageEncoder
from rotaframe.encoders.speed import seconds_per_sample
from rotaframe.methods.fit import Fit
from rotaframe.methods.joining.opinions import opinions_of
from rotaframe.methods.joining.shares import Panel
from rotaframe.methods.parts import parts_of
from rotaframe.methods.registry import METHODS
from rotaframe.methods.selection import fit_as_chosen
from rotaframe.runs.planning.teams import (
    Budget,
    Option,
    Team,
    cheapest_team,
    choose_team,
    seconds_of,
    worth_trying,
)

_SHARE_FOR_TRIALS = 0.2
# Trials that overrun their share by this much, as on a machine that has become busy, are ended.
_MOST_OVERRUN = 1.5
_LEAST_IMAGES, _MOST_IMAGES = 48, 1000
_LEAST_PER_CLASS = 6


@dataclass(frozen=True)
class Scout:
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
    ) -> Team:
        """The team, cheapest first, that promises most if extraction must end by `deadline`.

        `sizes` are each candidate's, largest first. Candidates that are `needed` are always in it.
        """
        for_trials = _SHARE_FOR_TRIALS * (seconds := self._left_until(deadline))
        budget = Budget(self.train.counts, seconds - for_trials)
        options = worth_trying(sizes, budget, needed)
        fits = self._try(options, for_trials) if len(options) > 1 else {}
        if not fits:
            return cheapest_team(options, needed)
        budget, tried = budget._replace(seconds=self._left_until(deadline)), sorted(fits)
        team = choose_team(tried, _loss_of_teams(tried, [fits[o] for o in tried]), budget, needed)
        untried = [o for o in options if o.backbone in set(needed) - {t.backbone for t in team}]
        team += cheapest_team(untried, needed) if untried else ()
        return tuple(sorted(team, key=lambda option: option.seconds))

    def _try(self, options: list[Option], seconds: float) -> dict[Option, Fit]:
        """A head with default settings for each, on one sample. None if that cannot be scored."""
        count = np.clip(seconds / seconds_of(tuple(options)), _LEAST_IMAGES, _MOST_IMAGES)
        if (sample := _sample(self.train, int(count))) is None:
            return {}
        say(f"Trying {len(options)} backbones and sizes on {len(sample):,} images")
        end = self.clock.elapsed + _MOST_OVERRUN * seconds
        fits: dict[Option, Fit] = {}
        # Each backbone gets a turn before any gets a second.
        turns = {
            o: sum(p.backbone == o.backbone and p.size < o.size for p in options) for o in options
        }
        for option in sorted(options, key=lambda option: (turns[option], option.seconds)):
            if fits and self.machine.agree(self.clock.is_past(end)):
                break
            encoder = self.encoder_at(option.backbone, option.size)
            with quietly():
                features, _ = extract_cached(encoder, sample, self.machine, self.cache)
            (part,) = parts_of([encoder], sample, features, self.split_seed)
            if not part.folds.used:
                return {}
            selected = fit_as_chosen(METHODS["rbl"], part.folds, 0, {})
            fits[option] = part.fit(selected)
            say(
                f"  {encoder.title} at {option.size} px: {part.folds.accuracy(selected.logits):.1%}"
            )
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


def _loss_of_teams(options: Sequence[Option], fits: Sequence[Fit]) -> Callable[[Team], float]:
    """Held-out cross-entropy, with a team's heads and names added up as well as they can be."""
    opinions, held_out = opinions_of(fits), fits[0].held_out
    assert held_out is not None
    panel = Panel(opinions, held_out.samples.labels, fits[0].trained_counts, balanced=True)

    def loss(team: Team) -> float:
        return panel.weighed([k for k, o in enumerate(opinions) if options[o.part] in team]).loss

    return loss
