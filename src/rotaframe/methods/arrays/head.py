"""RBL's frozen head for any matrix of numbers, with what helps it on narrow tables."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from sklearn.preprocessing import normalize
from torch import Tensor

from rotaframe.compute.clock import Clock
from rotaframe.data.dead_columns import scaling_without_dead_columns
from rotaframe.data.kinds.scaling import Scaling
from rotaframe.data.weighting import Distinct
from rotaframe.decide.calibration import fit_sharpness
from rotaframe.evaluation.failures import failures
from rotaframe.methods.arrays.kernel import KernelColumns
from rotaframe.methods.arrays.logistic import Logistic
from rotaframe.methods.folds import Folds
from rotaframe.methods.registry import METHODS, without_probe
from rotaframe.methods.selection import select_and_fit

# A sum of two models is usually the safer choice, so one must win by more than the folds' luck.
_ALLOWED_LOSS = 0.02


@dataclass(frozen=True, eq=False)
class ArrayHead:
    """Maps an (N, d) array to calibrated (N, C) logits for equally likely classes, in NumPy."""

    layers: Sequence[tuple[np.ndarray, np.ndarray]]
    """A `Classifier`'s two, for the scaled columns and then any kernel columns."""
    scaling: Scaling | None = None
    kernel: KernelColumns | None = None
    logistic: Logistic | None = None
    """For the kernel's standardised columns."""
    sharpness: float = 1.0

    def __call__(self, array: np.ndarray) -> np.ndarray:
        scaled = (self.scaling(array) if self.scaling else array).astype(np.float64)
        features = self.kernel.appended_to(scaled) if self.kernel else scaled
        (whitening, offset), (weight, bias) = self.layers
        logits = normalize(features @ whitening.T + offset) @ weight.T + bias
        if self.kernel and self.logistic:
            logits += self.logistic(self.kernel.standardised(scaled))
        return self.sharpness * logits


def fit_head(
    data: Distinct, classes: Sequence[object], seed: int
) -> tuple[ArrayHead, dict[str, float], list[str]]:
    """The head, the settings that cross-validation chose, and any warnings about its results."""
    scaling = scaling_without_dead_columns(data.array, data.labels)
    scaled = scaling(data.array)
    kernel = KernelColumns.fit(scaled, seed, data.weights)
    folds = _FoldsForSum(
        torch.from_numpy(kernel.appended_to(scaled) if kernel else scaled),
        data.labels,
        len(classes),
        seed,
        data.groups,
        optional={"kernel": slice(scaled.shape[1], None)},
        weights=data.weights,
    )
    logistic, method = None, METHODS["rbl"]
    if kernel and (fitted := Logistic.cross_validated(kernel.standardised(scaled), folds)):
        logistic, folds.added = fitted
        method = without_probe(method)
    selected = select_and_fit(method, folds, seed, Clock())
    times = folds.sharpness(selected.logits)
    logits, sharpness = times * selected.logits, 1.0
    if folds.added is not None and folds.may_add_to(logits):
        logits += folds.added
        sharpness = folds.sharpness(logits)
    else:
        logistic = None

    classifier = selected.classifier.adjusted(times=times)
    layers = [(w.double().numpy(), b.double().numpy()) for w, b in classifier.layers]
    chosen = selected.chosen | ({"logistic": int(logistic is not None)} if kernel else {})
    truth, weights = data.labels[folds.held_out], folds.held_out_weights
    correct = logits.numpy().argmax(1) == truth
    return (
        ArrayHead(layers, scaling, kernel, logistic, sharpness),
        chosen,
        failures(correct, truth, classes, weights=weights, unscored=folds.unscored),
    )


class _FoldsForSum(Folds):
    """Folds that judge a head together with a second model, so that its settings suit their sum."""

    added: Tensor | None = None
    """The second model's logits for `held_out`, if there is one."""

    def accuracy(self, logits: Tensor) -> float:
        if self.added is not None:
            logits = self.sharpness(logits) * logits + self.added
        return super().accuracy(logits)

    def may_add_to(self, logits: Tensor) -> bool:
        return self.accuracy(logits) >= super().accuracy(logits) - _ALLOWED_LOSS

    def sharpness(self, logits: Tensor) -> float:
        truth = self.labels[self.held_out]
        return fit_sharpness(logits.numpy(), truth, balanced=True, weights=self.held_out_weights)
