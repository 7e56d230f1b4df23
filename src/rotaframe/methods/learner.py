"""The part of a method that trains, and the form that most methods give it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rotaframe.methods.batch import Batch
from rotaframe.methods.classifier import Classifier, affine_of
from rotaframe.nn.head import RotatedHead
from rotaframe.nn.rotate import merge


@dataclass(frozen=True)
class Task:
    """What a learner is built for."""

    encoder: nn.Module
    """Maps a batch's inputs to (B, width) features. The identity, if those are frozen."""
    width: int
    counts: Tensor
    """Samples per class in an epoch."""
    projection: int | None = None
    """The width of a linear layer in front of the head, if there is to be one."""
    head_map: Literal["thin", "exp"] = "thin"
    pretrained: bool = False
    means: Tensor | None = None
    """(C, width) class means of pretrained features, for a head to start from before tuning."""


class Learner(nn.Module, ABC):
    """An encoder with all that a method adds to train it. Calling it gives a batch's loss."""

    second_view = False
    balanced_batch = False

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.encoder = task.encoder

    @abstractmethod
    def forward(self, batch: Batch, progress: float) -> Tensor:
        """`progress` runs from 0 to 1 over training."""

    @abstractmethod
    def classifier(self) -> Classifier:
        """The head as it now stands, for the encoder's features."""


class HeadLearner(Learner):
    """`loss(head(projection(features)), labels)`."""

    def __init__(self, task: Task, head: nn.Module, loss: nn.Module) -> None:
        super().__init__(task)
        self.projection = (
            projection_onto(cast(Tensor, head.weight), task) if task.projection else None
        )
        self.head, self.loss = head, loss

    def logits(self, inputs: Tensor) -> Tensor:
        features = self.encoder(inputs)
        return self.head(features if self.projection is None else self.projection(features))

    def forward(self, batch: Batch, progress: float) -> Tensor:
        return self.loss(self.logits(batch.inputs), batch.labels)

    def classifier(self) -> Classifier:
        return self._behind_projection(Classifier([affine_of(merge(self.head))]))

    def _behind_projection(self, classifier: Classifier) -> Classifier:
        return classifier.after([] if self.projection is None else [affine_of(self.projection)])


def linear_head(task: Task) -> nn.Linear:
    """A plain head. Like RBL's, it starts from the class means where there are any."""
    head = nn.Linear(task.projection or task.width, len(task.counts))
    if task.pretrained and task.projection is None:
        with torch.no_grad():
            # Whitened features are long, so the usual random start would be loud noise.
            start = head.weight / 100 if task.means is None else F.normalize(task.means)
            head.weight.copy_(start)
            head.bias.zero_()
    return head


@torch.no_grad()
def projection_onto(vectors: Tensor, task: Task) -> nn.Linear:
    """A layer before (C, k) class vectors. Given means, the two start as `linear_head` does."""
    projection = nn.Linear(task.width, vectors.shape[1])
    if task.means is not None:
        fitted = torch.linalg.pinv(vectors, rtol=1e-3) @ F.normalize(task.means)
        projection.weight.div_(100).add_(fitted)
        projection.bias.zero_()
    return projection


def rotated_head(task: Task) -> RotatedHead:
    head = RotatedHead(task.projection or task.width, task.counts, method=task.head_map)
    return head if task.means is None or task.projection else head.align(task.means)
