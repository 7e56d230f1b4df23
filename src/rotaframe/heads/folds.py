"""Labelled features, dealt into folds for cross-validation."""

from collections.abc import Hashable
from functools import cached_property
from typing import Any

import numpy as np

from rotaframe.data.class_sizes import balanced_weights
from rotaframe.data.splits import rank_within_class

FOLDS = 4
EVERYTHING = FOLDS
"""The number of a fold that holds nothing out."""

_MOST_HELD_OUT_LOGITS = 2**25


class Folds:
    """(N, d) features with (N,) labels of so many classes.

    (N,) `fold_of` gives each sample's fold, or −1 for one that is never held out. Positive (N,)
    `weights` say how much each sample counts within its class.
    """

    def __init__(
        self,
        features: np.ndarray,
        labels: np.ndarray,
        classes: int,
        fold_of: np.ndarray,
        weights: np.ndarray | None = None,
    ) -> None:
        self.features, self.labels, self.fold_of, self.weights = features, labels, fold_of, weights
        self.counts = np.bincount(labels, minlength=classes)
        rows = np.flatnonzero(fold_of >= 0)
        if len(rows) > (most := _MOST_HELD_OUT_LOGITS // classes):
            # With this much data, one fold's worth of classes in turn is enough to choose by.
            rows = np.flatnonzero(fold_of == 0)
            ties = np.random.default_rng(0).random(len(rows))
            rows = rows[np.argsort(rank_within_class(labels[rows], seed=0) + ties)[:most]]
        self.held_out = rows[np.argsort(fold_of[rows], kind="stable")]
        """The rows that get out-of-fold logits, fold after fold."""
        self.used: list[int] = np.unique(fold_of[rows]).tolist()
        self.shared: dict[Hashable, Any] = {}
        """Work that heads keep for one another, such as a whitening."""

    @cached_property
    def held_out_weights(self) -> np.ndarray:
        """The weights of the samples in `held_out`, with a mean of one in each class."""
        if self.weights is None:
            return np.ones(len(self.held_out))
        weights, labels = self.weights[self.held_out], self.labels[self.held_out]
        return weights * np.bincount(labels)[labels] / np.bincount(labels, weights)[labels]

    def accuracy(self, logits: np.ndarray) -> float:
        """The balanced accuracy of logits for the samples in `held_out`."""
        labels = self.labels[self.held_out]
        correct = logits.argmax(1) == labels
        return float(balanced_weights(labels) * self.held_out_weights @ correct)

    def training_rows(self, fold: int) -> np.ndarray:
        return np.flatnonzero(self.fold_of != fold)

    def held_out_rows(self, fold: int) -> np.ndarray:
        return self.held_out[self.fold_of[self.held_out] == fold]
