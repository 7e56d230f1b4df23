"""What the order of the samples shows: bursts of frames, and readings that drift with time."""

from collections.abc import Iterable

import numpy as np

_STRANGERS = 12
_ROWS_AT_ONCE = 8192
_ALIKE_BELOW = 0.3
_STANDARD_ERRORS = 4
_BLOCKS_PER_CLASS = 6


def breaks_in(
    views: Iterable[np.ndarray], labels: np.ndarray, groups: np.ndarray
) -> np.ndarray | None:
    """How clear a break follows each sample but the last, or None if the order means nothing.

    Each of `views` is an (N, d) descriptor. A sample's distance to the next is ranked among its
    distances to random samples of its class: in a random order, the mean rank is one half. Pairs
    that share one of the (N,) `groups` are already explained. A break of over 1 is a clear one.
    """
    is_telling = (labels[1:] == labels[:-1]) & (groups[1:] != groups[:-1])
    found, counts = [], np.bincount(labels)
    members, starts = np.argsort(labels, kind="stable"), counts.cumsum() - counts
    own = np.argsort(members) - starts[labels]
    for points in views:
        generator = np.random.default_rng(0)
        usual = np.empty((len(labels), _STRANGERS), np.float32)
        for column in usual.T:
            place = own + generator.integers(1, counts[labels].clip(2))
            column[:] = _distances(points, members[starts[labels] + place % counts[labels]])
        rows = np.arange(len(labels))
        step, stride = (_distances(points, np.roll(rows, -ahead))[:-1] for ahead in (1, 2))
        ranks = (1 + np.sign(step[:, None] - usual[:-1]).mean(1))[is_telling] / 2
        if not _are_low(ranks, labels[:-1][is_telling]):
            continue
        # A class that is one burst has no usual distance of its own.
        scale: np.ndarray = np.quantile(usual, 0.75, axis=1)[:-1]
        scale = np.maximum(scale, 0.75 * np.median(scale)) + 1e-9
        # One odd frame is no break, if those on either side of it are alike.
        across = np.minimum(step, np.minimum(stride, np.r_[np.inf, stride[:-1]])) / scale
        found.append(across / ((np.quantile((step / scale)[is_telling], 0.25) + 0.8) / 2))
    return np.mean(found, axis=0) if found else None


def blocks(breaks: np.ndarray, labels: np.ndarray, least_break: float = 1) -> np.ndarray:
    """(N,) numbers of runs of consecutive samples, none with over a sixth of a class if possible.

    Cuts go where the label changes, and at the clearest of the (N − 1,) `breaks`.
    """
    counts, breaks = np.bincount(labels), breaks + (labels[1:] != labels[:-1])
    is_start, waiting = np.zeros(len(labels), bool), [(0, len(labels))]
    while waiting:
        start, end = waiting.pop()
        classes, sizes = np.unique(labels[start:end], return_counts=True)
        inner = breaks[start : end - 1]
        if (_BLOCKS_PER_CLASS * sizes > counts[classes]).any() and (inner >= least_break).any():
            # Of breaks that are about as clear, the one nearest the middle is best.
            middling = (np.arange(1, end - start) * np.arange(end - start - 1, 0, -1)) ** 0.25
            cut = start + 1 + int(np.where(inner >= least_break, inner * middling, -1).argmax())
            is_start[cut] = True
            waiting += [(start, cut), (cut, end)]
    return is_start.cumsum()


def without_trend(points: np.ndarray, labels: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """The (N, d) points, less what follows from any of the (N, k) `keys` that they are sorted by.

    Sorting a table makes neighbours alike, but does not make its rows related.
    """
    steps = np.diff(keys, axis=0)[labels[1:] == labels[:-1]]
    fewer, more = np.sort([(steps > 0).sum(0), (steps < 0).sum(0)], axis=0)
    if not (keys := keys[:, 50 * fewer < more]).size:
        return points
    means = np.zeros((labels.max() + 1, keys.shape[1]))
    np.add.at(means, labels, keys / np.bincount(labels)[labels, None])
    slopes = np.linalg.pinv(keys - means[labels]) @ points
    return points - (keys @ slopes).astype(np.float32)


def _are_low(ranks: np.ndarray, labels: np.ndarray) -> bool:
    """Over all the samples, or in a fifth of the classes. Chance spreads ranks evenly on [0, 1]."""
    sizes = np.r_[len(ranks), np.bincount(labels)].clip(1)
    means = np.r_[ranks.sum(), np.bincount(labels, ranks)] / sizes
    is_low = means < np.minimum(_ALIKE_BELOW, 0.5 - _STANDARD_ERRORS / np.sqrt(10 * sizes))
    return bool(is_low[0] or 5 * is_low[1:].sum() >= max(1, len(is_low) - 1))


def _distances(points: np.ndarray, partners: np.ndarray) -> np.ndarray:
    cuts = range(_ROWS_AT_ONCE, len(points), _ROWS_AT_ONCE)
    pairs = zip(np.split(points, cuts), np.split(partners, cuts), strict=True)
    return np.concatenate([np.linalg.norm(part - points[rows], axis=1) for part, rows in pairs])
