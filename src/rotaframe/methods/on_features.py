"""Fitting a first stage to frozen features."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rotaframe.data.splits import at_most_per_class
from rotaframe.methods import probe
from rotaframe.methods.batch import Batch
from rotaframe.methods.classifier import Classifier
from rotaframe.methods.descent import BATCH_SIZE, descend
from rotaframe.methods.learner import Learner, Task
from rotaframe.methods.whitening import Conditioner, Spread
from rotaframe.nn.prior import log_prior
from rotaframe.nn.rotations import ThinRotation

Setting = Mapping[str, float]

SHRINKAGES = (0.3, 0.05, 0.8)
"""The first is also what a fitter gets if it has no setting called "shrinkage"."""

_MOST_SAMPLES = 100_000
_ROWS_AT_ONCE = 2048
_LEAST_STEPS = 30


class TrainingSet:
    """The rows that a `Spread` saw, conditioned with one shrinkage, as far as is needed."""

    def __init__(self, features: Tensor, labels: Tensor, spread: Spread, shrinkage: float) -> None:
        self.counts = torch.bincount(labels[spread.rows], minlength=len(spread.means))
        self._features, self._labels = features, labels
        self._spread, self._shrinkage = spread, shrinkage

    @cached_property
    def conditioner(self) -> Conditioner:
        return Conditioner(self._spread.compact_whitening(self._shrinkage))

    @cached_property
    def means(self) -> Tensor:
        return self.conditioner(self._spread.means)

    @cached_property
    def samples(self) -> tuple[Tensor, Tensor]:
        """Conditioned features and labels for gradient steps: a random 100,000 of a larger set."""
        return self.draw(_MOST_SAMPLES)

    def draw(self, most: int) -> tuple[Tensor, Tensor]:
        """The first of `samples`, which are not kept: for a fitter that takes few steps."""
        rows = self._shuffled[:most]
        return self.conditioned(rows), self._labels[rows]

    def chances(self, most: int = _MOST_SAMPLES) -> Tensor | None:
        """How often to use each drawn row, if rows have weights. Classes keep their shares."""
        return self._chances_of(self._shuffled[:most])

    def with_probe(self, head: Tensor, share: float) -> Tensor:
        """The (C, d) weights of a head of conditioned features, mixed with a probe's."""
        classes, labels = len(self.counts), self._labels[self._shuffled].numpy()
        most = 1 + probe.STEPS * BATCH_SIZE // classes
        rows = self._shuffled[at_most_per_class(labels, most, seed=0)]
        features, unwhitening = self.conditioned(rows), self._spread.unwhitening(self._shrinkage)
        weight = probe.fit_probe(
            features, self._labels[rows], unwhitening, classes, self._chances_of(rows)
        )
        some = features[:: 1 + len(rows) // _ROWS_AT_ONCE]
        return probe.mixed(head, weight, share, some, self.counts > 0)

    def conditioned(self, rows: Tensor) -> Tensor:
        """Any rows of the features, whether or not the `Spread` saw them."""
        result = torch.empty(len(rows), len(self.conditioner.bias))
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            part = slice(start, start + _ROWS_AT_ONCE)
            result[part] = self.conditioner(self._features[rows[part]])
        return result

    def _chances_of(self, rows: Tensor) -> Tensor | None:
        if self._spread.weights is None:
            return None
        weights, labels = self._spread.weights[rows], self._labels[rows]
        return weights * labels.bincount()[labels] / labels.bincount(weights)[labels]

    @cached_property
    def _shuffled(self) -> Tensor:
        rows = self._spread.rows
        return rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))]


class FeatureFitter(ABC):
    space: ClassVar[Mapping[str, tuple[float, ...]]]
    """The settings to choose among, in the order to try them. Each one's first is its default."""

    @abstractmethod
    def fit(self, data: TrainingSet, setting: Setting) -> Classifier:
        """A classifier of conditioned features. Randomness comes from torch's generator."""


@dataclass(frozen=True)
class RotatedFrameFitter(FeatureFitter):
    """RBL in closed form, and then a few gradient steps on the rotation alone.

    Let the unit class means be A Σ Bᵀ. Their polar factor A Bᵀ is the equiangular frame, turned
    onto them. Frozen features cannot move to meet that frame, so the class vectors are
    A Σ^stretch Bᵀ: the frame at 0, and the means' own angles at 1. That is the frame behind a
    linear projection, as in the paper, with the projection in closed form too. The steps turn Bᵀ.
    A small set takes fewer than `steps`: two epochs, or 30 steps if that is more.
    """

    space: ClassVar = {"shrinkage": SHRINKAGES, "stretch": (0.5, 1, 0), "steps": (0, 100)}

    def fit(self, data: TrainingSet, setting: Setting) -> Classifier:
        present = (data.counts > 0)[:, None]
        left, values, right = torch.linalg.svd(
            F.normalize(data.means) * present, full_matrices=False
        )
        vectors = left * values ** setting["stretch"]
        vectors /= vectors.square().sum(1).mean().sqrt()
        enough = max(_LEAST_STEPS, 2 * int(data.counts.sum()) // BATCH_SIZE)
        if steps := min(int(setting["steps"]), enough):
            rotation, prior = ThinRotation(right), log_prior(data.counts)

            def loss(batch: Batch, progress: float) -> Tensor:
                logits = rotation.project(batch.inputs) @ vectors.T
                return F.cross_entropy(logits + prior, batch.labels)

            descend(
                loss,
                rotation.parameters(),
                *data.draw(steps * BATCH_SIZE),
                steps=steps,
                rate=0.02 / right.shape[1] ** 0.5,
                chances=data.chances(steps * BATCH_SIZE),
            )
            right = rotation.matrix()
        return Classifier([(vectors @ right, torch.zeros(len(vectors)))])


@dataclass(frozen=True)
class FrameAndProbeFitter(RotatedFrameFitter):
    """The same, with the share `probe` of a linear probe mixed in. The paper has no such step."""

    space: ClassVar = {**RotatedFrameFitter.space, "probe": (0, 0.5)}

    def fit(self, data: TrainingSet, setting: Setting) -> Classifier:
        frame = super().fit(data, setting)
        weight, bias = frame.layers[0]
        share = setting["probe"]
        return frame.with_last(data.with_probe(weight, share), bias) if share else frame


@dataclass(frozen=True)
class DescentFitter(FeatureFitter):
    """Any learner as a linear probe: at least 300 steps, or three epochs."""

    learner: Callable[[Task], Learner]
    space: ClassVar = {"shrinkage": SHRINKAGES, "rate": (0.06, 0.2), "decay": (2e-3, 2e-4, 1e-2)}

    def fit(self, data: TrainingSet, setting: Setting) -> Classifier:
        features, labels = data.samples
        width = features.shape[1]
        learner = self.learner(Task(nn.Identity(), width, data.counts, pretrained=True))
        steps = max(300, 3 * len(labels) // BATCH_SIZE)
        rate, decay = setting["rate"] / width**0.5, setting["decay"]
        descend(
            learner,
            learner.parameters(),
            features,
            labels,
            steps=steps,
            rate=rate,
            decay=decay,
            chances=data.chances(),
        )
        return learner.classifier()
