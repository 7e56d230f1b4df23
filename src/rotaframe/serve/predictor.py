"""Predicting any number of inputs in constant memory."""

import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import numpy as np

from rotaframe.console import say
from rotaframe.data.kinds.column import Schema
from rotaframe.data.kinds.losses import count_losses, describe_losses
from rotaframe.data.readers.unlabelled import read_unlabelled
from rotaframe.data.reading import Reading
from rotaframe.data.samples import Samples
from rotaframe.decide.priors import Classes, Prior, is_estimate
from rotaframe.decide.trust import Trust
from rotaframe.serve.answers import Answerer, Prediction
from rotaframe.serve.batches import Batch, Preprocess, Runtime

AnyRuntime = TypeVar("AnyRuntime", bound=Runtime)
Scored = Iterator[Batch[np.ndarray]]


@dataclass(frozen=True)
class Predictor(Generic[AnyRuntime]):
    classes: Classes
    trust: Trust | None
    schema: Schema
    preprocessors: Sequence[Preprocess]
    runtime: AnyRuntime
    _said: set[str] = field(default_factory=set)

    def stream(
        self,
        inputs: Any,
        reading: Reading,
        *,
        prior: Prior = None,
        top_k: int = 1,
        sure: float | None = None,
        coverage: float | None = None,
    ) -> Iterator[Prediction]:
        """Checks the options at once, and reads the inputs as predictions are asked for."""
        answerer = Answerer(self.classes, self.trust, top_k, sure, coverage)
        return self._answer(self.score(inputs, reading), answerer, prior, reading)

    def score(self, inputs: Any, reading: Reading) -> Scored:
        return self.runtime.score(self.read(inputs, reading))

    def read(self, inputs: Any, reading: Reading) -> Iterator[Samples]:
        """The inputs as the model's columns. At their end, it says what the model cannot take."""
        losses, total = Counter[str](), 0
        for samples in read_unlabelled(inputs, reading, self.schema, self.runtime.batch_size):
            losses, total = losses + count_losses(self.preprocessors, samples), total + len(samples)
            yield samples
        for line in describe_losses(losses, total, "the input"):
            say(line)

    def _answer(
        self, scored: Scored, answerer: Answerer, prior: Prior, reading: Reading
    ) -> Iterator[Prediction]:
        with ExitStack() as stack:
            if is_estimate(prior):
                replay = stack.enter_context(_spooled(scored))
                shift = self.classes.estimated_shift(
                    lambda: (batch.content for batch in replay() if batch.content is not None)
                )
                scored = replay()
            else:
                shift = self.classes.shift(prior, reading)
            for batch in scored:
                yield from answerer.answers(batch, shift)
        for line in answerer.shortcomings:
            if line not in self._said:
                self._said.add(line)
                say(line)


@contextmanager
def _spooled(scored: Iterable[Batch[np.ndarray]]) -> Iterator[Callable[[], Scored]]:
    """Keep batches in a private temporary file, to be read as often as needed."""
    with tempfile.TemporaryFile() as file:
        count = 0
        for names, logits, error in scored:
            for part in (names, () if logits is None else logits, error):
                np.save(file, part)
            count += 1

        def replay() -> Scored:
            file.seek(0)
            for _ in range(count):
                names, logits, error = np.load(file), np.load(file), np.load(file).item()
                yield Batch(names.tolist(), None if error else logits, error)

        yield replay
