"""RBL for any embeddings, as a scikit-learn classifier."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from scipy.special import log_softmax, softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_array, check_consistent_length, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from rotaframe.compute.defaults import default_torch_modes
from rotaframe.data.kinds.numbers import Vectors
from rotaframe.data.kinds.scaling import FAR_VALUE, Scaling
from rotaframe.data.limits import MAX_SPARSE_CELLS, check_width
from rotaframe.data.samples import Samples
from rotaframe.data.splits import join_copies
from rotaframe.decide.logits import NEVER
from rotaframe.errors import InputError, RotaframeWarning, some
from rotaframe.evaluation.failures import failures
from rotaframe.methods.fit import Fit
from rotaframe.methods.frozen import FrozenFeatures
from rotaframe.methods.registry import METHODS

_INPUT: dict[str, Any] = {"accept_sparse": "csr", "dtype": (np.float64, np.float32)}
_NUMBERS_AT_ONCE = 2**23


class RotatedFrameClassifier(ClassifierMixin, BaseEstimator):
    """A classifier for imbalanced classes that needs no tuning: the head of `--tune frozen`.

    It whitens the features, turns a frame of class vectors onto the class means, chooses its few
    settings by cross-validation and calibrates its probabilities on the held-out predictions.
    Columns may have any scale and offset, and may be constant or repeated. For a narrow
    table, cross-validation may add kernel columns, which let the boundaries curve, and a logistic
    regression as a second opinion.

    Parameters
    ----------
    prior : {"uniform", "train"} or dict, default="uniform"
        How common the classes will be. "uniform" is best for balanced accuracy, and "train" for
        plain accuracy on data like the training set. A dict gives every class a count or a share;
        0 rules a class out.
    random_state : int, RandomState or None, default=0
        Decides the folds and the batches.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.
    class_count_ : ndarray of shape (n_classes,)
        The number of samples in each class, or the sum of their weights.
    settings_ : dict
        What cross-validation chose.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The columns' names, if `X` had names that are all strings.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> model = RotatedFrameClassifier(prior={0: 5, 1: 3, 2: 2}).fit(X, y)
    >>> model.predict(X[[0, 80, 160]])
    array([0, 1, 2])
    """

    def __init__(
        self, *, prior: str | Mapping[Any, float] = "uniform", random_state: Any = 0
    ) -> None:
        self.prior = prior
        self.random_state = random_state

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Choose the settings, fit the classifier and calibrate it.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            At most 100,000 columns. A sparse matrix is made dense, up to 500 million cells.
        y : array-like of shape (n_samples,)
            The labels.
        groups : array-like of shape (n_samples,), default=None
            Samples that share a value stay in one fold. Equal rows always do.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight of 2 is the same as repeating a sample, and 0 as leaving it out. So weights
            favour one class over another only under `prior="train"`.

        Returns
        -------
        self : RotatedFrameClassifier

        Warns
        -----
        RotaframeWarning
            If the cross-validated accuracy is near chance, or some classes could not be scored.
        """
        array, names = validate_data(self, X, y, **_INPUT)
        _check_size(array)
        check_classification_targets(names)
        check_consistent_length(names, groups)
        given = None if groups is None else np.asarray(groups)
        weights, named = _checked_weights(sample_weight, len(names)), names
        if not (counted := weights > 0).all():
            array, names, weights = array[counted], names[counted], weights[counted]
            given = None if given is None else given[counted]
        self.classes_, labels = np.unique(names, return_inverse=True)
        self.class_count_ = np.bincount(labels, None if sample_weight is None else weights)
        if len(self.classes_) < 2:
            raise InputError(
                f"y has only one class, {self.classes_[0]!r}; at least two are needed."
            )
        shift = self._log_prior(named)
        state = self.random_state
        seed = int(
            state if isinstance(state, Integral) else check_random_state(state).randint(2**31)
        )
        samples = Samples.unlabelled("X", Vectors(matrix := _dense(array)))
        classes = tuple(map(str, self.classes_))
        samples = replace(
            samples, labels=labels, classes=classes, groups=join_copies(given, matrix)
        )
        with default_torch_modes():
            fit = FrozenFeatures.of_table(samples, seed, weights=weights).fit(METHODS["rbl"], seed)
        self._encoders, self._stack, self.settings_ = fit.encoders, fit.classifier, fit.chosen
        self._scaling, messages = Scaling.fit(matrix), _failures(fit, weights)
        self._shift = shift
        for message in messages:
            warnings.warn(message, RotaframeWarning, stacklevel=2)
        return self

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Calibrated logits of shape (n_samples, n_classes).

        For two classes, the log odds of the second, of shape (n_samples,).
        """
        logits = np.concatenate(list(self._logit_batches(X)))
        return logits[:, 1] - logits[:, 0] if len(self.classes_) == 2 else logits

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The likeliest class of each row, of shape (n_samples,)."""
        best = np.concatenate([logits.argmax(1) for logits in self._logit_batches(X)])
        return self.classes_[best]

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Probabilities under `prior`, of shape (n_samples, n_classes), ordered as `classes_`."""
        return np.concatenate([softmax(logits, axis=1) for logits in self._logit_batches(X)])

    def predict_log_proba(self, X: ArrayLike) -> np.ndarray:
        """The logarithm of `predict_proba`."""
        return np.concatenate([log_softmax(logits, axis=1) for logits in self._logit_batches(X)])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _log_prior(self, names: np.ndarray) -> np.ndarray:
        """What to add to balanced logits. `names` is all of y, whatever its weights."""
        prior, classes = self.prior, self.classes_.tolist()
        if not isinstance(prior, Mapping):
            if not isinstance(prior, str) or prior not in ("uniform", "train"):
                raise InputError(f"prior must be 'uniform', 'train' or a dict, not {prior!r}.")
            shares = self.class_count_ / self.class_count_.sum()
            return np.log(shares) if prior == "train" else np.zeros(len(classes))
        if unknown := prior.keys() - set(names.tolist()):
            raise InputError(
                f"prior names classes that y lacks: {some(sorted(map(repr, unknown)))}."
            )
        if missing := [repr(name) for name in classes if name not in prior]:
            raise InputError(f"prior has no count for {some(missing)}. Give 0 to rule a class out.")
        counts = [prior[name] for name in classes]
        if not all(isinstance(n, Real) and 0 <= float(n) < np.inf for n in counts) or not any(
            counts
        ):
            raise InputError("prior's counts must be numbers, none negative and not all zero.")
        with np.errstate(divide="ignore"):
            return np.log(np.array(counts, dtype=float) / float(sum(counts))).clip(min=NEVER)

    def _logit_batches(self, X: ArrayLike) -> Iterator[np.ndarray]:
        """In pieces, because samples × classes, or dense rows, can be far larger than the input."""
        check_is_fitted(self)
        array = validate_data(self, X, reset=False, **_INPUT)
        step, far, total = (
            1 + _NUMBERS_AT_ONCE // max(array.shape[1], len(self.classes_)),
            0,
            array.shape[0],
        )
        for start in range(0, total, step):
            far += self._scaling.far_rows(rows := _dense(array[start : start + step]))
            samples = Samples.unlabelled("X", Vectors(rows))
            features = np.hstack([encoder(samples) for encoder in self._encoders], dtype=np.float64)
            yield self._stack.logits(features) + self._shift
        if far:
            message = f"X has {FAR_VALUE}, in {far:,} of its {total:,} rows. Check their units."
            warnings.warn(message, RotaframeWarning, stacklevel=3)


def _failures(fit: Fit, weights: np.ndarray) -> list[str]:
    if (held_out := fit.held_out) is None:
        return failures(np.empty(0), np.empty(0), ())
    samples = held_out.samples
    correct = held_out.logits.argmax(1) == samples.labels
    return failures(correct, samples.labels, samples.classes, weights=weights[samples.positions])


def _check_size(array: Any) -> None:
    rows, width = array.shape
    check_width(width)
    if issparse(array) and rows * width > MAX_SPARSE_CELLS:
        raise InputError(
            f"X is {rows:,} × {width:,}, and the limit for a sparse matrix is {MAX_SPARSE_CELLS:,} "
            "cells. Reduce its columns first, for example with scikit-learn's TruncatedSVD."
        )


def _checked_weights(sample_weight: ArrayLike | None, samples: int) -> np.ndarray:
    if sample_weight is None:
        return np.ones(samples)
    given = np.full(samples, sample_weight) if isinstance(sample_weight, Real) else sample_weight
    weights = check_array(given, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (samples,):
        raise InputError(f"sample_weight has the shape {weights.shape}, not ({samples},).")
    if (weights < 0).any() or not weights.any():
        raise InputError("sample_weight must hold no negative weight, and not all may be zero.")
    return weights


def _dense(array: Any) -> np.ndarray:
    return array.toarray() if issparse(array) else array
