"""Conditioning pretrained features so that a frame of equal angles can fit them."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rotaframe.geometry.statistics import class_means, within_class_covariance
from rotaframe.methods.classifier import Affine, Classifier

SCALE = 25.0
"""The length that features are given, and so the logit of a perfect match with a unit vector."""

# A constant coordinate, in within-class deviations. Beside hundreds of features it changes nothing;
# beside a few, it keeps the distance from the centre that scaling to one length would discard.
_LIFT = 4.0


class Spread:
    """The class means of (N, d) features, and their pooled covariance about those means."""

    def __init__(self, features: Tensor, labels: Tensor, classes: int) -> None:
        self.means = class_means(features, labels, classes)
        self.centre = self.means.mean(0)
        covariance = within_class_covariance(features, labels, self.means).double()
        # A touch of the spread between classes keeps this defined when every class is one point.
        between = (self.means - self.centre).double().square().mean(0)
        variances = covariance.diagonal() + 1e-3 * between
        # Columns are first put on one scale: a table's may be metres beside grams.
        self._units = torch.where(variances > 1e-12 * self.centre.square(), variances.rsqrt(), 0)
        self._variances, self._axes = torch.linalg.eigh(
            covariance * self._units * self._units[:, None]
        )

    def whitening(self, shrinkage: float) -> Affine:
        """x ↦ (Σ^−½ (x − centre), constant), with Σ's correlations shrunk by this share to none."""
        variances = (1 - shrinkage) * self._variances.clamp(min=0) + shrinkage
        weight = ((self._axes * variances.rsqrt()) @ self._axes.T * self._units).float()
        return F.pad(weight, (0, 0, 0, 1)), F.pad(-weight @ self.centre, (0, 1), value=_LIFT)


class Conditioner(nn.Module):
    """A fixed whitening, and then every feature vector scaled to the length `SCALE`."""

    weight: Tensor
    bias: Tensor

    def __init__(self, whitening: Affine) -> None:
        super().__init__()
        self.register_buffer("weight", whitening[0])
        self.register_buffer("bias", whitening[1])

    @classmethod
    def blank(cls, width: int) -> "Conditioner":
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
