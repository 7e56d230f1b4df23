"""How close features are to neural collapse: tight classes that sit on their classifier's frame."""

from dataclasses import dataclass

from torch import Tensor
from torch.nn import functional as F

from rotaframe.geometry.statistics import class_means


@dataclass(frozen=True)
class Collapse:
    classes: Tensor
    """The classes that have samples."""
    alignment: Tensor
    """For each of them, the cosine between its centred mean and its centred class vector."""
    within_share: float
    """The share of the variance along the class vectors that lies within classes."""


def measure_collapse(features: Tensor, labels: Tensor, class_vectors: Tensor) -> Collapse:
    """Measure (N, d) features against a classifier's (C, d) weight."""
    classes = labels.unique()
    means = class_means(features, labels, len(class_vectors))
    centred = means - means.mean(0)
    vectors = F.normalize(class_vectors - class_vectors.mean(0))
    unit = F.normalize(centred[classes])
    within = ((features - means[labels]) * vectors[labels]).sum(1).square().mean()
    between = (centred * vectors).sum(1)[labels].square().mean()
    return Collapse(
        classes=classes,
        alignment=(unit * vectors[classes]).sum(1),
        within_share=float(within / (within + between).clamp(min=1e-20)),
    )
