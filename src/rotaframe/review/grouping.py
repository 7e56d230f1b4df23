"""Groups of alike samples, as functions of (N, d) unit vectors. Similarity is their product."""

from collections.abc import Iterator

import numpy as np
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import squareform
from sklearn.cluster import KMeans
from sklearn.preprocessing import normalize

LEAST_GROUP, MOST_IN_A_GROUP = 3, 12

_AXES = 128
_MOST_TO_FIND_AXES = 5000
_MOST_TO_LINK = 2500
_MOST_TO_ORDER = 1000
_WEIGHT_OF_COVERAGE = 2


def groups_to_name(vectors: np.ndarray, rows: np.ndarray, named: np.ndarray) -> list[np.ndarray]:
    """Small groups of these rows, in the order to name them in, each from its most typical row.

    They are the largest subtrees of average linkage that have at most `MOST_IN_A_GROUP` rows, so a
    small class that lies far from the rest is a group of its own. The next group is always the one
    with the most `tightness − 2 · coverage`, where coverage is its greatest similarity to an
    earlier group or to one of the `named` rows. So each kind comes up once before any repeats.
    """
    if len(rows) < LEAST_GROUP:
        return []
    vectors = _half_whitened(vectors, np.r_[rows, named])
    cells = _cells(vectors, rows)
    groups = [cell[leaves] for cell in cells for leaves in _subtrees(vectors[cell])]
    if not groups:
        return []
    centres = np.array([vectors[group].mean(0) for group in groups])
    worth = np.array([tightness(vectors[group]) for group in groups])
    named = named[:: 1 + len(named) // _MOST_TO_LINK]
    coverage = (centres @ vectors[named].T).max(1, initial=0)
    order = []
    for _ in range(min(len(groups), _MOST_TO_ORDER)):
        order.append(best := (worth - _WEIGHT_OF_COVERAGE * coverage).argmax())
        worth[best], coverage = -np.inf, np.maximum(coverage, centres @ centres[best])
    order += np.argsort(_WEIGHT_OF_COVERAGE * coverage - worth)[: len(groups) - len(order)].tolist()
    return [groups[each][most_typical(vectors[groups[each]])] for each in order]


def separation(group: np.ndarray, members: np.ndarray) -> float:
    """How many times further a group lies from a class's (n, d) `members` than from itself.

    Both are the mean distance, 1 − similarity, from the group's rows to their two nearest. It is
    about 1 or less for part of the class. A new class has more, though no row of it may be odd.
    """
    to_class = np.sort(1 - group @ members.T)[:, :2].mean()
    return float(to_class / max(np.sort(1 - group @ group.T)[:, 1:3].mean(), 1e-6))


def tightness(vectors: np.ndarray) -> float:
    """The mean similarity of two different rows."""
    count, total = len(vectors), vectors.sum(0)
    return float(total @ total - count) / (count**2 - count)


def most_typical(vectors: np.ndarray) -> np.ndarray:
    """The rows, from the most similar to their mean."""
    return np.argsort(-vectors @ vectors.sum(0), kind="stable")


def _half_whitened(vectors: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """On the leading axes of these rows, each divided by the root of its deviation.

    An axis needs several rows behind it, or it would only magnify their noise.
    """
    some = vectors[rows[:: 1 + len(rows) // _MOST_TO_FIND_AXES]]
    centre = some.mean(0)
    variances, axes = np.linalg.eigh((some - centre).T @ (some - centre))
    axes = (axes * np.maximum(variances, 1e-6) ** -0.25)[:, -min(_AXES, 2 + len(some) // 8) :]
    return normalize(vectors @ axes - centre @ axes, copy=False)


def _cells(vectors: np.ndarray, rows: np.ndarray) -> Iterator[np.ndarray]:
    """Linkage takes quadratic time and memory, so many rows are first split by 2-means."""
    waiting = [rows]
    while waiting:
        if len(rows := waiting.pop()) > _MOST_TO_LINK:
            centres = KMeans(2, random_state=0).fit(vectors[rows[:: len(rows) // 1000]])
            side = centres.predict(vectors[rows])
            # Each part gets a tenth at least, which bounds the depth.
            cut = np.clip((side == 0).sum(), len(rows) // 10, len(rows) - len(rows) // 10)
            waiting += np.split(rows[np.argsort(side, kind="stable")], [cut])
        else:
            yield rows


def _subtrees(vectors: np.ndarray) -> list[list[int]]:
    """The leaves of each largest subtree of average linkage that may be a group.

    Its two halves must also be similar at all, or in a small pile unrelated kinds would be joined.
    """
    tree = linkage(squareform((1 - vectors @ vectors.T).clip(min=0), checks=False), "average")
    leaves = {leaf: [leaf] for leaf in range(len(vectors))}
    for node, (left, right, distance, size) in enumerate(tree, start=len(leaves)):
        if size <= MOST_IN_A_GROUP and distance < 1:
            leaves[node] = leaves.pop(int(left)) + leaves.pop(int(right))
    return [rows for rows in leaves.values() if len(rows) >= LEAST_GROUP]
