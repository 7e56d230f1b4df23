"""Telling rows that are equal by chance from rows that were copied."""

import numpy as np

from rotaframe.data.samples import Samples
from rotaframe.data.splits import number_copies

_MOST_SINGLETONS = 0.1
_LEAST_EXPECTED_REPEATS = 2


def repeat_by_chance(samples: Samples) -> bool:
    """Whether the columns allow so few combinations that different samples must often be equal.

    New data will then hold the same rows again, so a fold that never saw them would score too low.
    Nearly every row must recur, and the typical one would be expected to even if the columns were
    independent: N Π_j p_j ≥ 2, where p_j is the share of the rows that have its value in column j.
    """
    if any(column.kind in ("image", "text") for column in samples.columns.values()):
        return False
    expected = np.full(len(samples), float(len(samples)))
    for column in samples.columns.values():
        for values in column.values.reshape(len(samples), -1).T:
            codes = np.unique(values, return_inverse=True)[1]
            expected *= np.bincount(codes)[codes] / len(samples)
            if np.median(expected) < _LEAST_EXPECTED_REPEATS:
                return False
    singletons = np.count_nonzero(np.bincount(number_copies(samples.content)) == 1)
    return bool(singletons < _MOST_SINGLETONS * len(samples))
