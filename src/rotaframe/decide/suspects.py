"""Which labels look wrong."""

import numpy as np

from rotaframe.decide.logits import softmax
from rotaframe.decide.priors import Classes

SURE_ENOUGH_TO_DOUBT = 0.9


def suspected_labels(
    logits: np.ndarray, labels: np.ndarray, classes: Classes
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The doubtful rows of held-out logits, worst first, with a class and its probability.

    The other class must be likely both with the training prior and without. Either alone would
    doubt too many labels: the first of rare classes, and the second of common ones.
    """
    shares = np.minimum(*(softmax(logits + classes.shift(prior)) for prior in ("uniform", "train")))
    suggested, confidence = shares.argmax(1), shares.max(1)
    rows = np.flatnonzero((suggested != labels) & (confidence >= SURE_ENOUGH_TO_DOUBT))
    rows = rows[np.argsort(-confidence[rows], kind="stable")]
    return rows, suggested[rows], confidence[rows]
