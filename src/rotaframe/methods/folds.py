"""One set of features, split and conditioned for cross-validation."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from rotaframe.data.splits import assign_folds, rank_within_class
from rotaframe.methods.classifier import Classifier
from rotaframe.methods.on_features import Setting, TrainingSet
from rotaframe.methods.search import Space
from rotaframe.methods.whitening import Spread

FOLDS = 4
EVERYTHING = FOLDS
"""The number of a fold that holds nothing out."""

_MOST_HELD_OUT_LOGITS = 2**25
_MOST_NUMBERS_TO_KEEP_CONDITIONED = 2**25


class Folds:
    """Methods that use the same folds share their work.

    Any columns from `inner_from` on are a backbone's inner features. They help with some images
    and only add noise with others, so whether to use them is a setting.
    """

    def __init__(
        self,
        features: Tensor,
        labels: np.ndarray,
        classes: int,
        seed: int,
        groups: Any = None,
        *,
        inner_from: int | None = None,
    ) -> None:
        self.features, self.labels, self.classes = features, labels, classes
        self._inner_from = inner_from or features.shape[1]
        self.space: Space = {"inner": (0, 1)} if self._inner_from < features.shape[1] else {}
        self._fold_of = assign_folds(labels, FOLDS, seed, groups)
        rows = np.flatnonzero(self._fold_of >= 0)
        if len(rows) > (most := _MOST_HELD_OUT_LOGITS // classes):
            # With this much data, one fold's worth of classes in turn is enough to choose by.
            rows = np.flatnonzero(self._fold_of == 0)
            ties = np.random.default_rng(seed).random(len(rows))
            rows = rows[np.argsort(rank_within_class(labels[rows], seed) + ties)[:most]]
        self.held_out = rows[np.argsort(self._fold_of[rows], kind="stable")]
        self.used = np.unique(self._fold_of[rows]).tolist()
        self.fitted: dict[Hashable, tuple[Classifier, float]] = {}
        """Classifiers of conditioned features, with the seconds that each took."""
        self._spreads: dict[tuple[int, int], Spread] = {}
        self._sets: dict[tuple[int, int, float], TrainingSet] = {}
        self._held_out: dict[tuple[int, int, float], Tensor] = {}

    def training_set(self, fold: int, setting: Setting) -> TrainingSet:
        width, shrinkage = self._width(setting), setting["shrinkage"]
        if (key := (fold, width, shrinkage)) not in self._sets:
            features, labels = self.features[:, :width], torch.tensor(self.labels)
            rows = torch.from_numpy(np.flatnonzero(self._fold_of != fold))
            if (fold, width) not in self._spreads:
                seen = features if fold == EVERYTHING else features[rows]
                self._spreads[fold, width] = Spread(seen, labels[rows], self.classes)
            if self.features.numel() > _MOST_NUMBERS_TO_KEEP_CONDITIONED:
                self._sets.clear()
                self._held_out.clear()
            spread = self._spreads[fold, width]
            self._sets[key] = TrainingSet(features, labels, rows, spread, shrinkage)
        return self._sets[key]

    def held_out_features(self, fold: int, setting: Setting) -> Tensor:
        """The fold's held-out features, conditioned as its training set is."""
        width = self._width(setting)
        if (key := (fold, width, setting["shrinkage"])) not in self._held_out:
            conditioner = self.training_set(fold, setting).conditioner
            rows = self.held_out[self._fold_of[self.held_out] == fold]
            self._held_out[key] = conditioner(self.features[rows, :width])
        return self._held_out[key]

    def for_raw_features(self, classifier: Classifier, setting: Setting) -> Classifier:
        """A classifier that was fitted to `EVERYTHING`, for all the columns as they were given."""
        conditioner = self.training_set(EVERYTHING, setting).conditioner
        (weight, bias), *rest = conditioner.before(classifier).layers
        unused = self.features.shape[1] - weight.shape[1]
        return Classifier([(F.pad(weight, (0, unused)), bias), *rest])

    def _width(self, setting: Setting) -> int:
        return self.features.shape[1] if setting.get("inner") else self._inner_from
