"""Predicting any number of inputs, a batch at a time."""

import tempfile
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rotaframe.console import quietly, say
from rotaframe.data.kinds.losses import count_losses, describe_losses
from rotaframe.data.readers.unlabelled import read_unlabelled
from rotaframe.data.reading import Reading
from rotaframe.data.samples import Samples
from rotaframe.decide.counting import estimate_prior
from rotaframe.decide.logits import Likeliest
from rotaframe.decide.priors import is_estimate
from rotaframe.serve.batches import Batch, Runtime, Servable
from rotaframe.serve.drift import DriftMonitor
from rotaframe.serve.prediction import Prediction
from rotaframe.serve.request import Asked, Request, Scored
from rotaframe.serve.rules import RULES, Rule
from rotaframe.serve.rules.identifiers import identifier_columns

Batches = Iterator[tuple[Samples, Batch[np.ndarray]]]
"""Samples, beside the model's own logits for them."""


class Query(NamedTuple):
    """A request that has been checked, with every threshold worked out. It can be used again."""

    request: Request
    rules: list[Rule]


@dataclass(frozen=True)
class Predictor:
    model: Servable
    device: str = "auto"
    precision: Any = None
    cache: Path | None = None
    neighbours: Callable[[np.ndarray], list[tuple[str, ...]]] | None = None
    """From features to the nearest training samples, which only a run folder knows."""
    _said: set[bool] = field(default_factory=set)

    @cached_property
    def runtime(self) -> Runtime:
        return self.model.runtime(self.device, self.precision, self.cache)

    @cached_property
    def uncached_runtime(self) -> Runtime:
        return self.model.runtime(self.device, self.precision, None)

    def stream(self, inputs: Any, reading: Reading, asked: Asked) -> Iterator[Prediction]:
        """Checks the options at once, and reads the inputs as predictions are asked for."""
        return self.answer(self.query(asked, reading), self.score(self.read(inputs, reading)))

    def request(self, asked: Asked, reading: Reading) -> Request:
        """A bad prior, goal or taxonomy is refused here, before any input is read."""
        model, equal = self.model, np.ones(len(self.model.classes.names))
        shares = equal / len(equal) if is_estimate(asked.prior) else None
        request = Request(
            model.classes, model.trust, model.preprocessors, asked, reading, shares, self
        )
        _ = request.decision, request.taxonomy
        return request

    def query(self, asked: Asked, reading: Reading) -> Query:
        request = self.request(asked, reading)
        # What the model lacks is said once, and not at every call of a program that serves it.
        with quietly(bool(self._said)):
            self._said.add(True)
            return Query(request, [rule(request) for rule in RULES])

    def read(self, inputs: Any, reading: Reading) -> Iterator[Samples]:
        return read_unlabelled(inputs, reading, self.model.schema, self.runtime.batch_size)

    def score(self, sources: Iterable[Samples]) -> Batches:
        """At their end, it says what of the samples the model could not take."""
        waiting, done, losses, total = deque[Samples](), 0, Counter[str](), 0

        def noted(samples: Samples) -> Samples:
            waiting.append(samples)
            losses.update(count_losses(self.model.preprocessors, samples))
            return samples

        for batch in self.runtime.score(map(noted, sources)):
            start, done = done, done + len(batch.names)
            yield waiting[0].take(np.arange(start, done)), batch
            if done == len(waiting[0]):
                total, done = total + len(waiting.popleft()), 0
        for line in describe_losses(losses, total, "the input"):
            say(line)

    def answer(self, query: Query, batches: Batches) -> Iterator[Prediction]:
        if not is_estimate(query.request.asked.prior):
            yield from self._answer(query, batches)
            return
        with replayable(batches) as again:
            request = with_estimated_prior(query.request, again())
            yield from self._answer(Query(request, [rule(request) for rule in RULES]), again())

    def _answer(self, query: Query, batches: Batches) -> Iterator[Prediction]:
        monitor = DriftMonitor(self.model.trust, self.model.schema)
        for samples, (names, logits, error) in batches:
            columns: dict[str, Any] = {"path": names}
            if logits is None:
                columns |= {"label": [None], "probability": [None], "error": [error]}
                columns |= identifier_columns(samples)
            else:
                monitor.see(scored := query.request.scored(samples, logits))
                for rule in query.rules:
                    columns.update(rule(scored))
            for row in zip(*columns.values(), strict=True):
                yield Prediction(zip(columns, row, strict=True))
        monitor.report()


def all_scored(request: Request, batches: Batches) -> Iterator[Scored]:
    """The batches that could be read."""
    return (request.scored(s, batch.content) for s, batch in batches if batch.content is not None)


def with_estimated_prior(request: Request, batches: Batches) -> Request:
    likeliest = [Likeliest.of(each.logits) for each in all_scored(request, batches)]
    return replace(request, estimated_prior=estimate_prior(likeliest, len(request.classes.names)))


@contextmanager
def replayable(batches: Batches) -> Iterator[Callable[[], Batches]]:
    """For several passes, one at a time. The logits wait in a private temporary file."""
    with tempfile.TemporaryFile() as file:
        waiting = []
        for samples, batch in batches:
            waiting.append((samples, batch._replace(content=None)))
            if batch.content is not None:
                np.save(file, batch.content)

        def again() -> Batches:
            file.seek(0)
            return ((s, b if b.error else b._replace(content=np.load(file))) for s, b in waiting)

        yield again
