"""What is done to a classifier after its first stage: second stages and decision rules.

Second stages train on one extracted view of each image. The papers pass the images through the
frozen backbone again in every epoch, which costs ten times as much.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rotaframe.compute.seeding import seeded
from rotaframe.methods.batch import Batch
from rotaframe.methods.classifier import Classifier
from rotaframe.methods.descent import BATCH_SIZE, Rows, descend
from rotaframe.nn.prior import log_prior

_LEAST_STEPS = 200
_MOST_STEPS = 5000


def retrain(first: Classifier, features: Tensor, labels: Tensor, seed: int) -> Classifier:
    """cRT: a new linear head, trained for 10 epochs with all classes equally likely."""
    # In standard units one learning rate suits any backbone's features.
    centre = features.mean(0)
    unit = features.var(0, correction=0).sum().sqrt().clamp(min=1e-12)
    weight = nn.Parameter(torch.zeros(len(first.layers[-1][1]), features.shape[1]))
    bias = nn.Parameter(torch.zeros(len(weight)))

    def loss(batch: Batch, progress: float) -> Tensor:
        return F.cross_entropy(F.linear((batch.inputs - centre) / unit, weight, bias), batch.labels)

    with seeded(seed):
        rows, rate = _balanced(features, labels), 1 / math.sqrt(features.shape[1])
        descend(loss, [weight, bias], rows, steps=_steps(10, labels), rate=rate)
    return Classifier([(weight / unit, bias - weight @ centre / unit)])


def rescale(first: Classifier, features: Tensor, labels: Tensor, seed: int) -> Classifier:
    """LWS: a multiplier for each class's logit, trained for 5 epochs with balanced sampling."""
    times = nn.Parameter(torch.ones(len(first.layers[-1][1])))

    def loss(batch: Batch, progress: float) -> Tensor:
        return F.cross_entropy(times * first(batch.inputs), batch.labels)

    with seeded(seed):
        descend(loss, [times], _balanced(features, labels), steps=_steps(5, labels), rate=0.02)
    return first.adjusted(times=times.detach())


def calibrate_margins(first: Classifier, features: Tensor, labels: Tensor, seed: int) -> Classifier:
    """MARC: a_c z_c + b_c ‖w_c‖ from a = 1 and b = 0, under cross-entropy weighted by π^−1.2."""
    # Dividing by the mean norm only changes b's unit, to one that suits any scale of features.
    norms = first.layers[-1][0].norm(dim=1)
    norms = norms / norms.mean().clamp(min=1e-12)
    times, shift = nn.Parameter(torch.ones_like(norms)), nn.Parameter(torch.zeros_like(norms))
    weights = (-1.2 * log_prior(torch.bincount(labels, minlength=len(norms)))).exp()

    def loss(batch: Batch, progress: float) -> Tensor:
        return F.cross_entropy(times * first(batch.inputs) + shift * norms, batch.labels, weights)

    with seeded(seed):
        descend(loss, [times, shift], Rows(features, labels), steps=_steps(10, labels), rate=0.02)
    return first.adjusted(times=times.detach(), plus=shift.detach() * norms)


def subtract_prior(classifier: Classifier, counts: Tensor, strength: float) -> Classifier:
    """Post-hoc logit adjustment: z − τ log π."""
    return classifier.adjusted(plus=-strength * log_prior(counts))


def normalise_weights(classifier: Classifier, counts: Tensor, strength: float) -> Classifier:
    """τ-normalisation: w_c / ‖w_c‖^τ. The bias, which holds the prior, is dropped."""
    weight = classifier.layers[-1][0]
    norms = weight.norm(dim=1, keepdim=True).clamp(min=1e-12)
    return classifier.with_last(weight / norms**strength, torch.zeros(len(weight)))


def _balanced(features: Tensor, labels: Tensor) -> Rows:
    return Rows(features, labels, 1 / labels.bincount()[labels].double())


def _steps(epochs: int, labels: Tensor) -> int:
    return min(max(epochs * len(labels) // BATCH_SIZE, _LEAST_STEPS), _MOST_STEPS)
