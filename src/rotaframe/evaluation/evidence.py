"""Everything that one set of labelled samples says about a model."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from rotaframe.data.samples import Samples
from rotaframe.evaluation.metrics import Outcomes

if TYPE_CHECKING:
    from rotaframe.geometry.collapse import Collapse

MEASURED_ON = {
    "training": "the training data itself (optimistic)",
    "cross_validation": "the training data, cross-validated",
    "validation": "held-out validation data",
    "test": "test data",
}


@dataclass(frozen=True)
class Evidence:
    samples: Samples
    outcomes: Outcomes
    """Under the method's own rule, which is one of the next two."""
    without_prior: Outcomes
    with_prior: Outcomes
    collapse: "Collapse | None"
    """None for a model that has no class vectors."""
    is_sure: np.ndarray
    """(N,) whether `predict` would mark the answer as sure."""
