"""Whitening pretrained features so that a frame of equal angles can fit them."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rotaframe.methods.classifier import Affine, Classifier
from rotaframe.methods.standardising import Standardised

SCALE = 25.0
"""The length that features are given, and so the logit of a perfect match with a unit vector."""

# A constant coordinate, in within-class deviations. Beside hundreds of features it changes nothing;
# beside a few, it keeps the distance from the centre that scaling to one length would discard.
_LIFT = 4.0
_MOST_AXES = 2048


class WithinClassCovariance:
    """The class means of (N, d) features, and their pooled covariance Σ about those means.

    Σ is that of the k distinct columns, in the units of `Standardised`, which also explains the
    arguments. If k exceeds the number of rows, Σ is kept only within the span of the rows, where a
    linear classifier lies. If both exceed 2,048, it is kept within the span of the class means and
    of 2,048 random mixtures of the rows, which lean towards the directions that vary most. So for
    r the least of the three, time grows as N d r and memory as d r.
    """

    def __init__(
        self,
        features: Tensor,
        labels: Tensor,
        classes: int,
        *,
        rows: Tensor | None = None,
        columns: Tensor | None = None,
        weights: Tensor | None = None,
    ) -> None:
        self._data = data = Standardised(features, labels, classes, rows, columns, weights)
        self.rows, self.weights = data.rows, weights
        self.means, self.centre = data.means, data.centre
        is_wide = data.width > min(len(data.rows), _MOST_AXES + classes)
        self._basis = _span_of_rows(data) if is_wide else None
        size = data.width if self._basis is None else len(self._basis)
        covariance = torch.zeros(size, size)
        for residuals in data.residuals():
            seen = residuals if self._basis is None else residuals @ self._basis.T
            covariance.addmm_(seen.T, seen)
        variances, self._axes = torch.linalg.eigh(covariance)
        self._variances = variances.clamp(min=0)

    def compact_whitening(self, shrinkage: float) -> Affine:
        """x ↦ (Σ^−½ (x − centre), constant), with Σ's correlations shrunk by this share to none.

        The weight is (r + 1, d): a row for each dimension in which Σ is kept.
        """
        weight = (self._axes * self._gains(shrinkage)) @ self._axes.T
        if self._basis is not None:
            weight = weight @ self._basis
        return self._lifted(self._data.for_raw_columns(weight))

    def whitening(self, shrinkage: float) -> Affine:
        """The same in every direction, with a (d + 1, d) weight, for features that will change."""
        axes = self._axes if self._basis is None else self._basis.T @ self._axes
        elsewhere = shrinkage**-0.5
        weight = (axes * (self._gains(shrinkage) - elsewhere)) @ axes.T
        weight.diagonal().add_(elsewhere)
        square = torch.zeros(len(self.centre), len(self.centre))
        square[self._data.distinct] = self._data.for_raw_columns(weight)
        return self._lifted(square)

    def _gains(self, shrinkage: float) -> Tensor:
        return ((1 - shrinkage) * self._variances + shrinkage).rsqrt()

    def _lifted(self, weight: Tensor) -> Affine:
        return F.pad(weight, (0, 0, 0, 1)), F.pad(-weight @ self.centre, (0, 1), value=_LIFT)


def _span_of_rows(data: Standardised) -> Tensor:
    """Orthonormal (r, k) rows that span the class means and the residuals, or mixtures of those."""
    if len(data.rows) <= _MOST_AXES:
        residuals = torch.cat(list(data.residuals()))
    else:
        generator = torch.Generator().manual_seed(0)
        residuals = torch.zeros(_MOST_AXES, data.width)
        for part in data.residuals():
            residuals.addmm_(torch.randn(_MOST_AXES, len(part), generator=generator), part)
    spanning = F.normalize(torch.cat([data.standard_means(), residuals]).double())
    lengths, mixtures = torch.linalg.eigh(spanning @ spanning.T)
    # The rest is rounding: the residuals of a class sum to zero.
    is_real = lengths > 1e-8
    return ((mixtures[:, is_real] * lengths[is_real].rsqrt()).T @ spanning).float()


class Whitener(nn.Module):
    """A fixed whitening, and then every feature vector scaled to the length `SCALE`."""

    weight: Tensor
    bias: Tensor

    def __init__(self, whitening: Affine) -> None:
        super().__init__()
        self.register_buffer("weight", whitening[0])
        self.register_buffer("bias", whitening[1])

    @classmethod
    def blank(cls, width: int) -> "Whitener":
        """One of the right shape, for saved values to be loaded into."""
        return cls((torch.eye(width + 1, width), torch.zeros(width + 1)))

    def forward(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            return SCALE * F.normalize(F.linear(features.float(), self.weight, self.bias))

    def before(self, classifier: Classifier) -> Classifier:
        """The classifier of raw features that is this and then `classifier`."""
        width = len(self.bias)
        stretch = torch.full((width,), SCALE), torch.zeros(width)
        return classifier.after([(self.weight, self.bias), stretch])
