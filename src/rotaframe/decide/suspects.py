"""Which labels look wrong."""

from typing import NamedTuple

import numpy as np

from rotaframe.decide.logits import softmax
from rotaframe.decide.priors import Classes

SURE_ENOUGH_TO_DOUBT = 0.9


class Suspects(NamedTuple):
    """The worst first."""

    rows: np.ndarray
    suggested: np.ndarray
    probability: np.ndarray


def suspected_labels(logits: np.ndarray, labels: np.ndarray, classes: Classes) -> Suspects:
    """The samples that a model's held-out logits put firmly in another class.

    The other class must be likely both with the training prior and without. Either alone would
    doubt too many labels: the first of rare classes, and the second of common ones.
    """
    shares = np.minimum(*(softmax(logits + classes.shift(prior)) for prior in ("uniform", "train")))
    suggested, confidence = shares.argmax(1), shares.max(1)
    rows = np.flatnonzero((suggested != labels) & (confidence >= SURE_ENOUGH_TO_DOUBT))
    rows = rows[np.argsort(-confidence[rows], kind="stable")]
    return Suspects(rows, suggested[rows], confidence[rows])
