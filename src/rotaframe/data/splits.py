"""Holding data out without taking a class's last training sample, or parting a group."""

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


def join_copies(groups: np.ndarray | None, content: np.ndarray) -> np.ndarray | None:
    """(N,) groups in which samples are together if they share a given group or their content.

    `content` is (N,) digests or an (N, d) matrix. If nothing repeats, the result is `groups`.
    """
    copies = number_copies(content)
    if copies.max(initial=-1) + 1 == len(copies):
        return groups
    return copies if groups is None else join_groups(groups, copies)


def join_groups(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(N,) groups in which samples are together if they are in either of these (N,) groupings."""
    _, leaders, index = np.unique(second, return_index=True, return_inverse=True)
    return link(first, np.arange(len(index)), leaders[index])


def link(groups: np.ndarray, rows: np.ndarray, partners: np.ndarray) -> np.ndarray:
    """The (N,) groups, numbered from 0, with that of each of `rows` joined to its partner's."""
    index = _numbered(groups)
    graph = coo_array((np.ones(len(rows)), (index[rows], index[partners])), (index.max() + 1,) * 2)
    return connected_components(graph, directed=False)[1][index]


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

    A class's samples in one group count as one, and a group is held out whole.
    """
    counts = np.bincount(labels)
    if groups is None:
        return rank_within_class(labels, seed) < _quota(counts, fraction, most)[labels]
    index = _numbered(groups)
    order = np.random.default_rng(seed).permutation(index.max() + 1)
    _, first, pair, sizes = np.unique(
        index * len(counts) + labels, return_index=True, return_inverse=True, return_counts=True
    )
    labels, index = labels[first], index[first]
    # A group that is much of its class is the last resort.
    is_bulky = sizes > np.maximum(1, 2 * fraction * counts[labels])
    order = order[np.argsort(np.isin(order, index[is_bulky]), kind="stable")]
    units = np.bincount(labels)
    at_least = np.minimum(_quota(counts, fraction, 1), units - 1)
    quota = np.maximum(_quota(units, fraction, most), at_least)
    return _take_groups(labels, quota, index, order)[pair]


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
    All do if only one class could be held out, as its recall alone says nothing of a model.
    """
    if groups is None:
        index = np.arange(len(labels))
        # Classes start at different folds, or the first folds would get all the remainders.
        fold = (rank_within_class(labels, seed) + labels) % folds
    else:
        index = _numbered(groups)
        order = np.random.default_rng(seed).permutation(index.max() + 1)
        fold = _deal_groups(labels, folds, index, order)[index]
    present = np.zeros((folds, labels.max() + 1), dtype=bool)
    present[fold, labels] = True
    pinned = (present.sum(0) == 1)[labels]
    is_trained = np.isin(index, index[pinned])
    return np.where(is_trained | (len(np.unique(labels[~is_trained])) < 2), -1, fold)


def rank_within_class(labels: np.ndarray, seed: int | list[int]) -> np.ndarray:
    """Each sample's place, from 0, in a random order of its own class."""
    order = np.lexsort((np.random.default_rng(seed).random(len(labels)), labels))
    ranks = np.empty(len(labels), dtype=np.int64)
    ranks[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return ranks


def classes_in_turn(labels: np.ndarray) -> np.ndarray:
    """All the rows, ordered so that any number of the first is as even over classes as can be."""
    return np.argsort(rank_within_class(labels, seed=0), kind="stable")


def at_most_per_class(labels: np.ndarray, most: int, seed: int | list[int]) -> np.ndarray:
    """The indices of a random `most` samples of each class, or of all that it has."""
    return np.flatnonzero(rank_within_class(labels, seed) < most)


def _quota(counts: np.ndarray, fraction: float, most: int) -> np.ndarray:
    quota = np.clip(np.rint(counts * fraction), (counts >= 3) & (fraction > 0), None)
    return np.minimum(quota, np.minimum(counts - 1, most))


def _take_groups(
    labels: np.ndarray, quota: np.ndarray, index: np.ndarray, order: np.ndarray
) -> np.ndarray:
    """A mask of the groups that help to fill the classes' quotas, when offered in this order.

    No group in `index` holds a class twice.
    """
    counts, members = np.bincount(labels), _members(index)
    held_out = np.zeros(len(labels), dtype=bool)
    taken = np.zeros_like(counts)
    while len(order):
        for rows in map(members, order[:_GROUPS_AT_ONCE]):
            classes = labels[rows]
            is_wanted, after = taken[classes] < quota[classes], taken[classes] + 1
            # A group must do more to fill the quotas than to overrun them, unless it is the first
            # of some class and costs no other more than a third of its groups.
            is_first = (is_wanted & (after == 1)).any()
            is_affordable = (is_wanted | (3 * after <= counts[classes])).all()
            is_useful = 2 * is_wanted.sum() >= len(rows) or (is_first and is_affordable)
            if is_useful and (after < counts[classes]).all():
                held_out[rows] = True
                taken[classes] = after
        # Quotas are small, so most of a large set is soon of no use.
        order = order[_GROUPS_AT_ONCE:]
        order = order[np.bincount(index, (taken < quota)[labels])[order] > 0]
    return held_out


def _deal_groups(
    labels: np.ndarray, folds: int, index: np.ndarray, order: np.ndarray
) -> np.ndarray:
    """Each group's fold: the largest go first, to where their classes are scarcest."""
    fold, members = np.empty(len(order), dtype=np.int64), _members(index)
    sizes, class_of = np.bincount(index), np.empty(len(order), dtype=np.int64)
    class_of[index] = labels
    is_mixed = np.bincount(index, labels != class_of[index]) > 0
    weights = 1 / np.bincount(labels)[labels]
    # The fractions break ties, so that classes start at different folds.
    loads = (np.arange(folds) - np.arange(labels.max() + 1)[:, None]) % folds / folds
    mixed, pure = order[is_mixed[order]], order[~is_mixed[order]]
    for group in mixed[np.argsort(-np.bincount(index, weights)[mixed], kind="stable")]:
        rows = members(group)
        fold[group] = emptiest = (weights[rows] ** 2 @ loads[labels[rows]]).argmin()
        np.add.at(loads[:, emptiest], labels[rows], 1)
    # Groups of one class can number a million, and lists are much faster for those.
    pure, lists, chosen = pure[np.argsort(-sizes[pure], kind="stable")], loads.tolist(), []
    for label, size in zip(class_of[pure].tolist(), sizes[pure].tolist(), strict=True):
        load = lists[label]
        chosen.append(emptiest := load.index(min(load)))
        load[emptiest] += size
    fold[pure] = chosen
    return fold


def _members(index: np.ndarray) -> Callable[[int], np.ndarray]:
    """A function from a group's number to its rows."""
    rows, bounds = np.argsort(index, kind="stable"), np.r_[0, np.bincount(index).cumsum()].tolist()
    return lambda group: rows[bounds[group] : bounds[group + 1]]


def _numbered(groups: np.ndarray) -> np.ndarray:
    return np.unique(groups, return_inverse=True)[1]


def _digests(matrix: np.ndarray) -> Iterator[bytes]:
    for rows in np.array_split(matrix, 1 + matrix.size // _NUMBERS_AT_ONCE):
        # Adding zero turns −0.0 into 0.0.
        for row in np.ascontiguousarray(rows + 0):
            yield blake2b(row, digest_size=16).digest()
