"""Holding data out without ever taking a class's last training sample."""

import numpy as np

_MOST_HELD_OUT_PER_CLASS = 50


def validation_mask(
    labels: np.ndarray, fraction: float, seed: int, groups: np.ndarray | None = None
) -> np.ndarray:
    """True for about `fraction` of each class, at most 50, and at least one if it has three."""
    counts = np.bincount(labels)
    quota = np.clip(np.rint(counts * fraction), (counts >= 3) & (fraction > 0), None)
    quota = np.minimum(quota, np.minimum(counts - 1, _MOST_HELD_OUT_PER_CLASS))
    if groups is None:
        return rank_within_class(labels, seed) < quota[labels]
    held_out = np.zeros(len(labels), dtype=bool)
    taken = np.zeros_like(counts)
    for rows in _shuffled_groups(groups, seed):
        classes, added = np.unique(labels[rows], return_counts=True)
        # A group is taken whole, so it has to do more to fill the quotas than to overrun them.
        wanted = np.minimum(added, np.maximum(quota - taken, 0)[classes])
        is_first = (taken[classes] == 0) & (quota[classes] > 0)
        is_useful = 2 * wanted.sum() >= len(rows) or (is_first.any() and held_out.mean() < fraction)
        if is_useful and (taken[classes] + added < counts[classes]).all():
            held_out[rows] = True
            taken[classes] += added
    return held_out


def assign_folds(
    labels: np.ndarray, folds: int, seed: int, groups: np.ndarray | None = None
) -> np.ndarray:
    """Each sample's fold, with every class spread evenly over the folds.

    Samples that must always train get −1: those whose class would otherwise vanish with a fold.
    """
    classes = labels.max() + 1
    if groups is None:
        # Classes start at different folds, or the first folds would get all the remainders.
        fold = (rank_within_class(labels, seed) + labels) % folds
    else:
        fold = np.zeros(len(labels), dtype=np.int64)
        shares = np.zeros((folds, classes))
        weights = 1 / np.bincount(labels)[labels]
        for rows in sorted(_shuffled_groups(groups, seed), key=lambda rows: -weights[rows].sum()):
            crowding = shares[:, labels[rows]] @ weights[rows] + 1e-6 * shares.sum(1)
            fold[rows] = emptiest = crowding.argmin()
            np.add.at(shares[emptiest], labels[rows], weights[rows])
    present = np.zeros((folds, classes), dtype=bool)
    present[fold, labels] = True
    pinned = (present.sum(0) == 1)[labels]
    if groups is not None:
        pinned = np.isin(groups, np.asarray(groups)[pinned])
    return np.where(pinned, -1, fold)


def rank_within_class(labels: np.ndarray, seed: int | list[int]) -> np.ndarray:
    """Each sample's place, from 0, in a random order of its own class."""
    order = np.lexsort((np.random.default_rng(seed).random(len(labels)), labels))
    ranks = np.empty(len(labels), dtype=np.int64)
    ranks[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return ranks


def at_most_per_class(labels: np.ndarray, most: int, seed: int | list[int]) -> np.ndarray:
    """The indices of a random `most` samples of each class, or of all that it has."""
    return np.flatnonzero(rank_within_class(labels, seed) < most)


def _shuffled_groups(groups: np.ndarray, seed: int) -> list[np.ndarray]:
    _, index, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    members = np.split(np.argsort(index, kind="stable"), np.cumsum(sizes)[:-1])
    return [members[group] for group in np.random.default_rng(seed).permutation(len(members))]
