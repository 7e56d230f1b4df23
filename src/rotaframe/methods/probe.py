"""A second opinion for the frame: a linear probe of the features as they were before whitening.

Whitening magnifies the directions in which a class varies least. That finds fine differences, and
noise too, so the two heads make different mistakes and their mean beats either.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rotaframe.methods.batch import Batch
from rotaframe.methods.descent import descend

STEPS = 100

_SCALE, _RATE, _DECAY = 16.0, 0.1, 1e-3


def fit_probe(
    features: Tensor, labels: Tensor, unwhitening: Tensor, classes: int, chances: Tensor | None
) -> Tensor:
    """(C, d) weights for (N, d) conditioned features, by logistic regression on equal classes.

    It descends on W in W U x, for the (r, d) `unwhitening` U, and returns W U. So the result can be
    added to any other head of x. `chances` are as for `descend`, within each class.
    """
    plain = features @ unwhitening.T
    scale = _SCALE / plain.norm(dim=1).mean().clamp(min=1e-12)
    weight = nn.Parameter(torch.zeros(classes, len(unwhitening)))
    sizes = labels.bincount(minlength=classes)

    def loss(batch: Batch, progress: float) -> Tensor:
        return F.cross_entropy(scale * batch.inputs @ weight.T, batch.labels)

    descend(
        loss,
        [weight],
        plain,
        labels,
        steps=STEPS,
        rate=_RATE / len(unwhitening) ** 0.5,
        decay=_DECAY,
        chances=(1 if chances is None else chances) / sizes[labels].double(),
    )
    return weight.detach() @ unwhitening


def mixed(head: Tensor, probe: Tensor, share: float, features: Tensor, present: Tensor) -> Tensor:
    """(C, d) weights with this share of the probe's, once its logits spread as the head's do."""
    wanted, found = ((features @ each[present].T).std(1).mean() for each in (head, probe))
    return head.lerp(probe * wanted / found, share) if found > 0 else head
