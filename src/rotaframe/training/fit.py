"""What either path of training hands on."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import Tensor

from rotaframe.data.manifest import Manifest
from rotaframe.methods.classifier import Classifier
from rotaframe.training.encoder import Encoder


@dataclass(frozen=True)
class HeldOut:
    """Samples of the training data, or validation data, scored by a model that did not see them."""

    name: str
    """"cross_validation" or "validation"."""
    manifest: Manifest
    logits: Tensor
    features: Tensor


@dataclass(frozen=True)
class Fit:
    encoder: Encoder | None
    classifier: Classifier
    """Not yet calibrated."""
    trained_counts: np.ndarray
    """Samples per class as the loss met them, after any split or cap."""
    held_out: HeldOut | None
    history: list[dict[str, Any]]
    """A row for each epoch, or for each setting that cross-validation tried."""
    chosen: dict[str, Any] = field(default_factory=dict)
