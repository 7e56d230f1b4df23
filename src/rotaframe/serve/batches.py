"""What passes between a `Predictor` and whatever runs its model's network."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from rotaframe.data.kinds.decode import UnreadableImage
from rotaframe.data.samples import Samples

Preprocess = Callable[[Samples], np.ndarray]
Content = TypeVar("Content")


class Batch(NamedTuple, Generic[Content]):
    """Samples that were read, or one that could not be."""

    names: list[str]
    content: Content | None
    """None beside an error."""
    error: str = ""


class Runtime(Protocol):
    @property
    def batch_size(self) -> int: ...

    def score(self, sources: Iterable[Samples]) -> Iterator[Batch[np.ndarray]]:
        """Every sample's calibrated logits, in order."""


def batches_of(
    sources: Iterable[Samples], size: int, prepare: Callable[[Samples], Content]
) -> Iterator[Batch[Content]]:
    """Prepare up to `size` samples at a time. A batch that fails is halved, to find the culprit."""
    for samples in sources:
        for start in range(0, len(samples), size):
            rows = np.arange(start, min(start + size, len(samples)))
            some = samples if len(rows) == len(samples) else samples.take(rows)
            try:
                yield Batch(list(some.names()), prepare(some))
            except UnreadableImage as fault:
                if len(some) == 1:
                    yield Batch(list(some.names()), None, fault.cause)
                else:
                    yield from batches_of([some], math.ceil(len(some) / 2), prepare)
