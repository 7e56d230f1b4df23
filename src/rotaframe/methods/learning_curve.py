"""What more samples are worth to a head that is built on class means.

The variance of a mean of n samples falls as 1 / n, and balanced error follows it: it is about
e + k s, where the scarcity s is the mean over classes of 1 / n.
"""

from bisect import bisect_left

import numpy as np
import torch
from torch import Tensor

from rotaframe.data.class_sizes import balanced_weights
from rotaframe.data.samples import Samples
from rotaframe.data.splits import assign_folds, rank_within_class
from rotaframe.methods.folds import FOLDS
from rotaframe.methods.on_features import RotatedFrameFitter, TrainingSet
from rotaframe.methods.search import defaults
from rotaframe.methods.whitening import Spread

NEGLIGIBLE_GAIN = 0.003
"""In balanced accuracy, from all the samples that are left out."""

_MOST_HELD_OUT = 4096


def scarcity(counts: np.ndarray, most: float = np.inf) -> float:
    """With at most this many samples of each class."""
    return float(np.mean(1 / np.minimum(counts[counts > 0], most)))


def enough_per_class(counts: np.ndarray, slope: float) -> int:
    """The least cap on the classes past which, for this k, the rest add next to nothing."""

    def is_enough(most: int) -> bool:
        return slope * (scarcity(counts, most) - scarcity(counts)) <= NEGLIGIBLE_GAIN

    return 1 + bisect_left(range(1, counts.max()), True, key=is_enough)


@torch.no_grad()
def measure_slope(samples: Samples, features: Tensor, seed: int) -> float:
    """k, from what one fold loses when the cap falls to a quarter. Infinite if that is unknown.

    It is raised by one standard error, so that doubt leads to more samples.
    """
    labels, classes = samples.labels, len(samples.classes)
    is_held_out = assign_folds(labels, FOLDS, seed, samples.groups) == 0
    held_out, many = np.flatnonzero(is_held_out), np.flatnonzero(~is_held_out)
    held_out = held_out[:: 1 + len(held_out) // _MOST_HELD_OUT]
    counts = np.bincount(labels[many])
    quarter = max(1, counts.max() // 4)
    few = many[rank_within_class(labels[many], seed) < quarter]
    if not len(held_out) or len(few) == len(many):
        return np.inf

    def correct(rows: np.ndarray) -> np.ndarray:
        fitter, targets = RotatedFrameFitter(), torch.from_numpy(labels)
        setting = defaults(fitter.space)
        spread = Spread(features, targets, classes, rows=torch.from_numpy(rows))
        data = TrainingSet(features, targets, spread, setting["shrinkage"])
        logits = fitter.fit(data, setting)(data.conditioner(features[held_out]))
        return (logits.argmax(1).numpy() == labels[held_out]).astype(float)

    gains = balanced_weights(labels[held_out]) * (correct(many) - correct(few))
    gain = max(gains.sum(), 0) + np.linalg.norm(gains)
    return float(gain / (scarcity(counts, quarter) - scarcity(counts)))
