"""Progressive sampling: rare classes first, until more images would no longer help."""

from collections.abc import Callable, Sequence

import numpy as np

from rotaframe.compute.machine import Machine
from rotaframe.console import say
from rotaframe.data.samples import Samples
from rotaframe.data.splits import rank_within_class
from rotaframe.encoders.encoder import Encoder
from rotaframe.methods.learning_curve import enough_per_class, measure_slope

LEAST_IMAGES = 2500
"""The first round has this many, or all."""

_LEAST_PER_CLASS = 32
# Neither a further look nor leaving images out is worth less than this share of them.
_LEAST_SHARE = 0.1
# Fewer and dearer images may take this many times as long as enough plain ones.
_EXTRA_TIME = 1.25

Extract = Callable[[Samples, np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From samples and their ranks within class to the rows reached in time, and their features."""


def first_cap(ranks: np.ndarray) -> int:
    """The most images of a class in the first round, given their (N,) ranks within class."""
    return max(_LEAST_PER_CLASS, np.sort(ranks)[:LEAST_IMAGES][-1] + 1)


def extract_enough(
    extract: Extract,
    encoders: Sequence[Encoder],
    train: Samples,
    machine: Machine,
    seed: int,
    cost: float,
) -> tuple[np.ndarray, np.ndarray]:
    """The rows that are worth their time, in order, and their features.

    After each round the learning curve says how many images a class needs. The cap then rises
    to that, but at most doubles. Views and larger inputs, which make an image `cost` times as
    dear, are paid for with a lower cap.
    """
    counts, ranks = train.counts, rank_within_class(train.labels, seed=0)
    rows, features = np.empty(0, np.int64), np.empty((0, sum(e.width for e in encoders)), "f4")
    done, most = 0, first_cap(ranks)
    while True:
        if np.mean(ranks >= most) < _LEAST_SHARE:
            most = counts.max()
        new = np.flatnonzero((done <= ranks) & (ranks < most))
        reached, more = extract(train.take(new), ranks[new])
        order = np.argsort(rows := np.append(rows, new[reached]))
        rows, features = rows[order], np.vstack([features, more])[order]
        if len(reached) < len(new) or len(rows) == len(train):
            return rows, features
        last_block = features[:, : next(iter(encoders[0].blocks.values()))]
        slope = measure_slope(train.take(rows), last_block, seed)
        needed = machine.agree(enough_per_class(counts, slope))
        if cost > _EXTRA_TIME:
            needed = np.sort(ranks)[int(np.sum(ranks < needed) * _EXTRA_TIME / cost)]
        if np.sum(ranks < needed) < (1 + _LEAST_SHARE) * len(rows):
            say(f"More than {most:,} images of a class add little. --all-images would use them.")
            return rows, features
        done, most = most, min(needed, 2 * most)
