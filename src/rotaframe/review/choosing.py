"""Which samples a model would learn most from."""

import numpy as np


def most_useful(
    candidates: np.ndarray, probabilities: np.ndarray, counts: np.ndarray, size: int
) -> np.ndarray:
    """The rows to label next, of N samples with their (N, k) likeliest classes in order."""
    counts = np.maximum(counts, 1).astype(np.float32)
    doubt = 1 - (probabilities[:, 0] - probabilities[:, 1])
    worth = doubt[:, None] * probabilities
    # No batch can use more of one class than its own size.
    order = np.lexsort((-(worth / counts[candidates]).sum(1), candidates[:, 0]))
    firsts = candidates[order, 0]
    rows = order[np.arange(len(order)) - np.searchsorted(firsts, firsts) < size]
    candidates, probabilities, worth = candidates[rows], probabilities[rows], worth[rows]
    chosen = []
    for _ in range(min(size, len(rows))):
        chosen.append(best := (worth / counts[candidates]).sum(1).argmax())
        np.add.at(counts, candidates[best], probabilities[best])
        worth[best] = -1
    return rows[chosen]
