"""A head for columns with very many values, such as product codes, where each value counts."""

import warnings
from dataclasses import dataclass

import numpy as np

from rotaframe.compute.arrays import Array, cast
from rotaframe.heads.head import Head, Scorer, Setting, TrainingRows

_SLOTS_A_VALUE, _MOST_SLOTS = 32, 2**20
_MOST_LOGITS = 2**22


@dataclass(frozen=True, eq=False)
class Lookup(Scorer):
    """The sum of one row of `weights` for each of k codes, which is found by hashing."""

    multipliers: Array
    """(k,) column j's code x has the slot (x + 1) × `multipliers`[j], modulo their number."""
    slots: Array
    """A row of `weights` for each. Row 0 is all zeros, for values that were too rare to learn."""
    weights: Array
    """(values + 1, C)"""
    bias: Array

    def __call__(self, codes: Array) -> Array:
        rows = self.slots[_hashed(codes, self.multipliers, len(self.slots))]
        return self.weights[rows].sum(1) + self.bias


class CategoryRegression(Head):
    """Logistic regression on every code or category that occurs twice. Classes weigh the same."""

    name = "categories"
    is_balanced = False

    def fit(self, data: TrainingRows, setting: Setting) -> Lookup:
        from scipy.sparse import csr_array
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.linear_model import LogisticRegression

        codes, labels, weights = data.balanced(_MOST_LOGITS // data.classes)
        distinct = sum(len(np.unique(column)) for column in codes.T)
        size = _next_prime(min(_SLOTS_A_VALUE * distinct, _MOST_SLOTS))
        multipliers = np.random.default_rng(0).integers(1, size, codes.shape[1])
        hashed = _hashed(codes, multipliers, size)
        is_learnt = np.bincount(hashed.ravel(), minlength=size) > 1
        slots = (is_learnt.cumsum() * is_learnt).astype(np.int32)
        rows = slots[hashed].ravel()
        starts = np.arange(0, hashed.size + 1, codes.shape[1], dtype=np.int32)
        one_hot = csr_array((1.0 * (rows > 0), rows, starts), (len(codes), slots.max() + 1))
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model = LogisticRegression(C=0.5, tol=1e-3).fit(one_hot, labels, weights)
        learnt = np.zeros((one_hot.shape[1] + 1, data.classes), np.float32)
        # For two classes it gives only the log odds of the second.
        learnt[:, model.classes_[-len(model.coef_) :]] = np.c_[model.coef_, model.intercept_].T
        return Lookup(multipliers, slots, learnt[:-1], learnt[-1])


def _hashed(codes: Array, multipliers: Array, slots: int) -> Array:
    return (cast(codes, "int64") + 1) * multipliers % slots


def _next_prime(number: int) -> int:
    """With a prime number of slots, codes that follow one another never collide."""
    while not (number % np.arange(2, int(number**0.5) + 1)).all():
        number += 1
    return number
