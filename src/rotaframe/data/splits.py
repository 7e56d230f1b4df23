"""Holding data out without taking a class's last training sample, or parting copies."""

from collections.abc import Callable, Iterator
from hashlib import blake2b

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

MOST_HELD_OUT_PER_CLASS = 50
_WIDEST_ERROR = 1.1
_FEWEST_WHEN_SPARING = 300
_GROUPS_AT_ONCE = 1024
_NUMBERS_AT_ONCE = 2**20

# Marks groups that are only sets of copies. They can number a million, and each is worth one
# sample, so they are dealt in another way than a user's. A dtype survives indexing.
_COPIES = np.dtype([("copies", np.int64)])


def join_copies(groups: np.ndarray | None, content: np.ndarray) -> np.ndarray | None:
    """(N,) groups in which samples are together if they share a given group or their content.

    `content` is (N,) digests or an (N, d) matrix. If nothing repeats, the result is `groups`.
    """
    copies = number_copies(content)
    if copies.max(initial=-1) + 1 == len(copies):
        return groups
    if groups is None:
        return copies.view(_COPIES)
    given = len(copies) + _numbered(groups)
    links = coo_array((np.ones(len(copies)), (copies, given)), shape=(2 * len(copies),) * 2)
    return connected_components(links, directed=False)[1][copies]


def number_copies(content: np.ndarray) -> np.ndarray:
    """A number for each of (N,) digests or (N, d) rows: 0, 1, 2... in order of first appearance."""
    content = np.asarray(content)
    numbers: dict[object, int] = {}
    keys = content.tolist() if content.ndim == 1 else _digests(content)
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], dtype=np.int64)


def validation_mask(
    labels: np.ndarray,
    fraction: float,
    seed: int,
    groups: np.ndarray | None = None,
    most: int = MOST_HELD_OUT_PER_CLASS,
) -> np.ndarray:
    """True for about `fraction` of each class, at most `most`, and at least one if it has three.

    Copies, as `join_copies` groups them, count as one sample.
    """
    if groups is None:
        return rank_within_class(labels, seed) < _quota(np.bincount(labels), fraction, most)[labels]
    index = _numbered(groups)
    order = np.random.default_rng(seed).permutation(index.max() + 1)
    if not _are_copies(groups):
        return _take_groups(labels, fraction, most, index, order)
    _, first, pair, sizes = np.unique(
        index * (labels.max() + 1) + labels,
        return_index=True,
        return_inverse=True,
        return_counts=True,
    )
    # A sample whose copies are much of their class is the last resort.
    is_bulky = sizes > np.maximum(1, fraction * np.bincount(labels)[labels[first]])
    order = order[np.argsort(np.isin(order, index[first[is_bulky]]), kind="stable")]
    return _take_groups(labels[first], fraction, most, index[first], order)[pair]


def sparing_cap(counts: np.ndarray, fraction: float) -> int:
    """The fewest samples to hold out of a class that leave a balanced score almost as precise.

    With nᶜ samples of each class, such a score's standard error goes as √(Σ 1/nᶜ), which the rare
    classes rule. The cap widens it by at most a tenth, and leaves 300 samples for thresholds.
    """
    quota = _quota(counts, fraction, MOST_HELD_OUT_PER_CLASS)
    caps = np.arange(1, MOST_HELD_OUT_PER_CLASS + 1)
    held_out = np.minimum(quota[quota > 0], caps[:, None])
    errors = np.sqrt((1 / held_out).sum(1))
    is_enough = (errors <= _WIDEST_ERROR * errors[-1]) & (held_out.sum(1) >= _FEWEST_WHEN_SPARING)
    return int(caps[is_enough].min(initial=MOST_HELD_OUT_PER_CLASS))


def assign_folds(
    labels: np.ndarray, folds: int, seed: int, groups: np.ndarray | None = None
) -> np.ndarray:
    """Each sample's fold, with every class spread evenly over the folds.

    Samples that must always train get −1: those whose class would otherwise vanish with a fold.
    """
    if groups is None:
        index = np.arange(len(labels))
        # Classes start at different folds, or the first folds would get all the remainders.
        fold = (rank_within_class(labels, seed) + labels) % folds
    else:
        index = _numbered(groups)
        order = np.random.default_rng(seed).permutation(index.max() + 1)
        deal = _deal_copies if _are_copies(groups) else _deal_groups
        fold = deal(labels, folds, index, order)[index]
    present = np.zeros((folds, labels.max() + 1), dtype=bool)
    present[fold, labels] = True
    pinned = (present.sum(0) == 1)[labels]
    return np.where(np.isin(index, index[pinned]), -1, fold)


def rank_within_class(labels: np.ndarray, seed: int | list[int]) -> np.ndarray:
    """Each sample's place, from 0, in a random order of its own class."""
    order = np.lexsort((np.random.default_rng(seed).random(len(labels)), labels))
    ranks = np.empty(len(labels), dtype=np.int64)
    ranks[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return ranks


def at_most_per_class(labels: np.ndarray, most: int, seed: int | list[int]) -> np.ndarray:
    """The indices of a random `most` samples of each class, or of all that it has."""
    return np.flatnonzero(rank_within_class(labels, seed) < most)


def _quota(counts: np.ndarray, fraction: float, most: int) -> np.ndarray:
    quota = np.clip(np.rint(counts * fraction), (counts >= 3) & (fraction > 0), None)
    return np.minimum(quota, np.minimum(counts - 1, most))


def _take_groups(
    labels: np.ndarray, fraction: float, most: int, index: np.ndarray, order: np.ndarray
) -> np.ndarray:
    """A mask of the groups that help to fill the classes' quotas, when offered in this order."""
    counts, members = np.bincount(labels), _members(index)
    quota = _quota(counts, fraction, most)
    held_out = np.zeros(len(labels), dtype=bool)
    taken = np.zeros_like(counts)
    while len(order):
        for rows in map(members, order[:_GROUPS_AT_ONCE]):
            if (taken[labels[rows]] >= quota[labels[rows]]).all():
                continue
            classes, added = np.unique(labels[rows], return_counts=True)
            # A group is taken whole, so it has to do more to fill the quotas than to overrun them.
            wanted = np.minimum(added, np.maximum(quota[classes] - taken[classes], 0))
            is_first = ((taken[classes] == 0) & (quota[classes] > 0)).any()
            is_useful = 2 * wanted.sum() >= len(rows) or (
                is_first and taken.sum() / len(labels) < fraction
            )
            if is_useful and (taken[classes] + added < counts[classes]).all():
                held_out[rows] = True
                taken[classes] += added
        # Quotas are small, so most of a large set is soon of no use.
        order = order[_GROUPS_AT_ONCE:]
        order = order[np.bincount(index, (taken < quota)[labels])[order] > 0]
    return held_out


def _deal_groups(
    labels: np.ndarray, folds: int, index: np.ndarray, order: np.ndarray
) -> np.ndarray:
    """Each group's fold: the heaviest go first, to where their classes are scarcest."""
    fold, members = np.full(index.max() + 1, -1), _members(index)
    shares = np.zeros((folds, labels.max() + 1))
    weights = 1 / np.bincount(labels)[labels]
    for group in sorted(order, key=lambda group: -weights[members(group)].sum()):
        rows = members(group)
        crowding = shares[:, labels[rows]] @ weights[rows] + 1e-6 * shares.sum(1)
        fold[group] = emptiest = crowding.argmin()
        np.add.at(shares[emptiest], labels[rows], weights[rows])
    return fold


def _deal_copies(
    labels: np.ndarray, folds: int, index: np.ndarray, order: np.ndarray
) -> np.ndarray:
    """As `_deal_groups`, but much faster with the groups that are all of one class."""
    sizes, class_of = np.bincount(index), np.empty(len(order), dtype=np.int64)
    class_of[index] = labels
    is_mixed = np.bincount(index, labels != class_of[index]) > 0
    fold = _deal_groups(labels, folds, index, order[is_mixed[order]])
    counts = np.zeros((labels.max() + 1, folds), dtype=np.int64)
    np.add.at(counts, (labels[is_mixed[index]], fold[index[is_mixed[index]]]), 1)
    # The fractions break ties, so that classes start at different folds.
    loads = (counts + (np.arange(folds) - np.arange(len(counts))[:, None]) % folds / folds).tolist()
    rest = order[~is_mixed[order]]
    rest, chosen = rest[np.argsort(-sizes[rest], kind="stable")], []
    for label, size in zip(class_of[rest].tolist(), sizes[rest].tolist(), strict=True):
        load = loads[label]
        chosen.append(emptiest := load.index(min(load)))
        load[emptiest] += size
    fold[rest] = chosen
    return fold


def _members(index: np.ndarray) -> Callable[[int], np.ndarray]:
    """A function from a group's number to its rows."""
    rows, bounds = np.argsort(index, kind="stable"), np.r_[0, np.bincount(index).cumsum()].tolist()
    return lambda group: rows[bounds[group] : bounds[group + 1]]


def _are_copies(groups: np.ndarray) -> bool:
    return np.asarray(groups).dtype == _COPIES


def _numbered(groups: np.ndarray) -> np.ndarray:
    return np.unique(groups["copies"] if _are_copies(groups) else groups, return_inverse=True)[1]


def _digests(matrix: np.ndarray) -> Iterator[bytes]:
    for rows in np.array_split(matrix, 1 + matrix.size // _NUMBERS_AT_ONCE):
        # Adding zero turns −0.0 into 0.0.
        for row in np.ascontiguousarray(rows + 0):
            yield blake2b(row, digest_size=16).digest()
