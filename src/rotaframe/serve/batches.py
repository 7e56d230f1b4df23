"""What passes between a `Predictor` and whatever runs its model's network."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from rotaframe.data.kinds.column import Schema
from rotaframe.data.kinds.decode import UnreadableImage
from rotaframe.data.samples import Samples
from rotaframe.decide.priors import Classes
from rotaframe.decide.trust import Trust

Preprocess = Callable[[Samples], np.ndarray]
Content = TypeVar("Content")


class Batch(NamedTuple, Generic[Content]):
    """Samples that were read, or one that could not be."""

    names: list[str]
    content: Content | None
    """None beside an error."""
    error: str = ""


def contents(batches: Iterable[Batch[Content]]) -> list[Content]:
    """Of the samples that were read."""
    return [batch.content for batch in batches if batch.content is not None]


class Runtime(Protocol):
    @property
    def batch_size(self) -> int: ...

    def score(self, sources: Iterable[Samples]) -> Iterator[Batch[np.ndarray]]:
        """Every sample's calibrated logits, in order."""

    def embed(self, sources: Iterable[Samples]) -> Iterator[Batch[np.ndarray]]:
        """Every sample's features, in order."""


class Servable(Protocol):
    """A run's model, or a bundle."""

    @property
    def classes(self) -> Classes: ...
    @property
    def trust(self) -> Trust | None: ...
    @property
    def schema(self) -> Schema: ...
    @property
    def preprocessors(self) -> Sequence[Preprocess]: ...
    def runtime(self, device: str, precision: Any, cache: Path | None) -> Runtime: ...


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
