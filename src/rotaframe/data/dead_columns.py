"""Telling a column of rounding errors from one that is merely measured in a small unit."""

from dataclasses import replace

import numpy as np
from scipy.special import fdtrc

from rotaframe.data.kinds.scaling import Scaling

_LARGEST_SHARE_OF_USUAL_UNIT = 1e-5
_FENCE = 3.0
_SIGNIFICANCE = 0.02


def scaling_without_dead_columns(array: np.ndarray, labels: np.ndarray) -> Scaling:
    """A `Scaling` of an (N, d) array that treats its dead columns as constant.

    Some networks have outputs that hold only rounding errors, which scaling would turn into noise
    as loud as the real features. A column is dead if both of these hold:

    - It is tiny beside columns that share a unit: its range is under 10⁻⁵ of the median range, and
      on a log scale three interquartile ranges below the lower quartile.
    - Neither its mean nor its spread differs between the classes, by an F-test.
    """
    scaling = Scaling.fit(array)
    if not len(tiny := _tiny_columns(scaling.unit)):
        return scaling
    values = Scaling(scaling.centre[tiny], scaling.unit[tiny])(array[:, tiny])
    p_values = np.minimum(_p_values(values, labels), _p_values(np.abs(values), labels))
    unit = scaling.unit.copy()
    unit[tiny[p_values > _SIGNIFICANCE / len(tiny)]] = 0
    return replace(scaling, unit=unit)


def _tiny_columns(unit: np.ndarray) -> np.ndarray:
    if not len(varying := np.flatnonzero(unit)):
        return varying
    logs = np.log(unit[varying])
    lower, median, upper = np.quantile(logs, [0.25, 0.5, 0.75])
    limit = min(median + np.log(_LARGEST_SHARE_OF_USUAL_UNIT), lower - _FENCE * (upper - lower))
    return varying[logs < limit]


def _p_values(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Of a one-way analysis of variance of each column. NaN if every class has only one row."""
    counts = np.bincount(labels)
    means = np.zeros((len(counts), values.shape[1]))
    np.add.at(means, labels, values / counts[labels, None])
    between = counts @ np.square(means - values.mean(0))
    within = np.square(values - means[labels]).sum(0)
    classes = np.count_nonzero(counts)
    freedoms = classes - 1, len(labels) - classes
    with np.errstate(divide="ignore", invalid="ignore"):
        return fdtrc(*freedoms, (between / freedoms[0]) / (within / freedoms[1]))
