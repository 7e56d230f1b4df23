"""What every stage of training hands on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rotaframe.decide.held_out import HeldOut
from rotaframe.encoders.encoder import Encoder
from rotaframe.heads.stack import Stack


@dataclass(frozen=True)
class Fit:
    encoders: Sequence[Encoder]
    classifier: Stack
    """Calibrated on `held_out`, whose logits are too."""
    trained_counts: np.ndarray
    """Samples per class as the loss met them, after any split or cap."""
    held_out: HeldOut | None
    history: list[dict[str, Any]]
    """A row for each epoch, or for each setting that cross-validation tried."""
    chosen: dict[str, Any]
    """What `results.json` records of its choices."""
    failures: Sequence[str] = ()
    """What went wrong that the scores alone would not show."""
    without_first_fold: Stack | None = None
    """Like `classifier`, but it has not seen the lowest fold of `held_out`."""
