"""Class counts, and the prior that they imply."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from rotaframe.decide.logits import NEVER

Counts = Sequence[int] | Mapping[int, int] | Tensor | Any  # or any array of whole numbers


def as_counts(class_counts: Counts) -> Tensor:
    """Check training counts per class and return them as a (C,) integer tensor."""
    if isinstance(class_counts, Mapping):
        if not all(isinstance(index, Integral) and int(index) >= 0 for index in class_counts):
            raise ValueError("The keys of class_counts must be class indices, from 0.")
        class_counts = [class_counts.get(i, 0) for i in range(max(class_counts, default=0) + 1)]
    given = class_counts if isinstance(class_counts, Tensor) else list(class_counts)
    counts = torch.as_tensor(given)
    if counts.ndim != 1 or len(counts) < 2:
        raise ValueError("class_counts must hold one count for each of at least two classes.")
    if not ((counts >= 0) & (counts == counts.long())).all() or counts.sum() == 0:
        raise ValueError("class_counts must be whole numbers, none negative and not all zero.")
    return counts.long().clone()


def log_prior(counts: Tensor) -> Tensor:
    """log π, with an empty class counted as one sample so that the result is finite."""
    return (counts.clamp(min=1) / counts.sum()).log()


def bar_empty(counts: Tensor) -> Tensor:
    """A bias that stops classes without training samples from being predicted."""
    return torch.where(counts > 0, 0.0, NEVER)
