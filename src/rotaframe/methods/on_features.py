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
from rotaframe.methods.descent import BATCH_SIZE, descend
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
    def samples(self) -> tuple[Tensor, Tensor]:
        """Whitened features and labels for gradient steps: a random 100,000 of a larger set."""
        return self.draw(_MOST_SAMPLES)

    def draw(self, most: int) -> tuple[Tensor, Tensor]:
        """The first of `samples`, which are not kept: for a fitter that takes few steps."""
        rows = self._shuffled[:most]
        return self.whitened(rows), self._labels[rows]

    def chances(self, most: int = _MOST_SAMPLES) -> Tensor | None:
        """How often to use each drawn row, if rows have weights. Classes keep their shares."""
        return self._chances_of(self._shuffled[:most])

    def balanced(self, most: int) -> tuple[Tensor, Tensor, Tensor]:
        """Features and labels of about `most` rows, evenly from the classes, and their chances."""
        labels = self._labels[self._shuffled].numpy()
        rows = self._shuffled[at_most_per_class(labels, 1 + most // len(self.counts), seed=0)]
        own, sizes = self._chances_of(rows), self._labels[rows].bincount()[self._labels[rows]]
        return self.whitened(rows), self._labels[rows], (1 if own is None else own) / sizes.double()

    def whitened(self, rows: Tensor) -> Tensor:
        """Any rows of the features, whether or not the covariance saw them."""
        result = torch.empty(len(rows), len(self.whitener.bias))
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            part = slice(start, start + _ROWS_AT_ONCE)
            result[part] = self.whitener(self._features[rows[part]])
        return result

    def _chances_of(self, rows: Tensor) -> Tensor | None:
        if self._covariance.weights is None:
            return None
        weights, labels = self._covariance.weights[rows], self._labels[rows]
        return weights * labels.bincount()[labels] / labels.bincount(weights)[labels]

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
class ProbeFitter(FeatureFitter):
    """100 steps of logistic regression without a bias, with all classes equally likely."""

    space: ClassVar = {}

    def fit(self, data: TrainingSet, setting: Setting) -> Classifier:
        features, labels, chances = data.balanced(_PROBE_STEPS * BATCH_SIZE)
        weight = nn.Parameter(torch.zeros(len(data.counts), features.shape[1]))

        def loss(batch: Batch, progress: float) -> Tensor:
            return F.cross_entropy(_PROBE_SCALE * batch.inputs @ weight.T, batch.labels)

        descend(
            loss,
            [weight],
            features,
            labels,
            steps=_PROBE_STEPS,
            rate=0.1 / features.shape[1] ** 0.5,
            decay=1e-3,
            chances=chances,
        )
        return Classifier([(_PROBE_SCALE * weight, torch.zeros(len(weight)))])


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
