"""Which samples are worth a look, as functions of arrays."""

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform

_LEAST_GROUP = 3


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


def likeness_within_classes(vectors: np.ndarray, labels: np.ndarray) -> float:
    """The mean product of two unit vectors of one class, in the median class."""
    sizes = np.bincount(labels)
    sums = np.zeros((len(sizes), vectors.shape[1]))
    np.add.at(sums, labels, vectors)
    sums, sizes = sums[sizes > 1], sizes[sizes > 1]
    return float(np.median(((sums**2).sum(1) - sizes) / (sizes**2 - sizes))) if len(sizes) else 0.5


def groups_of(vectors: np.ndarray, likeness: float) -> list[np.ndarray]:
    """Rows of (N, d) unit vectors, in groups whose parts are on average this alike.

    The largest groups come first, and in each the most typical rows. Strays are left out.
    """
    if len(vectors) < _LEAST_GROUP:
        return []
    products = vectors @ vectors.T
    distances = squareform((1 - products).clip(min=0), checks=False)
    group_of = fcluster(linkage(distances, "average"), 1 - likeness, "distance")
    members = (
        np.flatnonzero(group_of == g) for g in np.flatnonzero(np.bincount(group_of) >= _LEAST_GROUP)
    )
    groups = [rows[np.argsort(-products[np.ix_(rows, rows)].sum(1))] for rows in members]
    return sorted(groups, key=len, reverse=True)
