"""Saying what of the samples did not reach a model, such as the end of a long text."""

from collections import Counter
from collections.abc import Iterable
from functools import reduce
from operator import or_
from typing import Protocol, runtime_checkable

from rotaframe.data.samples import Samples

_MOST_LINES = 8


@runtime_checkable
class Lossy(Protocol):
    """Preprocessing that cannot pass everything on."""

    def losses(self, samples: Samples) -> dict[str, int]:
        """How many of the samples have each thing that it makes do with."""


def count_losses(preprocessors: Iterable[object], samples: Samples) -> Counter[str]:
    lossy = (each for each in preprocessors if isinstance(each, Lossy))
    return reduce(or_, (Counter(each.losses(samples)) for each in lossy), Counter())


def describe_losses(losses: Counter[str], samples: int, origin: str) -> list[str]:
    """A sentence for each of the commonest."""
    return [
        f"{count:,} of the {samples:,} samples of {origin} {'has' if count == 1 else 'have'} {what}"
        for what, count in losses.most_common(_MOST_LINES)
    ]


def losses_in(samples: Samples, preprocessors: Iterable[object]) -> list[str]:
    return describe_losses(count_losses(preprocessors, samples), len(samples), samples.origin)
