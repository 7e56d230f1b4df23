"""Predicting any number of inputs in constant memory."""

import math
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy.special import softmax

from rotaframe.console import say
from rotaframe.data.kinds.column import Schema
from rotaframe.data.kinds.decode import UnreadableImage
from rotaframe.data.kinds.losses import count_losses, describe_losses
from rotaframe.data.readers.unlabelled import read_unlabelled
from rotaframe.data.reading import Reading
from rotaframe.data.samples import Samples
from rotaframe.decide.logits import NEVER
from rotaframe.decide.priors import Classes, Prior, is_estimate

Preprocess = Callable[[Samples], np.ndarray]


@dataclass(frozen=True)
class Prediction:
    path: str
    label: str | None
    """None if the file could not be read; `error` then says why."""
    probability: float | None
    top: tuple[tuple[str, float], ...] = ()
    """The likeliest classes with their probabilities, in order."""
    error: str | None = None


class Piece(NamedTuple):
    """A batch of samples that were read, or one that could not be."""

    names: list[str]
    arrays: list[np.ndarray]
    """One for each encoder; once scored, the logits alone. None at all beside an error."""
    error: str = ""


class Runtime(Protocol):
    """Whatever runs a model's network."""

    @property
    def batch_size(self) -> int: ...

    def score(self, batches: Iterator[Piece]) -> Iterator[Piece]:
        """The batches in order, with calibrated logits in place of their inputs."""


@dataclass(frozen=True)
class Predictor:
    classes: Classes
    schema: Schema
    preprocessors: Sequence[Preprocess]
    runtime: Runtime

    def stream(
        self, inputs: Any, reading: Reading, prior: Prior, top_k: int
    ) -> Iterator[Prediction]:
        sources = read_unlabelled(inputs, reading, self.schema, self.runtime.batch_size)
        scored = self.runtime.score(self._pieces(sources))
        if not is_estimate(prior):
            yield from self._decide(scored, self.classes.shift(prior, reading), top_k)
            return
        with _spooled(scored) as replay:
            shift = self.classes.estimated_shift(lambda: (z for b in replay() for z in b.arrays))
            yield from self._decide(replay(), shift, top_k)

    def _pieces(self, sources: Iterable[Samples]) -> Iterator[Piece]:
        losses, total = Counter[str](), 0
        for samples in sources:
            losses, total = losses + count_losses(self.preprocessors, samples), total + len(samples)
            yield from self._prepare(samples)
        for line in describe_losses(losses, total, "the input"):
            say(line)

    def _prepare(self, samples: Samples) -> Iterator[Piece]:
        """Batches of at most the runtime's size. One that fails is halved, to find the culprit."""
        size = self.runtime.batch_size
        if len(samples) <= size:
            names = list(samples.names())
            try:
                yield Piece(names, [preprocess(samples) for preprocess in self.preprocessors])
                return
            except UnreadableImage as fault:
                if len(samples) == 1:
                    yield Piece(names, [], fault.cause)
                    return
                size = math.ceil(len(samples) / 2)
        for start in range(0, len(samples), size):
            yield from self._prepare(
                samples.take(np.arange(start, min(start + size, len(samples))))
            )

    def _decide(
        self, scored: Iterable[Piece], shift: np.ndarray, top_k: int
    ) -> Iterator[Prediction]:
        for names, arrays, error in scored:
            if error:
                yield Prediction(names[0], None, None, error=error)
                continue
            logits = arrays[0] + shift
            best = _best_columns(logits, top_k)
            shares = np.take_along_axis(softmax(logits, axis=1), best, 1)
            possible = (logits > NEVER / 2).sum(1).clip(min=1)
            rows = zip(names, best.tolist(), shares.tolist(), possible.tolist(), strict=True)
            for name, indices, probabilities, count in rows:
                labels = (self.classes.names[index] for index in indices)
                top = tuple(zip(labels, probabilities, strict=True))
                yield Prediction(name, *top[0], top=top[:count])


def _best_columns(logits: np.ndarray, count: int) -> np.ndarray:
    """The indices of each row's largest values, in order, without sorting the rest."""
    count = min(count, logits.shape[1])
    best = np.argpartition(-logits, count - 1, axis=1)[:, :count]
    return np.take_along_axis(best, np.argsort(-np.take_along_axis(logits, best, 1), axis=1), 1)


@contextmanager
def _spooled(scored: Iterable[Piece]) -> Iterator[Callable[[], Iterator[Piece]]]:
    """Keep batches in a private temporary file, to be read as often as needed."""
    with tempfile.TemporaryFile() as file:
        count = 0
        for batch in scored:
            for part in batch:
                np.save(file, part)
            count += 1

        def replay() -> Iterator[Piece]:
            file.seek(0)
            for _ in range(count):
                yield Piece(np.load(file).tolist(), list(np.load(file)), np.load(file).item())

        yield replay
