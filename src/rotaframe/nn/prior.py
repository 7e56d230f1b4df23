"""Class counts, and the prior that they imply."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

Counts = Sequence[int] | Tensor | Any  # or any array of whole numbers

# Low enough to lose every softmax, and still finite in half precision.
NEVER = -3e4


def as_counts(class_counts: Counts) -> Tensor:
    """Check training counts per class and return them as a (C,) integer tensor."""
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
