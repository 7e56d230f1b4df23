"""Asking one backbone first, and the others only when it is unsure."""

from typing import NamedTuple

import numpy as np

from rotaframe.data.class_sizes import balanced_weights
from rotaframe.heads.stack import margins

LEAST_SPEED_UP = 1.5
MOST_ACCURACY_LOST = 0.003
# Of the few disagreements that a loss this small allows, as many again may have been missed.
_SPENT_ON_HELD_OUT = MOST_ACCURACY_LOST / 2
LEAST_SAMPLES = 1000


class Cascade(NamedTuple):
    margin: float
    """The first backbone answers alone if its best class leads by more."""
    alone: float
    """The share of the samples that it then answers, with all classes equally common."""
    speed_up: float
    accuracy_lost: float


def find_cascade(
    first: np.ndarray, joined: np.ndarray, labels: np.ndarray, share_of_cost: float
) -> Cascade | None:
    """The lowest margin that costs next to no balanced accuracy, if that is much faster.

    `first` and `joined` are (N, C) held-out logits of one backbone and of all. The first takes
    `share_of_cost` of their time.
    """
    if len(labels) < LEAST_SAMPLES:
        return None
    leads = margins(first)
    order = np.argsort(-leads, kind="stable")
    is_right = [(logits.argmax(1) == labels).astype(float) for logits in (first, joined)]
    shares = balanced_weights(labels)
    lost = (shares * (is_right[1] - is_right[0]))[order].cumsum()
    # The first excess ends it: a later run of luck must not buy the loss back.
    count = int(np.argmax(np.append(lost[:-1] > _SPENT_ON_HELD_OUT, True)))
    alone = float(shares[order[:count]].sum())
    speed_up = 1 / (1 - alone * (1 - share_of_cost))
    if speed_up < LEAST_SPEED_UP:
        return None
    return Cascade(float(leads[order[count]]), alone, speed_up, float(lost[count - 1]))
