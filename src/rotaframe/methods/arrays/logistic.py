"""A second opinion on a narrow table: logistic regression, whose mistakes are not the frame's."""

import warnings
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from torch import Tensor

from rotaframe.methods.folds import EVERYTHING, Folds

_MOST_LOGITS = 2**21
# In deviations. Nothing else here limits the pull of one huge value.
_FURTHEST = 10.0


@dataclass(frozen=True, eq=False)
class Logistic:
    """Logistic regression with C = 1 on standardised columns, all classes weighing the same."""

    weight: np.ndarray
    """(C, k)"""
    bias: np.ndarray

    @classmethod
    def cross_validated(cls, standard: np.ndarray, folds: Folds) -> tuple[Self, Tensor] | None:
        """One of all the (N, k) rows, and logits for `folds.held_out` from those of each fold.

        None if nothing is held out, or N × C is past two million.
        """
        if not folds.used or len(standard) * folds.classes > _MOST_LOGITS:
            return None
        parts = [cls._fit(standard, folds, f)(standard[folds.held_out_rows(f)]) for f in folds.used]
        return cls._fit(standard, folds, EVERYTHING), torch.tensor(np.concatenate(parts)).float()

    def __call__(self, standard: np.ndarray) -> np.ndarray:
        return standard.clip(-_FURTHEST, _FURTHEST) @ self.weight.T + self.bias

    @classmethod
    def _fit(cls, standard: np.ndarray, folds: Folds, fold: int) -> Self:
        rows = folds.training_rows(fold)
        labels = folds.labels[rows]
        weights = np.ones(len(rows)) if folds.weights is None else folds.weights[rows]
        balanced = weights / np.bincount(labels, weights)[labels] * len(rows) / folds.classes
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model = LogisticRegression(tol=1e-3).fit(
                standard[rows].clip(-_FURTHEST, _FURTHEST), labels, balanced
            )
        # For two classes it gives only the log odds of the second.
        halves = np.array([-0.5, 0.5]) if folds.classes == 2 else np.ones(folds.classes)
        return cls(halves[:, None] * model.coef_, halves * model.intercept_)
