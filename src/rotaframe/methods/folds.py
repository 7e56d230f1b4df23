"""One set of features, split and conditioned for cross-validation."""

from collections.abc import Hashable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rotaframe.data.class_sizes import balanced_weights
from rotaframe.data.limits import check_width
from rotaframe.data.splits import assign_folds, rank_within_class
from rotaframe.methods.classifier import Classifier
from rotaframe.methods.on_features import SHRINKAGES, Setting, TrainingSet
from rotaframe.methods.search import Space
from rotaframe.methods.whitening import Spread

FOLDS = 4
EVERYTHING = FOLDS
"""The number of a fold that holds nothing out."""

_MOST_HELD_OUT_LOGITS = 2**25
_MOST_NUMBERS_TO_KEEP_CONDITIONED = 2**25


class _Conditioning(NamedTuple):
    fold: int
    left_out: tuple[str, ...]
    shrinkage: float


class Folds:
    """(N, d) features with (N,) labels, dealt into folds. Methods that share them share work.

    `groups` keep samples in one fold, and positive (N,) `weights` say how much each counts.
    `optional` names blocks of columns, such as a backbone's inner features, that help with some
    data and only add noise to other. Each is a setting of that name: 0 to leave it out, 1 to use
    it. An empty block is ignored.
    """

    def __init__(
        self,
        features: Tensor,
        labels: np.ndarray,
        classes: int,
        seed: int,
        groups: Any = None,
        *,
        optional: Mapping[str, slice] | None = None,
        weights: np.ndarray | None = None,
    ) -> None:
        check_width(features.shape[1])
        self.features, self.labels, self.classes = features, labels, classes
        self._optional = {
            name: block for name, block in (optional or {}).items() if len(features[0, block])
        }
        self.space: Space = dict.fromkeys(self._optional, (0, 1))
        self.weights = weights
        self._fold_of = assign_folds(labels, FOLDS, seed, groups)
        rows = np.flatnonzero(self._fold_of >= 0)
        self.unscored = np.flatnonzero(np.bincount(labels[rows], minlength=classes) == 0)
        """The classes that have no sample to spare for any fold."""
        if len(rows) > (most := _MOST_HELD_OUT_LOGITS // classes):
            # With this much data, one fold's worth of classes in turn is enough to choose by.
            rows = np.flatnonzero(self._fold_of == 0)
            ties = np.random.default_rng(seed).random(len(rows))
            rows = rows[np.argsort(rank_within_class(labels[rows], seed) + ties)[:most]]
        self.held_out = rows[np.argsort(self._fold_of[rows], kind="stable")]
        self.used = np.unique(self._fold_of[rows]).tolist()
        self.fitted: dict[Hashable, tuple[Classifier, float]] = {}
        """Classifiers of conditioned features, with the seconds that each took."""
        self._spreads: dict[tuple[int, tuple[str, ...]], Spread] = {}
        self._sets: dict[_Conditioning, TrainingSet] = {}
        self._latest_held_out: dict[int, tuple[_Conditioning, Tensor]] = {}

    @cached_property
    def held_out_weights(self) -> np.ndarray:
        """The weights of the samples in `held_out`, with a mean of one in each class."""
        if self.weights is None:
            return np.ones(len(self.held_out))
        weights, labels = self.weights[self.held_out], self.labels[self.held_out]
        return weights * np.bincount(labels)[labels] / np.bincount(labels, weights)[labels]

    def accuracy(self, logits: Tensor) -> float:
        """The balanced accuracy of logits for the samples in `held_out`."""
        labels = self.labels[self.held_out]
        correct = logits.numpy().argmax(1) == labels
        return float(balanced_weights(labels) * self.held_out_weights @ correct)

    def training_rows(self, fold: int) -> np.ndarray:
        return np.flatnonzero(self._fold_of != fold)

    def held_out_rows(self, fold: int) -> np.ndarray:
        return self.held_out[self._fold_of[self.held_out] == fold]

    def training_set(self, fold: int, setting: Setting) -> TrainingSet:
        if (key := self._conditioning(fold, setting)) not in self._sets:
            if self.features.numel() > _MOST_NUMBERS_TO_KEEP_CONDITIONED:
                self._sets.clear()
            labels, spread = torch.tensor(self.labels), self._spread(fold, key.left_out)
            self._sets[key] = TrainingSet(self.features, labels, spread, key.shrinkage)
        return self._sets[key]

    def held_out_features(self, fold: int, setting: Setting) -> Tensor:
        """The fold's held-out features, conditioned as its training set is."""
        key, latest = self._conditioning(fold, setting), self._latest_held_out
        if fold not in latest or latest[fold][0] != key:
            rows = torch.from_numpy(self.held_out_rows(fold))
            latest[fold] = key, self.training_set(fold, setting).conditioned(rows)
        return latest[fold][1]

    def for_raw_features(self, classifier: Classifier, setting: Setting) -> Classifier:
        """A classifier that was fitted to `EVERYTHING`, for all the columns as they were given."""
        return self.training_set(EVERYTHING, setting).conditioner.before(classifier)

    def _conditioning(self, fold: int, setting: Setting) -> _Conditioning:
        left_out = tuple(name for name in self._optional if not setting.get(name))
        return _Conditioning(fold, left_out, setting.get("shrinkage", SHRINKAGES[0]))

    def _spread(self, fold: int, left_out: tuple[str, ...]) -> Spread:
        if (fold, left_out) not in self._spreads:
            columns = torch.ones(self.features.shape[1], dtype=torch.bool)
            for name in left_out:
                columns[self._optional[name]] = False
            self._spreads[fold, left_out] = Spread(
                self.features,
                torch.tensor(self.labels),
                self.classes,
                rows=torch.from_numpy(self.training_rows(fold)),
                columns=columns,
                weights=None if self.weights is None else torch.tensor(self.weights),
            )
        return self._spreads[fold, left_out]
