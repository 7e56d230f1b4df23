"""RBL's frozen head for any matrix of numbers, with what helps it on narrow tables."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from sklearn.preprocessing import normalize

from rotaframe.compute.clock import Clock
from rotaframe.data.dead_columns import scaling_without_dead_columns
from rotaframe.data.kinds.scaling import Scaling
from rotaframe.data.weighting import Distinct
from rotaframe.decide.calibration import fit_sharpness
from rotaframe.evaluation.failures import failures
from rotaframe.methods.folds import Folds
from rotaframe.methods.kernel import KernelColumns
from rotaframe.methods.logistic import Logistic
from rotaframe.methods.registry import METHODS
from rotaframe.methods.selection import select_and_fit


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
    folds = Folds(
        torch.from_numpy(kernel.appended_to(scaled) if kernel else scaled),
        data.labels,
        len(classes),
        seed,
        data.groups,
        optional={"kernel": slice(scaled.shape[1], None)},
        weights=data.weights,
    )
    selected = select_and_fit(METHODS["rbl"], folds, seed, Clock())
    truth, weights = data.labels[folds.held_out], folds.held_out_weights
    calibrate = partial(fit_sharpness, labels=truth, balanced=True, weights=weights)
    times = calibrate(selected.logits.numpy())
    logits, chosen, logistic = times * selected.logits, selected.chosen, None
    if kernel:
        logistic, logits = Logistic.beside(logits, kernel.standardised(scaled), folds)
        chosen = chosen | {"logistic": int(logistic is not None)}
    classifier = selected.classifier.adjusted(times=times)
    layers = [(w.double().numpy(), b.double().numpy()) for w, b in classifier.layers]
    sharpness = calibrate(logits.numpy()) if logistic else 1.0
    head = ArrayHead(layers, scaling, kernel, logistic, sharpness)
    correct = logits.numpy().argmax(1) == truth
    return head, chosen, failures(correct, truth, classes, weights=weights, unscored=folds.unscored)
