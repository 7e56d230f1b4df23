"""Which columns of a matrix say anything, and whether it is a table or an embedding."""

import warnings
from collections.abc import Iterator
from itertools import islice

import numpy as np

from rotaframe.data.kinds.coding import TABLE_KINDS
from rotaframe.data.matching import as_matrix
from rotaframe.data.samples import Samples
from rotaframe.errors import InputError

ROUNDING = 64 * np.finfo(np.float64).eps
"""Values that differ by less than this share of their size were meant to be equal."""

_LEAST_WIDTH_OF_EMBEDDINGS, _MOST_WIDTH_OF_A_TABLE = 100, 1000
_ROWS_TO_LOOK_AT = 1000
_LARGEST_SHARE_OF_USUAL_RANGE = 1e-5
_FENCE = 3.0
_SIGNIFICANCE = 0.02


def is_table(samples: Samples) -> bool:
    """Whether it has columns to encode one by one, rather than an embedding to take as it is.

    An embedding has no gaps, and at least 100 distinct columns. Up to 1,000 columns, nine in ten
    of them must also be continuous.
    """
    kinds = {column.kind for column in samples.columns.values()}
    if "vector" in kinds and len(kinds) > 1:
        raise InputError(f"{samples.origin} has embeddings beside other kinds of column.")
    if not kinds <= {"number", "vector"}:
        return bool(kinds.intersection(TABLE_KINDS))
    if any(np.isnan(column.values).any() for column in samples.columns.values()):
        return True
    rows = np.arange(0, len(samples), 1 + len(samples) // _ROWS_TO_LOOK_AT)
    some = as_matrix(samples.take(rows).columns.values())
    distinct = islice(distinct_columns(some), _LEAST_WIDTH_OF_EMBEDDINGS)
    if len(list(distinct)) < _LEAST_WIDTH_OF_EMBEDDINGS:
        return True
    values = 1 + np.count_nonzero(np.diff(np.sort(some, axis=0), axis=0), axis=0)
    is_discrete = (values > 1) & (values <= len(some) / 10)
    return some.shape[1] <= _MOST_WIDTH_OF_A_TABLE and is_discrete.mean() > 0.1


def distinct_columns(matrix: np.ndarray) -> Iterator[tuple[int, float]]:
    """The first of each set of columns that put the (N, d) rows in one order, or in its reverse.

    Each comes with a random projection of its ranks, which no change of unit alters but in sign.
    Constant columns are left out.
    """
    from scipy.stats import rankdata

    direction, seen = np.random.default_rng(0).normal(size=len(matrix)), set()
    for index in np.flatnonzero(_ranges(matrix)):
        ranks = rankdata(matrix[:, index], nan_policy="omit")
        projection = float(np.nansum(direction * (ranks - np.nanmean(ranks))))
        if abs(projection) not in seen:
            seen.add(abs(projection))
            yield int(index), projection


def dead_columns(matrix: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The indices of the columns of an (N, d) matrix that hold only rounding errors.

    Some networks have such outputs, which scaling would turn into noise as loud as the real
    features. A column is dead if both of these hold:

    - It is tiny beside columns that share a unit: its range is under 10⁻⁵ of the median range, and
      on a log scale three interquartile ranges below the lower quartile.
    - Neither its mean nor its spread differs between the classes, by an F-test.
    """
    ranges = _ranges(matrix)
    if not len(varying := np.flatnonzero(ranges)):
        return varying
    logs = np.log(ranges[varying])
    lower, median, upper = np.quantile(logs, [0.25, 0.5, 0.75])
    limit = min(median + np.log(_LARGEST_SHARE_OF_USUAL_RANGE), lower - _FENCE * (upper - lower))
    if not len(tiny := varying[logs < limit]):
        return tiny
    from sklearn.feature_selection import f_classif

    values = np.nan_to_num((matrix[:, tiny] - np.nanmedian(matrix[:, tiny], 0)) / ranges[tiny])
    with warnings.catch_warnings(action="ignore"):  # With one row a class, the test says nothing.
        p_values = np.minimum(f_classif(values, labels)[1], f_classif(abs(values), labels)[1])
    return tiny[p_values > _SIGNIFICANCE / len(tiny)]


def _ranges(matrix: np.ndarray) -> np.ndarray:
    """(d,) 0 for a column that is constant, or all gaps."""
    lowest, highest = (each.reduce(matrix, 0).astype(np.float64) for each in (np.fmin, np.fmax))
    return np.where(highest - lowest > ROUNDING * abs(highest), highest - lowest, 0)
