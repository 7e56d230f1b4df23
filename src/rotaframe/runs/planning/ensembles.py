"""Which backbones, at which sizes, promise the best model in the time. Nothing here sees data."""

from collections.abc import Callable, Collection, Sequence
from itertools import groupby, product
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from rotaframe.methods.learning_curve import scarcity

# Loss is taken to grow as 1 + this × scarcity. A sample is too small to measure that on.
_USUAL_SLOPE = 6.0
# A cheaper ensemble is preferred if its forecast is within this share, or these nats, of the best.
_SAME_SHARE, _SAME_LOSS = 0.01, 0.005
_SMALLER_SIDES = (5 / 7, 1 / 2)
_LEAST_SIZE = 112
_LEAST_PER_CLASS = 4
_ALL_BUT_ENOUGH = 1.02


class Option(NamedTuple):
    backbone: int
    """Its index among the candidates."""
    size: int
    seconds: float
    """For one image."""


Ensemble = tuple[Option, ...]


class Budget(NamedTuple):
    counts: np.ndarray
    """Images per class."""
    seconds: float
    """For extracting their features."""

    def most_per_class(self, seconds_each: float) -> float:
        """The cap on the classes that it pays for. Under one if some class would get no image."""
        caps = np.unique(np.append(self.counts, 0))
        images = np.minimum(self.counts, caps[:, None]).sum(1)
        return float(np.interp(self.seconds / seconds_each, images, caps))

    def handicap(self, seconds_each: float) -> float:
        """How many times the loss with every image to expect, from those that it pays for."""
        fewer = scarcity(self.counts, max(self.most_per_class(seconds_each), 1e-3))
        return (1 + _USUAL_SLOPE * fewer) / (1 + _USUAL_SLOPE * scarcity(self.counts))


def at_every_size(full: Option, size_near: Callable[[float], int]) -> list[Option]:
    """It, and the same backbone at about a half and a quarter of the pixels, and of the time."""
    smaller = (share * full.size for share in _SMALLER_SIDES)
    sizes = dict.fromkeys([full.size, *(size_near(s) for s in smaller if s >= _LEAST_SIZE)])
    return [Option(full.backbone, size, full.seconds * (size / full.size) ** 2) for size in sizes]


def worth_trying(
    sizes: Sequence[Sequence[Option]], budget: Budget, needed: Collection[int] = ()
) -> list[Option]:
    """Of each backbone's `sizes`, largest first, those that might be in the best ensemble.

    A smaller size is tried only if all the backbones together would be short of images at the
    larger. One that alone would get hardly any is not tried, unless nothing else is left.
    """
    together, options = sum(own[0].seconds for own in sizes), []
    least = min(_LEAST_PER_CLASS, budget.counts.max())
    for own in sizes:
        for option in own:
            is_last_resort = option.backbone in needed and option is own[-1]
            if budget.most_per_class(option.seconds) >= least or is_last_resort:
                options.append(option)
                if budget.handicap(together * option.seconds / own[0].seconds) < _ALL_BUT_ENOUGH:
                    break
    return options or list(cheapest_ensemble([own[-1] for own in sizes]))


def cheapest_ensemble(options: Sequence[Option], needed: Collection[int] = ()) -> Ensemble:
    return min(_ensembles(sorted(options), needed), key=seconds_of)


def seconds_of(ensemble: Ensemble) -> float:
    return sum(option.seconds for option in ensemble)


def choose_ensemble(
    options: Sequence[Option],
    loss: Callable[[Ensemble], float],
    budget: Budget,
    needed: Collection[int] = (),
) -> Ensemble:
    """The ensemble with the lowest `loss` on the sample, times the handicap of its slowness."""
    ensembles = _ensembles(sorted(options), needed)
    forecasts = {
        ensemble: loss(ensemble) * budget.handicap(seconds_of(ensemble)) for ensemble in ensembles
    }
    best = min(forecasts.values())
    margin = max(_SAME_SHARE * best, _SAME_LOSS)
    return min(
        (ensemble for ensemble in ensembles if forecasts[ensemble] <= best + margin), key=seconds_of
    )


def _ensembles(options: Sequence[Option], needed: Collection[int]) -> list[Ensemble]:
    """Every way to take each backbone at most once, and a `needed` one just once."""
    choices = [
        [*sizes] if backbone in needed else [None, *sizes]
        for backbone, sizes in groupby(options, attrgetter("backbone"))
    ]
    return [ensemble for each in product(*choices) if (ensemble := tuple(filter(None, each)))]
