"""Predicting any number of inputs, a batch at a time."""

import tempfile
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

import numpy as np

from rotaframe.console import quietly, say
from rotaframe.data.kinds.column import Schema
from rotaframe.data.kinds.losses import count_losses, describe_losses
from rotaframe.data.readers.unlabelled import read_unlabelled
from rotaframe.data.reading import Reading
from rotaframe.data.samples import Samples
from rotaframe.decide.counting import estimate_prior
from rotaframe.decide.logits import Likeliest
from rotaframe.decide.priors import Classes, is_estimate
from rotaframe.decide.trust import Trust
from rotaframe.serve.batches import Batch, Preprocess, Runtime
from rotaframe.serve.drift import DriftMonitor
from rotaframe.serve.prediction import Prediction
from rotaframe.serve.request import Asked, Request
from rotaframe.serve.rules import RULES, Rule

AnyRuntime = TypeVar("AnyRuntime", bound=Runtime)
Batches = Iterator[tuple[Samples, Batch[np.ndarray]]]
"""Samples, beside the model's own logits for them."""


@dataclass(frozen=True)
class Predictor(Generic[AnyRuntime]):
    classes: Classes
    trust: Trust | None
    schema: Schema
    preprocessors: Sequence[Preprocess]
    runtime: AnyRuntime
    _levels_asked: set[float | None] = field(default_factory=set)

    def stream(self, inputs: Any, reading: Reading, asked: Asked) -> Iterator[Prediction]:
        """Checks the options at once, and reads the inputs as predictions are asked for."""
        request = Request(self.classes, self.trust, self.preprocessors, asked, reading)
        batches = self.score(inputs, reading)
        if is_estimate(asked.prior):
            return self._answer_under_own_prior(request, batches)
        return self._answer(request, self._rules(request), batches)

    def score(self, inputs: Any, reading: Reading) -> Batches:
        waiting, done = deque[Samples](), 0

        def noted(samples: Samples) -> Samples:
            waiting.append(samples)
            return samples

        for batch in self.runtime.score(map(noted, self.read(inputs, reading))):
            start, done = done, done + len(batch.names)
            yield waiting[0].take(np.arange(start, done)), batch
            if done == len(waiting[0]):
                waiting.popleft()
                done = 0

    def read(self, inputs: Any, reading: Reading) -> Iterator[Samples]:
        """The inputs as the model's columns. At their end, it says what the model cannot take."""
        losses, total = Counter[str](), 0
        for samples in read_unlabelled(inputs, reading, self.schema, self.runtime.batch_size):
            losses, total = losses + count_losses(self.preprocessors, samples), total + len(samples)
            yield samples
        for line in describe_losses(losses, total, "the input"):
            say(line)

    def _rules(self, request: Request) -> list[Rule]:
        _ = request.decision  # A bad prior or goal is refused before any input is read.
        # What the model lacks is said once, and not at every call of a program that serves it.
        with quietly(request.asked.sure in self._levels_asked):
            self._levels_asked.add(request.asked.sure)
            return [rule(request) for rule in RULES]

    def _answer(
        self, request: Request, rules: list[Rule], batches: Batches
    ) -> Iterator[Prediction]:
        monitor = DriftMonitor(self.trust, self.schema)
        for samples, (names, logits, error) in batches:
            if logits is None:
                yield Prediction(path=names[0], label=None, probability=None, error=error)
                continue
            monitor.see(scored := request.scored(samples, logits))
            columns: dict[str, Sequence[Any]] = {"path": names}
            for rule in rules:
                columns.update(rule(scored))
            for row in zip(*columns.values(), strict=True):
                yield Prediction(zip(columns, row, strict=True))
        monitor.report()

    def _answer_under_own_prior(self, request: Request, batches: Batches) -> Iterator[Prediction]:
        """The logits wait in a private temporary file until the last sample has been scored."""
        with tempfile.TemporaryFile() as file:
            waiting, likeliest = [], []
            for samples, batch in batches:
                waiting.append((samples, batch._replace(content=None)))
                if batch.content is not None:
                    np.save(file, batch.content)
                    likeliest.append(Likeliest.of(request.scored(samples, batch.content).logits))
            file.seek(0)
            prior = estimate_prior(likeliest, len(self.classes.names))
            request = replace(request, estimated_prior=prior)
            again = ((s, b if b.error else b._replace(content=np.load(file))) for s, b in waiting)
            yield from self._answer(request, self._rules(request), again)
