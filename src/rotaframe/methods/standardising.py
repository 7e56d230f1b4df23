"""Labelled features in units of their spread within classes, less what would mislead a head."""

from collections.abc import Iterator

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from rotaframe.errors import Diverged

_NUMBERS_AT_ONCE = 2**21
_ROWS_FOR_QUANTILES = 1000
# A column's range, as a share of the median column's, and of its own offset.
_LEAST_RANGE, _LEAST_RANGE_BESIDE_OFFSET = 1e-5, 1e-6
_OUTLYING = 10.0
_FINGERPRINT_LENGTH = 8
# In within-class deviations. Rescaling a column in float32 moves it far less.
_REPEAT_DISTANCE = 3e-3


class Standardised:
    """Some `rows` (indices) and `columns` (a mask) of (N, d) features, as k distinct columns.

    - A dead column is dropped: one whose range is lost in its own offset, or is under 10⁻⁵ of the
      median column's. Columns that truly differ so much in scale must pass through `Scaling`.
    - Columns that repeat one another, up to scale, sign and offset, become their average.
    - A column that seldom leaves one value, such as a rare word's, gets some extra variance: up to
      `rare_variance` times the square of its usual step. Its own is tiny, and would give one chance
      occurrence a huge weight.
    - A row counts by its entry in the (N,) `weights`, and hardly at all if it is an outlier.

    Its `means` (C, d) and their `centre` (d,) are in the features' own units. A class with no
    sample has the centre as its mean. No copy of the features is made.
    """

    def __init__(
        self,
        features: Tensor,
        labels: Tensor,
        classes: int,
        rows: Tensor | None = None,
        columns: Tensor | None = None,
        weights: Tensor | None = None,
        rare_variance: float = 0.02,
    ) -> None:
        self.rows = torch.arange(len(labels)) if rows is None else rows
        self._features, self._labels = features, labels[self.rows]
        self._live = self._live_columns(columns)
        some = features[self.rows[:: 1 + len(self.rows) // _ROWS_FOR_QUANTILES]][:, self._live]
        self._origin, self._scale = _bulk(some, self._range[self._live])
        rarity = (2 * (some == self._origin).float().mean(0) - 1).clamp(min=0)
        self._extra_variances = rare_variance * rarity
        class_trust = self._weigh_rows(classes, weights)

        means = torch.zeros(classes, len(self._live), dtype=torch.float64)
        for part, values in self._scaled():
            means.index_add_(0, self._labels[part], values * self._shares[part, None])
        totals = self._labels.bincount(self._shares, classes)[:, None]
        centre = class_trust @ (means / totals).nan_to_num() / class_trust.sum()
        means = torch.where(totals > 0, means / totals, centre)
        self._means, self._gaps = means.float(), means - centre
        self.means, self.centre = self._unscaled(means), self._unscaled(centre)
        self._merge_repeats(class_trust)

    @property
    def width(self) -> int:
        return len(self.distinct)

    def residuals(self) -> Iterator[Tensor]:
        """Batches of a matrix R of k columns, whose RᵀR is the covariance within classes."""
        return map(self._merged, self._residuals())

    def standard_means(self) -> Tensor:
        """The (C, k) class means, about their centre."""
        return self._merged(self._gaps.float())

    def for_raw_columns(self, weight: Tensor) -> Tensor:
        """An (m, k) weight of the distinct columns, as an (m, d) weight of the features."""
        raw = torch.zeros(len(weight), self._features.shape[1])
        return raw.index_copy_(1, self._live, weight[:, self._slot] * (self._gain / self._scale))

    def _live_columns(self, columns: Tensor | None) -> Tensor:
        extremes = torch.cat([torch.stack([x.amin(0), x.amax(0)]) for _, x in self._batches()])
        lowest, highest = extremes.amin(0), extremes.amax(0)
        self._range = highest - lowest
        if not self._range.isfinite().all():
            raise Diverged("The features are not all finite.")
        varies = self._range > (_LEAST_RANGE_BESIDE_OFFSET * highest.abs()).clamp(min=1e-35)
        if columns is not None:
            varies &= columns
        varies &= self._range > _LEAST_RANGE * self._range[varies].median()
        return varies.nonzero()[:, 0]

    def _weigh_rows(self, classes: int, weights: Tensor | None) -> Tensor:
        """Give each row its share. Returns the (C,) trust in each class: that in its best row.

        A row's distance is its furthest value from the bulk. Trust is 1 up to ten times the median
        distance, and then falls so fast that even the row's square fades. It is compared within
        classes, because a whole class may rightly lie far from the rest.
        """
        trust = torch.ones(len(self.rows), dtype=torch.float64)
        if len(self._live):
            distances = torch.cat([x.abs_().amax(1) for _, x in self._scaled()]).double()
            trust = (_OUTLYING * distances[distances > 0].median() / distances).clamp(max=1) ** 4
        class_trust = trust.new_zeros(classes).scatter_reduce(0, self._labels, trust, "amax")
        shares = trust / class_trust[self._labels] * (1 if weights is None else weights[self.rows])
        self._shares = shares / shares.sum()
        return class_trust

    def _merge_repeats(self, class_trust: Tensor) -> None:
        """Find each live column's slot among the distinct ones, and its multiplier there."""
        generator = torch.Generator().manual_seed(0)
        class_shares = class_trust / class_trust.sum()
        # A touch of the spread between classes keeps this defined when every class is one point.
        variances = 1e-3 * class_shares @ self._gaps.square() + self._extra_variances
        mixtures = torch.randn(_FINGERPRINT_LENGTH, len(self._gaps), generator=generator)
        fingerprints = mixtures * class_shares.sqrt() @ self._gaps
        for residuals in self._residuals():
            variances += residuals.square().sum(0)
            mixtures = torch.randn(_FINGERPRINT_LENGTH, len(residuals), generator=generator)
            fingerprints += mixtures @ residuals
        units = variances.clamp(min=1e-12).rsqrt()
        fingerprints = (fingerprints * units).T
        originals = torch.from_numpy(_first_alike(fingerprints.abs().numpy()))
        firsts, self._slot, sizes = originals.unique(return_inverse=True, return_counts=True)
        signs = torch.where((fingerprints * fingerprints[originals]).sum(1) < 0, -1, 1)
        self._gain = (signs * units / sizes[self._slot]).float()
        self.distinct = self._live[firsts]

    def _merged(self, scaled: Tensor) -> Tensor:
        if self.width == len(self._live):
            return scaled * self._gain
        return torch.zeros(len(scaled), self.width).index_add_(1, self._slot, scaled * self._gain)

    def _residuals(self) -> Iterator[Tensor]:
        roots = self._shares.sqrt().float()
        for part, values in self._scaled():
            yield values.sub_(self._means[self._labels[part]]).mul_(roots[part, None])

    def _scaled(self) -> Iterator[tuple[slice, Tensor]]:
        """The live columns, near 1 in size, so that their squares fit in float32."""
        for part, values in self._batches():
            live = values if len(self._live) == values.shape[1] else values[:, self._live]
            yield part, live.sub_(self._origin).div_(self._scale).clamp_(-1e15, 1e15)

    def _unscaled(self, scaled: Tensor) -> Tensor:
        raw = self._features[self.rows[0]].float().expand(*scaled.shape[:-1], -1).clone()
        return raw.index_copy_(-1, self._live, (self._origin + self._scale * scaled).float())

    def _batches(self) -> Iterator[tuple[slice, Tensor]]:
        step = max(256, _NUMBERS_AT_ONCE // self._features.shape[1])
        for start in range(0, len(self.rows), step):
            part = slice(start, start + step)
            yield part, self._features.index_select(0, self.rows[part]).float()


def _bulk(values: Tensor, ranges: Tensor) -> tuple[Tensor, Tensor]:
    """Each column's median, and the distance from it of nine in ten of the values that differ."""
    columns = np.sort(values.float().numpy().T)
    medians = columns[:, len(values) // 2]
    distances = np.sort(np.abs(columns - medians[:, None]))
    ranks = len(values) - 1 - np.count_nonzero(distances, axis=1) // 10
    scales = torch.from_numpy(distances[np.arange(len(ranks)), ranks])
    return torch.tensor(medians), torch.where(scales > 0, scales, ranges)


def _first_alike(points: np.ndarray) -> np.ndarray:
    """For each of (d, m) points, the index of the first that all but coincides with it."""
    firsts = np.arange(len(points))
    # A tree is slow to search among very many equal points, so those are taken out beforehand.
    _, kept, cell = np.unique(
        np.rint(10 * points / _REPEAT_DISTANCE), axis=0, return_index=True, return_inverse=True
    )
    tree = KDTree(points[kept])
    has_twin = tree.query(points[kept], 2, distance_upper_bound=_REPEAT_DISTANCE)[0][:, 1] < np.inf
    for point in np.sort(kept[has_twin]):
        if firsts[point] == point:
            twins = kept[tree.query_ball_point(points[point], _REPEAT_DISTANCE)]
            firsts[twins] = np.minimum(firsts[twins], point)
    return firsts[kept[cell.ravel()]]
