"""What the model makes of each sample, in memory that grows with neither classes nor features."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from rotaframe.decide.logits import rows_at_once, softmax
from rotaframe.decide.trust import SURE
from rotaframe.runs.stored.model import Model

CANDIDATES = 5

_MOST_LIKENESS_AXES = 1024


class Survey:
    def __init__(self, count: int, model: Model) -> None:
        self.is_scored = np.zeros(count, bool)
        self.candidates = np.zeros((count, CANDIDATES), np.int32)
        self.probabilities = np.zeros((count, CANDIDATES), np.float32)
        """Free of any prior, and 0 for a candidate that is only padding."""
        self.statuses = np.full(count, "", "U7")
        self.novelty = np.zeros(count, np.float32)
        self.likeness = Likeness(count, [w for e in model.encoders for w in e.blocks.values()])

    def score(self, rows: np.ndarray, features: Tensor, model: Model, numbers: np.ndarray) -> None:
        """`numbers` give each of the model's classes its place in the catalogue."""
        size, shift = rows_at_once(len(numbers)), model.classes.shift("uniform")
        for start, logits in zip(
            range(0, len(rows), size), model.logit_batches(features), strict=True
        ):
            part, logits = rows[start : start + size], logits + shift
            self.rank(part, logits, numbers)
            if (trust := model.trust) is not None:
                self.statuses[part] = trust.statuses(logits, trust.sure_from(SURE))
                self.novelty[part] = trust.novelty(logits)

    def rank(self, rows: np.ndarray, logits: np.ndarray, numbers: np.ndarray) -> None:
        count = min(CANDIDATES, len(numbers))
        best = torch.from_numpy(softmax(logits)).topk(count)
        self.candidates[rows, :count] = numbers[best.indices.numpy()]
        self.probabilities[rows] = np.pad(best.values.numpy(), ((0, 0), (0, CANDIDATES - count)))
        self.is_scored[rows] = True


class Likeness:
    """A unit vector for each sample, whose products say how alike two are.

    They are the features less a centre, with each block at the same scale. They owe nothing to the
    labels, so they tell apart classes that the model has never met.
    """

    def __init__(self, count: int, blocks: Sequence[int]) -> None:
        self._blocks, width = list(blocks), sum(blocks)
        self.is_known = np.zeros(count, bool)
        self.vectors = torch.zeros(count, min(width, _MOST_LIKENESS_AXES), dtype=torch.half)
        self._centre_and_scale: tuple[Tensor, Tensor] | None = None
        self._projection = None
        if width > _MOST_LIKENESS_AXES:
            generator = torch.Generator().manual_seed(0)
            self._projection = torch.randn(width, _MOST_LIKENESS_AXES, generator=generator)

    def add(self, rows: np.ndarray, features: Tensor) -> None:
        """The first features that are added settle the centre and the scales."""
        if self._centre_and_scale is None:
            centre = features.mean(0)
            sizes = torch.stack([b.norm() for b in (features - centre).split(self._blocks, 1)])
            scale = 1 / sizes.where(sizes > 0, 1).repeat_interleave(torch.tensor(self._blocks))
            self._centre_and_scale = centre, scale
        centre, scale = self._centre_and_scale
        vectors = (features - centre) * scale
        if self._projection is not None:
            vectors = vectors @ self._projection
        self.vectors[rows] = F.normalize(vectors).half()
        self.is_known[rows] = True

    def of(self, rows: np.ndarray) -> np.ndarray:
        return self.vectors[rows].float().numpy()

    def to(self, rows: np.ndarray) -> np.ndarray:
        """(N,) every sample's mean likeness to these."""
        return (self.vectors @ self.vectors[rows].float().mean(0).half()).float().numpy()
