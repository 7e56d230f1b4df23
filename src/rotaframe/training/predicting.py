"""Predicting any number of inputs in constant memory."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from rotaframe.compute.machine import Machine
from rotaframe.data.kinds.decode import UnreadableImage
from rotaframe.data.kinds.pictures import Picture
from rotaframe.data.manifest import Inputs, check_kind
from rotaframe.evaluation.prior_shift import estimate_prior
from rotaframe.nn.prior import NEVER
from rotaframe.training.encoder import Encoder
from rotaframe.training.model import Model
from rotaframe.training.priors import Prior, logit_shift


@dataclass(frozen=True)
class Prediction:
    path: str
    label: str | None
    """None if the file could not be read; `error` then says why."""
    probability: float | None
    top: tuple[tuple[str, float], ...] = ()
    """The likeliest classes with their probabilities, in order."""
    error: str | None = None


@dataclass(frozen=True)
class _Read:
    names: list[str]
    errors: list[str | None]
    images: list[Image.Image]
    """One for each name without an error."""


@dataclass(frozen=True)
class _Scored:
    names: list[str]
    errors: list[str | None]
    logits: np.ndarray
    """A row for each name without an error."""


def stream_predictions(
    model: Model, pieces: Iterable[tuple[str, Inputs]], prior: Prior, top_k: int, machine: Machine
) -> Iterator[Prediction]:
    batches = _score(model, pieces, machine)
    if prior != "estimate":
        shift = logit_shift(model, prior)
        for batch in batches:
            yield from _decide(model, batch, shift, top_k)
        return
    with _spooled(batches) as replay:
        shift = estimated_shift(model, lambda: (torch.tensor(batch.logits) for batch in replay()))
        for batch in replay():
            yield from _decide(model, batch, shift, top_k)


def estimated_shift(model: Model, logit_batches: Callable[[], Iterable[Tensor]]) -> Tensor:
    """The shift of the logits to the prior that these unlabelled samples seem to follow."""
    uniform = logit_shift(model, "uniform")
    prior = estimate_prior(lambda: (z + uniform for z in logit_batches()), len(model.classes))
    return uniform + prior.log()


def _score(
    model: Model, pieces: Iterable[tuple[str, Inputs]], machine: Machine
) -> Iterator[_Scored]:
    if (encoder := model.encoder) is None:
        for origin, inputs in pieces:
            check_kind(origin, inputs, model.embedding_width)
            done = 0
            for logits in model.logit_batches(torch.tensor(inputs)):
                rows = range(done, done := done + len(logits))
                yield _Scored(
                    [f"{origin}[{row}]" for row in rows], [None] * len(rows), logits.numpy()
                )
        return

    encoder.to(machine.device).eval()
    batches = _read_batches(_pictures(pieces), encoder)
    first = list(islice(batches, 2))

    def score(batch: _Read) -> _Scored:
        features = torch.empty(0, encoder.width)
        if batch.images:
            features = encoder.infer(encoder.preprocessing.stack(batch.images), machine)
        return _Scored(batch.names, batch.errors, model.classifier(features).numpy())

    yield from machine.map(score, chain(first, batches), are_many=len(first) > 1)


def _read_batches(pictures: Iterator[Picture], encoder: Encoder) -> Iterator[_Read]:
    while batch := list(islice(pictures, encoder.batch_size)):
        read = _Read([picture.name for picture in batch], [], [])
        for picture in batch:
            try:
                read.images.append(encoder.preprocessing.fit(encoder.preprocessing.open(picture)))
                read.errors.append(None)
            except UnreadableImage as fault:
                read.errors.append(fault.cause)
        yield read


def _pictures(pieces: Iterable[tuple[str, Inputs]]) -> Iterator[Picture]:
    for origin, inputs in pieces:
        check_kind(origin, inputs, None)
        yield from inputs


def _decide(model: Model, batch: _Scored, shift: Tensor, top_k: int) -> Iterator[Prediction]:
    logits = torch.tensor(batch.logits) + shift
    best = logits.topk(min(top_k, len(model.classes)))
    possible = (best.values > NEVER / 2).sum(1).clamp(min=1).tolist()
    shares = logits.softmax(1).gather(1, best.indices)
    rankings = zip(best.indices.tolist(), shares.tolist(), possible, strict=True)
    for name, error in zip(batch.names, batch.errors, strict=True):
        if error is not None:
            yield Prediction(name, None, None, error=error)
            continue
        indices, probabilities, count = next(rankings)
        top = tuple((model.classes[i], p) for i, p in zip(indices, probabilities, strict=True))
        yield Prediction(name, *top[0], top=top[:count])


@contextmanager
def _spooled(batches: Iterable[_Scored]) -> Iterator[Callable[[], Iterator[_Scored]]]:
    """Keep batches in a private temporary file, to be read as often as needed."""
    with tempfile.TemporaryFile() as file:
        count = 0
        for batch in batches:
            for part in (batch.names, [error or "" for error in batch.errors], batch.logits):
                np.save(file, part)
            count += 1

        def replay() -> Iterator[_Scored]:
            file.seek(0)
            for _ in range(count):
                names, errors, logits = np.load(file), np.load(file), np.load(file)
                yield _Scored(names.tolist(), [error or None for error in errors.tolist()], logits)

        yield replay
