"""What more samples are worth to a head that is built on class means.

The variance of a mean of n samples falls as 1 / n, and balanced error follows it: it is about
e + k s, where the scarcity s is the mean over classes of 1 / n.
"""

from bisect import bisect_left

import numpy as np

from rotaframe.compute.clock import Clock
from rotaframe.data.class_sizes import balanced_weights
from rotaframe.data.samples import Samples
from rotaframe.data.splits import assign_folds, rank_within_class
from rotaframe.heads.folds import EVERYTHING, FOLDS, Folds
from rotaframe.heads.head import Block, TrainingRows
from rotaframe.heads.linear import Linear
from rotaframe.heads.search import defaults
from rotaframe.methods.head import MethodHead
from rotaframe.methods.registry import METHODS

NEGLIGIBLE_GAIN = 0.003
"""In balanced accuracy, from all the samples that are left out."""

_MOST_HELD_OUT, _MOST_LOGITS = 4096, 2**24


def scarcity(counts: np.ndarray, most: float = np.inf) -> float:
    """With at most this many samples of each class."""
    return float(np.mean(1 / np.minimum(counts[counts > 0], most)))


def enough_per_class(counts: np.ndarray, slope: float) -> int:
    """The least cap on the classes past which, for this k, the rest add next to nothing."""

    def is_enough(most: int) -> bool:
        return slope * (scarcity(counts, most) - scarcity(counts)) <= NEGLIGIBLE_GAIN

    return 1 + bisect_left(range(1, counts.max()), True, key=is_enough)


def quick_head(samples: Samples, features: np.ndarray, rows: np.ndarray) -> Linear:
    """The closed form with its usual settings, for these rows of the samples' (N, d) features."""
    folds = Folds(
        features[rows], samples.labels[rows], len(samples.classes), np.full(len(rows), -1)
    )
    head = MethodHead([Block("last", range(features.shape[1]))], METHODS["rbl"], Clock())
    setting = defaults(head.space) | {"strength": 0}
    return head.fit(TrainingRows(folds, EVERYTHING, head.columns(setting), seed=0), setting)


def measure_slope(samples: Samples, features: np.ndarray, seed: int) -> float:
    """k, from what one fold loses when the cap falls to a quarter. Infinite if that is unknown.

    It is raised by one standard error, so that doubt leads to more samples.
    """
    labels, classes = samples.labels, len(samples.classes)
    is_held_out = assign_folds(labels, FOLDS, seed, samples.groups) == 0
    held_out, many = np.flatnonzero(is_held_out), np.flatnonzero(~is_held_out)
    held_out = held_out[:: 1 + len(held_out) // min(_MOST_HELD_OUT, _MOST_LOGITS // classes)]
    counts = np.bincount(labels[many])
    quarter = max(1, counts.max() // 4)
    few = many[rank_within_class(labels[many], seed) < quarter]
    if not len(held_out) or len(few) == len(many):
        return np.inf

    def correct(rows: np.ndarray) -> np.ndarray:
        logits = quick_head(samples, features, rows).logits(features[held_out])
        return (logits.argmax(1) == labels[held_out]).astype(float)

    gains = balanced_weights(labels[held_out]) * (correct(many) - correct(few))
    gain = max(gains.sum(), 0) + np.linalg.norm(gains)
    return float(gain / (scarcity(counts, quarter) - scarcity(counts)))
