"""What every stage of training hands on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from rotaframe.data.samples import Samples
from rotaframe.decide.held_out import HeldOut
from rotaframe.encoders.encoder import Encoder, optional_columns
from rotaframe.methods.classifier import Classifier
from rotaframe.methods.folds import Folds


@dataclass(frozen=True)
class Fit:
    encoders: Sequence[Encoder]
    classifier: Classifier
    """Not yet calibrated."""
    trained_counts: np.ndarray
    """Samples per class as the loss met them, after any split or cap."""
    held_out: HeldOut | None
    history: list[dict[str, Any]]
    """A row for each epoch, or for each setting that cross-validation tried."""
    chosen: dict[str, Any]
    failures: Sequence[str] = ()
    """What went wrong that the scores alone would not show."""


def folds_of(
    samples: Samples,
    features: Tensor,
    encoders: Sequence[Encoder],
    seed: int,
    fold_of: np.ndarray | None = None,
) -> Folds:
    """Folds that keep groups together, and may leave out the encoders' optional blocks."""
    split = (len(samples.classes), seed, samples.groups)
    return Folds(
        features, samples.labels, *split, optional=optional_columns(encoders), fold_of=fold_of
    )
