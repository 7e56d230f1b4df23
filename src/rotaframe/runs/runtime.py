"""Running a model's network with torch, for a `Predictor`."""

from collections.abc import Iterator
from itertools import chain, islice

import torch

from rotaframe.compute.machine import Machine
from rotaframe.decide.logits import rows_at_once
from rotaframe.runs.model import Model
from rotaframe.serve.predictor import Piece


class TorchRuntime:
    def __init__(self, model: Model, machine: Machine) -> None:
        self.classifier, self.machine = model.classifier, machine
        self.encoders = [encoder.to(machine.device).eval() for encoder in model.encoders]
        sizes = (encoder.batch_size(machine) for encoder in self.encoders)
        self.batch_size = min(rows_at_once(len(model.classes.names)), *sizes)

    def score(self, pieces: Iterator[Piece]) -> Iterator[Piece]:
        first = list(islice(pieces, 2))
        yield from self.machine.map(self._score, chain(first, pieces), are_many=len(first) > 1)

    def _score(self, piece: Piece) -> Piece:
        if piece.error:
            return piece
        inputs = zip(self.encoders, map(torch.from_numpy, piece.arrays), strict=True)
        features = torch.cat([encoder.infer(array, self.machine) for encoder, array in inputs], 1)
        with torch.autocast("cpu", enabled=False):  # The caller's own would round the logits.
            return piece._replace(arrays=[self.classifier(features).numpy()])
