"""What a sample's nearest neighbours show, in any order: near copies, and interpolated rows."""

from collections.abc import Iterator

import numpy as np

_LEAF = 1024
_TREES = 2
_MOST_COPIES = 64
# How much nearer copies are than the next sample; and the share of all samples, or else of a
# class, that must have such copies for them to count.
_TIGHT, _TIGHT_SHARES = 0.2, (0.05, 0.2)
_LOOSE, _LOOSE_SHARES = 0.65, (0.5, 0.65)
_PSEUDO_COUNT = 20
_RANKS, _AGREEING_SHARE = 6, 0.6

# Oversampling may have chosen its pairs in other units, so one end of a line can be far off.
_NEAR_ENDS, _FAR_ENDS = 16, 256
_LEAST_BEND, _MOST_BEND = 1e-5, 2e-3
_INTERPOLATED_SHARE = 0.1
_LEAST_TO_JUDGE = 20


def near_copies(points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each of (N, d) points, the index of a near copy, or else its own.

    With distances d₁ ≤ d₂ ≤ … to its neighbours, a point has j copies if dⱼ / dⱼ₊₁ is small. Among
    independent points of m dimensions that ratio is under r with probability rʲᵐ, so some pass by
    chance, and a class's copies count only if enough of its samples have them.
    """
    own, counts = np.arange(len(points)), np.bincount(labels)
    radii = np.sqrt([points[rows].var(0).sum() if len(rows) else 0 for rows in _by_class(labels)])
    tight, loose, whole = np.tile(own, (3, 1))
    for rows, nearest, distances in _neighbourhoods(points, _MOST_COPIES):
        ratios = (distances[:, :-1] + 1e-5) / (distances[:, 1:] + 1e-5)
        copies = np.arange(1, ratios.shape[1] + 1)
        share = (copies + 1) / counts[labels[rows], None]
        is_a_part = (share <= 0.5) & (distances[:, :-1] < radii[labels[rows], None])
        for partners, is_gap in (
            (tight, (ratios < _TIGHT) & is_a_part),
            (loose, (ratios < _LOOSE ** (copies ** (-1 / 3))) & is_a_part),
            (whole, (ratios < _TIGHT) & (share > 0.5) & (share <= 1)),
        ):
            is_copy = np.logical_or.accumulate(is_gap[:, ::-1], axis=1)[:, ::-1]
            first = np.where(is_copy, nearest[:, :-1], len(own)).min(1, initial=len(own))
            partners[rows] = np.where(first < len(own), first, partners[rows])

    def where_common(partners: np.ndarray, shares: tuple[float, float]) -> np.ndarray:
        found = partners != own
        smoothed = np.bincount(labels, found) + _PSEUDO_COUNT * found.mean()
        is_rife = smoothed >= shares[1] * (counts + _PSEUDO_COUNT)
        return np.where(is_rife[labels] | (found.mean() >= shares[0]), partners, own)

    loose = where_common(loose, _LOOSE_SHARES)
    found = np.where(loose != own, loose, where_common(tight, _TIGHT_SHARES))
    # A class that lies apart is taken for one sample's copies only if most others have some too.
    return np.where((whole != own) & ((found != own).mean() > 0.5), whole, found)


def alike_both_ways(
    layouts: list[np.ndarray], colours: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """(2, M) pairs that are neighbours in one of the (N, d) `layouts`, and in `colours` too.

    The two say little of each other. So among n independent images of a class, one's two nearest
    by layout meet its two nearest by colour with a chance of about 8 / n. Frames of a burst do so
    though no gap sets them apart. There are no pairs unless most samples do, beyond that chance.
    """
    pairs, excess, room = [], 0.0, 0.0
    for rows in (own[leaf] for own in _by_class(labels) for leaf in _leaves(colours[own])):
        ranks = np.full((len(layouts) + 1, len(rows), len(rows)), _RANKS, np.uint8)
        for rank, points in zip(ranks, [colours, *layouts], strict=True):
            for _, nearest, _ in _neighbourhoods(points[rows], _RANKS) if len(rows) > 1 else ():
                np.put_along_axis(rank, nearest, np.arange(nearest.shape[1]), 1)
        rank = np.maximum(ranks[0], ranks[1:].min(0))
        if len(rows) >= _LEAST_TO_JUDGE:
            excess, room = excess + (rank < 2).any(1).sum() - 8, room + len(rows) - 8
        # In a small class all are neighbours, so fewer of them count.
        most = min(_RANKS, len(rows) // 6)
        pairs.append(rows[np.argwhere((2 * rank < most) | (np.maximum(rank, rank.T) < most))])
    return np.concatenate(pairs).T[:, : None if excess > _AGREEING_SHARE * room else 0]


def interpolated(points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """(N,) whether a point lies on the line between two others of its class, as SMOTE's do.

    Counts, grids and smooth curves line up too. But oversampling leaves some class as it was, and
    makes values that no other row has.
    """
    classes = [rows for rows in _by_class(labels) if len(rows) >= _LEAST_TO_JUDGE]
    probes = [rows[next(_leaves(points[rows]))] for rows in classes]
    bends = [_bends(points[rows], _NEAR_ENDS) for rows in probes]
    shares = [(each < _MOST_BEND).mean() for each in bends]
    by_chance, is_made = min(shares, default=0), np.zeros(len(points), bool)
    least_share = max(_INTERPOLATED_SHARE, min(10 * by_chance, (1 + by_chance) / 2))
    usual_bends = [
        np.median(bend[bend < _MOST_BEND])
        for probe, bend, share in zip(probes, bends, shares, strict=True)
        if share > least_share and _have_new_values(points, probe[bend < _MOST_BEND])
    ]
    for rows, share in zip(classes, shares, strict=True):
        if usual_bends and share > min(least_share, 2 * by_chance):
            # Only rounding bends those lines. The less it does, the fewer real rows pass for made.
            most = np.clip(100 * max(usual_bends), _LEAST_BEND, _MOST_BEND)
            while len(found := rows[_bends(points[rows], _FAR_ENDS) < most]) > len(rows) / 100:
                is_made[found], rows = True, np.setdiff1d(rows, found)
    return is_made


def _have_new_values(points: np.ndarray, rows: np.ndarray) -> bool:
    """Whether these rows mostly hold values that no other has, in a fifth of the columns."""
    is_new = [~np.isin(column[rows], np.delete(column, rows)) for column in points.T]
    return bool(np.median(np.sum(is_new, 0)) >= max(2, points.shape[1] / 5))


def _bends(points: np.ndarray, neighbours: int) -> np.ndarray:
    """For each point, 1 + the cosine of the widest angle that it makes with two neighbours."""
    bends = np.ones(len(points))
    for rows, nearest, _ in _neighbourhoods(points, neighbours):
        steps = points[nearest] - points[rows, None]
        # Rows that differ in only a column or two line up by chance.
        steps *= np.count_nonzero(steps, axis=2, keepdims=True) > 2
        steps /= np.linalg.norm(steps, axis=2, keepdims=True).clip(1e-9)
        cosines = steps[:, :_NEAR_ENDS] @ steps.swapaxes(1, 2)
        bends[rows] = np.minimum(bends[rows], 1 + cosines.min((1, 2)))
    return bends


def _by_class(labels: np.ndarray) -> list[np.ndarray]:
    return np.split(np.argsort(labels, kind="stable"), np.bincount(labels).cumsum()[:-1])


def _neighbourhoods(points: np.ndarray, count: int) -> Iterator[tuple[np.ndarray, ...]]:
    """Batches of rows, with their (B, count) neighbours and distances, the nearest first."""
    for seed in range(_TREES if len(points) > _LEAF else 1):
        for rows in _leaves(points, seed):
            leaf, most = points[rows].astype(float), min(count, len(rows) - 1)
            squares = leaf @ (-2 * leaf.T) + (norms := np.square(leaf).sum(1))
            np.fill_diagonal(squares, np.inf)
            nearest = np.argpartition(squares, most)[:, :most]
            squares = np.take_along_axis(squares, nearest, 1) + norms[:, None]
            nearest = np.take_along_axis(nearest, squares.argsort(), 1)
            yield rows, rows[nearest], np.sqrt(np.sort(squares).clip(0))


def _leaves(points: np.ndarray, seed: int = 0) -> Iterator[np.ndarray]:
    """The rows in each leaf of a random projection tree, which seldom parts close points."""
    generator, waiting = np.random.default_rng(seed), [np.arange(len(points))]
    while waiting:
        if len(rows := waiting.pop()) <= _LEAF:
            yield rows
        else:
            heights = points[rows] @ generator.standard_normal(points.shape[1], np.float32)
            waiting += np.array_split(rows[np.argpartition(heights, len(rows) // 2)], 2)
