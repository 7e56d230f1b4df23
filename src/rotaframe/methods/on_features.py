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
from rotaframe.heads.head import Setting
from rotaframe.methods.batch import Batch
from rotaframe.methods.classifier import Classifier
from rotaframe.methods.descent import BATCH_SIZE, Rows, descend
from rotaframe.methods.learner import Learner, Task
from rotaframe.methods.whitening import SCALE, Whitener, WithinClassCovariance
from rotaframe.nn.prior import log_prior
from rotaframe.nn.rotations import ThinRotation

SHRINKAGES = (0.3, 0.05, 0.8)
"""The first is also what a fitter gets if it has no setting called "shrinkage"."""

_MOST_SAMPLES = 100_000
_ROWS_AT_ONCE = 2048
_LEAST_STEPS = 30
_PROBE_STEPS, _PROBE_SCALE = 100, 16 / SCALE


class TrainingSet:
    """The rows that a covariance saw, whitened with one shrinkage, as far as is needed."""

    def __init__(
        self, features: Tensor, labels: Tensor, covariance: WithinClassCovariance, shrinkage: float
    ) -> None:
        self.counts = torch.bincount(labels[covariance.rows], minlength=len(covariance.means))
        self._features, self._labels = features, labels
        self._covariance, self._shrinkage = covariance, shrinkage

    @cached_property
    def whitener(self) -> Whitener:
        return Whitener(self._covariance.compact_whitening(self._shrinkage))

    @cached_property
    def means(self) -> Tensor:
        return self.whitener(self._covariance.means)

    @cached_property
    def samples(self) -> Rows:
        """Whitened rows for gradient steps: a random 100,000 of a larger set."""
        return self.draw(_MOST_SAMPLES)

    def draw(self, most: int) -> Rows:
        """The first of `samples`, which are not kept: for a fitter that takes few steps."""
        return self._take(self._shuffled[:most])

    def balanced(self, most: int) -> Rows:
        """About `most` rows, evenly from the classes, with all classes equally likely."""
        every, each = self._labels[self._shuffled].numpy(), 1 + most // len(self.counts)
        features, labels, own = self._take(self._shuffled[at_most_per_class(every, each, seed=0)])
        sizes = labels.bincount()[labels].double()
        return Rows(features, labels, (1 if own is None else own) / sizes)

    def whitened(self, rows: Tensor) -> Tensor:
        """Any rows of the features, whether or not the covariance saw them."""
        result = torch.empty(len(rows), len(self.whitener.bias))
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            part = slice(start, start + _ROWS_AT_ONCE)
            result[part] = self.whitener(self._features[rows[part]])
        return result

    def _take(self, rows: Tensor) -> Rows:
        """Where rows have weights, those are their chances, but classes keep their shares."""
        labels, chances = self._labels[rows], None
        if self._covariance.weights is not None:
            weights = self._covariance.weights[rows]
            chances = weights * labels.bincount()[labels] / labels.bincount(weights)[labels]
        return Rows(self.whitened(rows), labels, chances)

    @cached_property
    def _shuffled(self) -> Tensor:
        rows = self._covariance.rows
        return rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))]


class FeatureFitter(ABC):
    space: ClassVar[Mapping[str, tuple[float, ...]]]
    """The settings to choose among, in the order to try them. Each one's first is its default."""

    @abstractmethod
    def fit(self, data: TrainingSet, setting: Setting) -> Classifier:
        """A classifier of whitened features. Randomness comes from torch's generator."""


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

            rows, rate = data.draw(steps * BATCH_SIZE), 0.02 / right.shape[1] ** 0.5
            descend(loss, rotation.parameters(), rows, steps=steps, rate=rate)
            right = rotation.matrix()
        return Classifier([(vectors @ right, torch.zeros(len(vectors)))])


@dataclass(frozen=True)
class ProbeFitter(FeatureFitter):
    """100 steps of logistic regression without a bias, with all classes equally likely."""

    space: ClassVar = {}

    def fit(self, data: TrainingSet, setting: Setting) -> Classifier:
        rows, width = data.balanced(_PROBE_STEPS * BATCH_SIZE), data.means.shape[1]
        weight = nn.Parameter(torch.zeros(len(data.counts), width))

        def loss(batch: Batch, progress: float) -> Tensor:
            return F.cross_entropy(_PROBE_SCALE * batch.inputs @ weight.T, batch.labels)

        descend(loss, [weight], rows, steps=_PROBE_STEPS, rate=0.1 / width**0.5, decay=1e-3)
        return Classifier([(_PROBE_SCALE * weight, torch.zeros(len(weight)))])


@dataclass(frozen=True)
class DescentFitter(FeatureFitter):
    """Any learner as a linear probe: at least 300 steps, or three epochs."""

    learner: Callable[[Task], Learner]
    space: ClassVar = {"shrinkage": SHRINKAGES, "rate": (0.06, 0.2), "decay": (2e-3, 2e-4, 1e-2)}

    def fit(self, data: TrainingSet, setting: Setting) -> Classifier:
        count, width = data.samples.features.shape
        learner = self.learner(Task(nn.Identity(), width, data.counts, pretrained=True))
        steps = max(300, 3 * count // BATCH_SIZE)
        rate, decay = setting["rate"] / width**0.5, setting["decay"]
        descend(learner, learner.parameters(), data.samples, steps=steps, rate=rate, decay=decay)
        return learner.classifier()
