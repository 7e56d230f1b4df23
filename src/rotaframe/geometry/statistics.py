"""Class statistics of (N, d) features with (N,) labels."""

import torch
from torch import Tensor

_ROWS_AT_ONCE = 8192


def class_means(features: Tensor, labels: Tensor, classes: int) -> Tensor:
    """The (C, d) class means. A class with no sample gets the mean of the other means."""
    counts = torch.bincount(labels, minlength=classes)[:, None]
    # Summing differences keeps the digits of a column such as 52.520, 52.521...
    origin, sums = features[0], features.new_zeros(classes, features.shape[1])
    for rows, targets in zip(
        features.split(_ROWS_AT_ONCE), labels.split(_ROWS_AT_ONCE), strict=True
    ):
        sums.index_add_(0, targets, rows - origin)
    means = sums / counts.clamp(min=1)
    return origin + torch.where(counts > 0, means, means.sum(0) / (counts > 0).sum())
