"""Whether mirroring an image would hide its class, as it does for arrows, digits or road signs."""

from dataclasses import replace

import numpy as np
import torch
from scipy import stats
from torch import Tensor
from torch.nn import functional as F

from rotaframe.compute.seeding import seeded
from rotaframe.data.kinds.preprocessing import Preprocessing
from rotaframe.data.samples import Samples
from rotaframe.data.splits import rank_within_class

_MOST_IMAGES, _MOST_CLASSES = 1500, 300
_SIDE, _FILTERS, _RIDGE = 32, 64, 0.1
# A false alarm costs a little augmentation, and a miss can cost two classes.
_FALSE_ALARMS = 0.05


def mirroring_merges_classes(samples: Samples, preprocessing: Preprocessing) -> bool:
    """Whether mirroring makes a quick classifier worse beyond noise, by either of two sign tests.

    One finds that it is right less often once it cannot tell left from right, on the features
    φ(x) + φ(mirrored x). The other finds a class whose mirror images it takes for one other class.
    """
    few, small = _sample(samples), replace(preprocessing, size=_SIDE)
    with seeded(0):
        pixels = torch.from_numpy(small.stack([small.fit(small.open(p)) for p in few.pictures]))
        filters = torch.randn(_FILTERS, 3, 5, 5)
    plain, mirrored = (_features(each, filters) for each in (pixels, pixels.flip(3)))
    labels, both = few.labels, plain + mirrored
    right, is_right_blind = (_answers(each, each, labels) == labels for each in (plain, both))
    overall = _sign_test((right & ~is_right_blind).sum(), (~right & is_right_blind).sum())
    answers, by_class = _answers(plain, mirrored, labels), []
    for label in np.unique(labels):
        lost = answers[(labels == label) & right & (answers != label)]
        gained = (labels == label) & ~right & (answers == label)
        by_class.append(_sign_test(np.bincount(lost, minlength=1).max(), gained.sum()))
    return min(overall, min(by_class) * len(by_class)) < _FALSE_ALARMS


def _sign_test(lost: int, gained: int) -> float:
    return float(stats.binom.sf(lost - 1, lost + gained, 0.5))


def _sample(samples: Samples) -> Samples:
    """Evenly from the classes. Related images give each other away, so a group gives one."""
    if samples.groups is not None:
        pairs = np.rec.fromarrays([samples.groups.astype(str), samples.labels])
        samples = samples.take(np.unique(pairs, return_index=True)[1])
    ranks = rank_within_class(samples.labels, seed=0)
    return samples.take(np.lexsort((ranks, samples.labels // _MOST_CLASSES))[:_MOST_IMAGES])


def _features(pixels: Tensor, filters: Tensor) -> Tensor:
    """Responses to random edge filters, averaged over the whole image and over two grids."""
    filters, pooled = filters - filters.mean((2, 3), keepdim=True), []
    for batch in pixels.split(128):
        responses = F.conv2d(batch.float(), filters).relu()
        grids = [F.adaptive_avg_pool2d(responses, n).flatten(1).sqrt() / n for n in (1, 2, 4)]
        pooled.append(torch.cat(grids, dim=1))
    return torch.cat(pooled)


def _answers(features: Tensor, queries: Tensor, labels: np.ndarray) -> np.ndarray:
    """Ridge regression's class for each query, when fitted without the image that it came from.

    With A = (X Xᵀ + λI)⁻¹ and H = Q Xᵀ A, query i scores (H y)ᵢ − Hᵢᵢ (A y)ᵢ / Aᵢᵢ.
    """
    rows, queries = (F.normalize(each - features.mean(0)) for each in (features, queries))
    inverse = torch.linalg.inv(rows @ rows.T + _RIDGE * torch.eye(len(rows)))
    hat, targets = queries @ rows.T @ inverse, F.one_hot(torch.tensor(labels)).float()
    own_part = (hat.diagonal() / inverse.diagonal())[:, None] * (inverse @ targets)
    return (hat @ targets - own_part).argmax(1).numpy()
