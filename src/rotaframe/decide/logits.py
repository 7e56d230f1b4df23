"""What every logit in the library agrees on."""

import numpy as np

NEVER = -3e4
"""A class that is ruled out: low enough to lose every softmax, and finite in half precision."""

_LOGITS_AT_ONCE = 2**23


def rows_at_once(classes: int) -> int:
    """Samples × classes can be far larger than the samples are, so logits are made in batches."""
    return max(1, _LOGITS_AT_ONCE // classes)


# SciPy has these two, but would take a bundle past its size.
def softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - logits.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)


def log_sum_exp(logits: np.ndarray) -> np.ndarray:
    top = logits.max(1)
    return top + np.log(np.exp(logits - top[:, None]).sum(1))


def best_columns(logits: np.ndarray, count: int) -> np.ndarray:
    """The indices of each row's largest values, in order, without sorting the rest."""
    count = min(count, logits.shape[1])
    best = np.argpartition(-logits, count - 1, axis=1)[:, :count]
    return np.take_along_axis(best, np.argsort(-np.take_along_axis(logits, best, 1), axis=1), 1)
