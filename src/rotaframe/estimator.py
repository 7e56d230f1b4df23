"""RBL for any embeddings, as a scikit-learn classifier."""

import warnings
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.special import log_softmax, softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.preprocessing import normalize
from sklearn.utils import check_consistent_length, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from rotaframe.compute.clock import Clock
from rotaframe.evaluation.calibration import fit_sharpness
from rotaframe.methods.folds import Folds
from rotaframe.methods.registry import METHODS
from rotaframe.methods.selection import select_and_fit
from rotaframe.nn.prior import log_prior


class RotatedFrameClassifier(ClassifierMixin, BaseEstimator):
    """A classifier for imbalanced classes that needs no tuning: what `--tune frozen` fits.

    It whitens the features, turns a frame of class vectors onto the class means, chooses its few
    settings by cross-validation and calibrates its probabilities on the held-out predictions.

    Parameters
    ----------
    prior : {"uniform", "train"}
        Treat all classes as equally likely, which is best for balanced accuracy, or as common as
        they were in training, which is best for plain accuracy on data like the training set.
    random_state : int, RandomState or None
        Decides the folds and the batches.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    class_count_ : ndarray of shape (n_classes,)
    settings_ : dict
        What cross-validation chose.
    """

    def __init__(self, *, prior: str = "uniform", random_state: Any = 0) -> None:
        self.prior = prior
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Samples that share a value in `groups` stay in one fold."""
        if self.prior not in ("uniform", "train"):
            raise ValueError(f"prior must be 'uniform' or 'train', not {self.prior!r}.")
        array, names = validate_data(self, X, y, dtype=np.float32, order="C")
        check_classification_targets(names)
        check_consistent_length(names, groups)
        self.classes_, labels, self.class_count_ = np.unique(
            names, return_inverse=True, return_counts=True
        )
        if len(self.classes_) < 2:
            raise ValueError(
                f"y has only one class, {self.classes_[0]!r}; at least two are needed."
            )
        seed = self.random_state
        if not isinstance(seed, int):
            seed = int(check_random_state(seed).randint(2**31))

        # The array is never written to, so a read-only one need not be copied.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The given NumPy array is not writable")
            features = torch.from_numpy(array)
        folds = Folds(features, labels, len(self.classes_), seed, groups)
        selected = select_and_fit(METHODS["rbl"], folds, seed, Clock())
        sharpness = fit_sharpness(selected.logits, labels[folds.held_out], balanced=True)
        shift = log_prior(torch.from_numpy(self.class_count_)) if self.prior == "train" else 0.0
        classifier = selected.classifier.adjusted(times=sharpness, plus=shift)
        self.settings_ = selected.chosen
        self._layers = [(w.double().numpy(), b.double().numpy()) for w, b in classifier.layers]
        return self

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Calibrated logits; for two classes, the log odds of the second."""
        logits = self._logits(X)
        return logits[:, 1] - logits[:, 0] if len(self.classes_) == 2 else logits

    def predict(self, X: ArrayLike) -> np.ndarray:
        array = self._checked(X)
        # In pieces, because samples × classes can be far larger than the input.
        pieces = np.array_split(array, 1 + len(array) * len(self.classes_) // 2**23)
        return self.classes_[np.concatenate([self._apply(piece).argmax(1) for piece in pieces])]

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        return softmax(self._logits(X), axis=1)

    def predict_log_proba(self, X: ArrayLike) -> np.ndarray:
        return log_softmax(self._logits(X), axis=1)

    def _logits(self, X: ArrayLike) -> np.ndarray:
        return self._apply(self._checked(X))

    def _checked(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        return validate_data(self, X, reset=False, dtype=(np.float64, np.float32))

    def _apply(self, array: np.ndarray) -> np.ndarray:
        (whitening, offset), (weight, bias) = self._layers
        return normalize(array @ whitening.T + offset) @ weight.T + bias
