"""Learners that differ in their head and their loss. Keyword-only arguments are their settings."""

from dataclasses import replace
from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor, nn
from torch.nn import functional as F

from rotaframe.geometry import maps
from rotaframe.geometry.frames import mix_into_simplex, tight_frame
from rotaframe.methods.batch import Batch
from rotaframe.methods.classifier import Classifier, affine_of
from rotaframe.methods.learner import (
    HeadLearner,
    Learner,
    Task,
    linear_head,
    projection_onto,
    rotated_head,
)
from rotaframe.nn import losses
from rotaframe.nn.head import RotatedHead

_FIXED_FRAME_WIDTH = 256
_DEFERRED_UNTIL = 0.8

_Fraction = Annotated[float, Field(gt=0, lt=1)]


def rbl(task: Task) -> Learner:
    return HeadLearner(task, rotated_head(task), nn.CrossEntropyLoss())


def fixed(task: Task) -> Learner:
    # Pretrained features cannot be expected to lie on an arbitrary frame, so a layer maps them.
    if task.pretrained:
        task = replace(task, projection=task.projection or _FIXED_FRAME_WIDTH)
    head = RotatedHead(task.projection or task.width, task.counts, method="fixed")
    return HeadLearner(task, head, nn.CrossEntropyLoss())


def cross_entropy(task: Task) -> Learner:
    return HeadLearner(task, linear_head(task), nn.CrossEntropyLoss())


def class_balanced(task: Task, *, beta: _Fraction = 0.9999) -> Learner:
    return HeadLearner(task, linear_head(task), losses.ClassBalancedLoss(task.counts, beta))


def focal(task: Task, *, gamma: NonNegativeFloat = 2.0) -> Learner:
    return HeadLearner(task, linear_head(task), losses.FocalLoss(gamma))


def balanced_softmax(task: Task) -> Learner:
    return HeadLearner(task, linear_head(task), losses.BalancedSoftmaxLoss(task.counts))


def lade(
    task: Task, *, alpha: NonNegativeFloat = 0.1, strength: NonNegativeFloat = 0.01
) -> Learner:
    return HeadLearner(task, linear_head(task), losses.LADELoss(task.counts, alpha, strength))


def seesaw(
    task: Task, *, mitigation: NonNegativeFloat = 0.8, compensation: NonNegativeFloat = 2.0
) -> Learner:
    loss = losses.SeesawLoss(task.counts, mitigation, compensation)
    return HeadLearner(task, linear_head(task), loss)


class UniMixLearner(HeadLearner):
    loss: losses.UniMix

    def __init__(self, task: Task, *, alpha: PositiveFloat = 0.8, tau: float = -0.1) -> None:
        super().__init__(task, linear_head(task), losses.UniMix(task.counts, alpha, tau))

    def forward(self, batch: Batch, progress: float) -> Tensor:
        mixed, partner_labels, weights = self.loss.mix(batch.inputs, batch.labels)
        return self.loss(self.logits(mixed), batch.labels, partner_labels, weights)


class CosineHead(nn.Module):
    def __init__(self, linear: nn.Linear, scale: float = 1.0) -> None:
        super().__init__()
        self.scale = scale
        self.weight = nn.Parameter(F.normalize(linear.weight.detach()))

    def forward(self, features: Tensor) -> Tensor:
        return self.scale * F.normalize(features) @ F.normalize(self.weight).T


class LDAMLearner(HeadLearner):
    head: CosineHead
    loss: losses.LDAMLoss

    def __init__(
        self, task: Task, *, margin: NonNegativeFloat = 0.5, scale: PositiveFloat = 30.0
    ) -> None:
        loss = losses.LDAMLoss(task.counts, margin, scale)
        super().__init__(task, CosineHead(linear_head(task)), loss)

    def forward(self, batch: Batch, progress: float) -> Tensor:
        return self.loss(self.logits(batch.inputs), batch.labels, progress >= _DEFERRED_UNTIL)

    def classifier(self) -> Classifier:
        weight = self.loss.scale * F.normalize(self.head.weight.detach().cpu())
        classes, width = weight.shape
        layers = [(torch.eye(width), torch.zeros(width)), (weight, torch.zeros(classes))]
        return self._behind_projection(Classifier(layers))


class DotRegressionLearner(Learner):
    """A fixed simplex that batch-normalised unit features are regressed onto.

    Class c's vector is stretched by √(N / (C n_c)) in the loss, which is what balances the classes.
    """

    frame: Tensor

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        classes = len(task.counts)
        width = task.projection or min(task.width, _FIXED_FRAME_WIDTH)
        width = max(width, 2)
        if classes <= width:
            frame = mix_into_simplex(maps.householder(torch.randn(classes, width)).T, classes).T
        else:
            frame = tight_frame(classes, width)
        self.register_buffer("frame", frame.contiguous())
        self.projection = projection_onto(frame, task)
        self.norm = nn.BatchNorm1d(width)
        lengths = (task.counts.sum() / (classes * task.counts.clamp(min=1))).sqrt()
        self.loss = losses.DotRegressionLoss(frame * lengths[:, None])

    def forward(self, batch: Batch, progress: float) -> Tensor:
        features = self.norm(self.projection(self.encoder(batch.inputs)))
        return self.loss(F.normalize(features), batch.labels)

    def classifier(self) -> Classifier:
        norm = self.norm
        assert norm.running_var is not None
        assert norm.running_mean is not None
        gain = norm.weight * (norm.running_var + norm.eps).rsqrt()
        layers = [
            (gain.diag(), norm.bias - gain * norm.running_mean),
            (self.frame, torch.zeros(len(self.frame))),
        ]
        return Classifier(layers).after([affine_of(self.projection)])
