"""The frozen head of `train`, as a scikit-learn classifier."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, Self, get_args

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from scipy.special import log_softmax, softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_array, check_consistent_length, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from rotaframe.compute.defaults import default_torch_modes
from rotaframe.console import quietly
from rotaframe.data.kinds.numbers import Vectors
from rotaframe.data.kinds.scaling import FAR_VALUE, Scaling
from rotaframe.data.limits import MAX_SPARSE_CELLS, check_width
from rotaframe.data.matching import as_matrix
from rotaframe.data.readers.arrays import is_plain_matrix
from rotaframe.data.readers.formats import is_frame
from rotaframe.data.readers.frames import read_frame, read_frame_as
from rotaframe.data.related.finding import Folding
from rotaframe.data.samples import Samples
from rotaframe.decide.priors import Classes
from rotaframe.encoders.encoder import ArrayEncoder
from rotaframe.errors import InputError, RotaframeWarning
from rotaframe.evaluation.failures import failures
from rotaframe.methods.fit import Fit
from rotaframe.methods.frozen import FrozenFeatures
from rotaframe.methods.registry import METHODS
from rotaframe.runs.planning.training_data import with_related_grouped

_MATRIX: dict[str, Any] = {
    "accept_sparse": "csr",
    "dtype": (np.float64, np.float32),
    "ensure_all_finite": "allow-nan",
}
_NUMBERS_AT_ONCE = 2**23


class RotatedFrameClassifier(ClassifierMixin, BaseEstimator):
    """A classifier for imbalanced classes that needs no tuning: the head that `train` fits.

    It whitens the features, turns a frame of class vectors onto the class means, chooses its few
    settings by cross-validation and calibrates its probabilities on the held-out predictions. On a
    table, the frame is stacked with whichever trees add to it.

    `X` may be embeddings, or a raw pandas or Polars frame with categories, dates and missing
    values. Columns may have any scale and offset, and may be constant or repeated. As in `train`,
    identifiers are not inputs. A column of texts is read by its words, without a backbone.

    Parameters
    ----------
    prior : {"uniform", "train"} or dict, default="uniform"
        How common the classes will be. "uniform" is best for balanced accuracy, and "train" for
        plain accuracy on data like the training set. A dict gives every class a count or a share;
        0 rules a class out.
    folds : {"auto", "random", "blocks"}, default="auto"
        "auto" keeps related rows in one fold: repeating ids, near copies and runs in time.
        "random" does so only for copies and `groups`. "blocks" always follows the rows' order.
    random_state : int, RandomState or None, default=0
        Decides the folds, the batches and the trees.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.
    class_count_ : ndarray of shape (n_classes,)
        The number of samples in each class, or the sum of their weights.
    settings_ : dict
        What cross-validation chose, with each head's share under "stack".
    unused_columns_ : dict
        The columns of a frame that are not inputs, each with the reason.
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
        self,
        *,
        prior: str | Mapping[Any, float] = "uniform",
        folds: Folding = "auto",
        random_state: Any = 0,
    ) -> None:
        self.prior = prior
        self.folds = folds
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Choose the settings, fit the classifier and calibrate it.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n_samples, n_features)
            At most 100,000 columns. A sparse matrix is made dense, up to 500 million cells.
        y : array-like of shape (n_samples,)
            The labels.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight of 2 counts as repeating a sample, and 0 as leaving it out. So weights
            favour one class over another only under `prior="train"`.
        groups : array-like of shape (n_samples,), default=None
            Samples that share a value stay in one fold. So do copies of a row.

        Returns
        -------
        self : RotatedFrameClassifier

        Warns
        -----
        RotaframeWarning
            If the cross-validated accuracy is near chance, or some classes could not be scored.
        """
        if self.folds not in get_args(Folding):
            raise InputError(f"folds must be one of {get_args(Folding)}, not {self.folds!r}.")
        samples, names = self._read(X, y)
        check_consistent_length(names, groups)
        samples = replace(samples, groups=None if groups is None else np.asarray(groups))
        weights = _checked_weights(sample_weight, len(names))
        rows = np.flatnonzero(weights)
        self.classes_, labels = np.unique(names[rows], return_inverse=True)
        self.class_count_ = np.bincount(labels, None if sample_weight is None else weights[rows])
        if len(self.classes_) < 2:
            raise InputError(
                f"y has only one class, {self.classes_[0]!r}; at least two are needed."
            )
        samples = samples if len(rows) == len(samples) else samples.take(rows)
        samples = replace(samples, labels=labels, classes=tuple(map(str, self.classes_)))
        shift, seed = self._log_prior(names), self.random_state
        seed = int(seed if isinstance(seed, Integral) else check_random_state(seed).randint(2**31))
        with default_torch_modes(), quietly():
            samples = with_related_grouped({"train": samples}, self.folds)["train"]
            features = FrozenFeatures.of_table(samples, seed, weights=weights[samples.positions])
            fit = features.fit(METHODS["rbl"], seed)
        self._schema, self._scaling = samples.schema, Scaling.fit(_numbers(samples))
        self._encoders = [each for each in fit.encoders if isinstance(each, ArrayEncoder)]
        self._stack, self._shift = fit.classifier, shift
        self.settings_, self.unused_columns_ = fit.chosen, dict(samples.left_out)
        for message in _failures(fit, weights):
            warnings.warn(message, RotaframeWarning, stacklevel=2)
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """Calibrated logits of shape (n_samples, n_classes), for `X` as in `fit`.

        For two classes, the log odds of the second, of shape (n_samples,).
        """
        logits = np.concatenate(list(self._logit_batches(X)))
        return logits[:, 1] - logits[:, 0] if len(self.classes_) == 2 else logits

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class of each row of `X`, of shape (n_samples,)."""
        best = np.concatenate([logits.argmax(1) for logits in self._logit_batches(X)])
        return self.classes_[best]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Probabilities for `X` under `prior`, of shape (n_samples, n_classes), as `classes_`."""
        return np.concatenate([softmax(logits, axis=1) for logits in self._logit_batches(X)])

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logarithm of `predict_proba` for `X`."""
        return np.concatenate([log_softmax(logits, axis=1) for logits in self._logit_batches(X)])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags

    def _read(self, X: Any, y: ArrayLike) -> tuple[Samples, np.ndarray]:
        """Every row, and its label as it was given."""
        self._is_frame = is_frame(X) and not is_plain_matrix(X)
        if not self._is_frame:
            array, names = validate_data(self, X, y, **_MATRIX)
            _check_size(array)
            check_classification_targets(names)
            return Samples.unlabelled("X", Vectors(_dense(array))), names
        self._headings = list(map(str, getattr(X, "column_names", None) or X.columns))
        names = validate_data(self, y=y)
        check_classification_targets(names)
        check_consistent_length(validate_data(self, X, skip_check_array=True), names)
        if (samples := read_frame(X, names)).images is not None:
            raise InputError("X has a column of images. Those need rotaframe.train.")
        return samples, names

    def _log_prior(self, names: np.ndarray) -> np.ndarray:
        """What to add to balanced logits. `names` is all of y, whatever its weights."""
        prior, classes = self.prior, tuple(map(str, self.classes_))
        if isinstance(prior, Mapping):
            weightless = set(names.tolist()) - set(self.classes_.tolist())
            prior = {name: count for name, count in prior.items() if name not in weightless}
        elif not isinstance(prior, str) or prior not in ("uniform", "train"):
            raise InputError(f"prior must be 'uniform', 'train' or a dict, not {prior!r}.")
        elif prior == "train":
            prior = dict(zip(classes, self.class_count_, strict=True))
        return Classes(classes, self.class_count_, None).shift(prior)

    def _batches(self, X: Any) -> Iterator[Samples]:
        """In pieces, because samples × classes, or dense rows, can be far larger than the input."""
        step = 1 + _NUMBERS_AT_ONCE // max(self.n_features_in_, len(self.classes_))
        if not self._is_frame:
            array = validate_data(self, X, reset=False, **_MATRIX)
            for start in range(0, array.shape[0], step):
                yield Samples.unlabelled("X", Vectors(_dense(array[start : start + step])))
            return
        if not is_frame(X):
            array = validate_data(self, X, reset=False, dtype=None, ensure_all_finite=False)
            X = pa.table([pa.array(each, from_pandas=True) for each in array.T], self._headings)
        else:
            validate_data(self, X, reset=False, skip_check_array=True)
        samples = read_frame_as(X, self._schema)
        for rows in np.array_split(np.arange(len(samples)), 1 + (len(samples) - 1) // step):
            yield samples.take(rows)

    def _logit_batches(self, X: Any) -> Iterator[np.ndarray]:
        check_is_fitted(self)
        far = total = 0
        for samples in self._batches(X):
            far, total = far + self._scaling.far_rows(_numbers(samples)), total + len(samples)
            features = np.hstack([encoder(samples) for encoder in self._encoders], dtype=np.float64)
            yield self._stack.logits(features) + self._shift
        if far:
            message = f"X has {FAR_VALUE}, in {far:,} of its {total:,} rows. Check their units."
            warnings.warn(message, RotaframeWarning, stacklevel=3)


def _numbers(samples: Samples) -> np.ndarray:
    columns = [each for each in samples.columns.values() if each.kind in ("number", "vector")]
    return as_matrix(columns) if columns else np.empty((len(samples), 0))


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
