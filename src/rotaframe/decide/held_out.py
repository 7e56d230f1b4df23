"""The scores that every rule for deciding is fitted to."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from rotaframe.data.samples import Samples


@dataclass(frozen=True)
class HeldOut:
    """Samples of the training data, or validation data, scored by a model that did not see them."""

    name: Literal["cross_validation", "validation"]
    samples: Samples
    logits: np.ndarray
    """(N, C)"""
    features: np.ndarray
    """(N, d)"""
    folds: np.ndarray | None = None
    """(N,) the fold that each was held out in. None for validation data, which is one fold."""
