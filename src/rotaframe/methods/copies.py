"""Copies of a row as one row with a weight."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rotaframe.data.kinds.column import as_bytes
from rotaframe.data.related.repeats import repeat_by_chance
from rotaframe.data.samples import Samples
from rotaframe.data.splits import number_copies


class Distinct(NamedTuple):
    samples: Samples
    weights: np.ndarray | None
    """(n,) the total weight of each one's copies. None if all are 1."""
    rows: np.ndarray
    """(N,) which of `samples` each of the given ones is."""


def merge_copies(samples: Samples, weights: np.ndarray | None = None) -> Distinct:
    """Merge the samples that have the same values and label, adding up their (N,) weights.

    Repeating a row and raising its weight give exactly the same result, wherever the repeats lie.
    Rows that `repeat_by_chance` are different samples, and stay apart.
    """
    weights = None if weights is None or (weights == 1).all() else weights
    # Hashes settle the usual case, without the copies of every row that sorting them takes.
    are_distinct = weights is None and number_copies(samples.content).max() + 1 == len(samples)
    if are_distinct or repeat_by_chance(samples):
        return Distinct(samples, weights, np.arange(len(samples)))
    content = np.hstack([samples.content, as_bytes(samples.labels)])
    _, kept, rows = np.unique(content.view(f"V{content.shape[1]}")[:, 0], True, True)
    if ((totals := np.bincount(rows, weights)) == 1).all():
        return Distinct(samples, None, np.arange(len(samples)))
    distinct = samples.take(kept)
    groups = None if distinct.groups is None else number_copies(distinct.groups)
    if groups is not None and groups.max() + 1 == len(kept):  # They held only the copies.
        groups = None
    return Distinct(replace(distinct, groups=groups), totals, rows)
