"""Training with the encoders frozen: features once, then a head chosen by cross-validation."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from rotaframe.compute.clock import Clock, Deadlines
from rotaframe.compute.machine import Machine
from rotaframe.console import say
from rotaframe.data.samples import Samples
from rotaframe.decide.held_out import HeldOut
from rotaframe.encoders.encoder import Encoder, optional_columns
from rotaframe.encoders.extraction import extract_all
from rotaframe.encoders.kernel import add_kernels
from rotaframe.evaluation.metrics import balanced_accuracy
from rotaframe.methods.classifier import Classifier
from rotaframe.methods.fit import Fit, folds_of
from rotaframe.methods.folds import FOLDS, Folds
from rotaframe.methods.method import Method
from rotaframe.methods.selection import Selected, fit_as_chosen, select_and_fit


class FrozenTraining:
    """Keeps the features and the folds, for every method and seed that is fitted to them."""

    def __init__(
        self,
        encoders: Sequence[Encoder],
        train: Samples,
        machine: Machine,
        cache: Path | None,
        split_seed: int,
        deadlines: Deadlines,
    ) -> None:
        self.encoders, self.train, self.machine = encoders, train, machine
        self.cache, self.split_seed, self.deadlines = cache, split_seed, deadlines
        self._folds: Folds | None = None

    def folds(self, clock: Clock) -> Folds:
        """Extracts the features at first. `train` then holds only the samples reached in time."""
        if self._folds is None:
            out_of_time = partial(clock.is_past, self.deadlines.features)
            self.train, features = extract_all(
                self.encoders, self.train, self.machine, self.cache, out_of_time
            )
            self.encoders, features = add_kernels(self.encoders, features, self.split_seed)
            self._folds = folds_of(self.train, features, self.encoders, self.split_seed)
        return self._folds

    def features_of(self, samples: Samples) -> Tensor:
        return extract_all(self.encoders, samples, self.machine, self.cache)[1]

    def fit(self, method: Method, seed: int, clock: Clock) -> Fit:
        folds = self.folds(clock)
        say(f"Choosing the settings of {method.name} by {FOLDS}-fold cross-validation")
        selected = select_and_fit(method, folds, seed, clock, self.deadlines.search)
        return _as_fit(selected, self.encoders, self.train, folds)

    def accuracy_on(self, val: Samples, method: Method, seed: int, clock: Clock) -> float:
        """Of a head that trains without `val` or any copy of it."""
        features = self.folds(clock).features
        # By content, because the time limit may have left some samples without features.
        seen = set(map(bytes, val.content))
        rows = np.flatnonzero([bytes(content) not in seen for content in self.train.content])
        folds = folds_of(self.train.take(rows), features[rows], self.encoders, self.split_seed)
        classifier = select_and_fit(method, folds, seed, clock, self.deadlines.search).classifier
        return balanced_accuracy(classifier(self.features_of(val)), val.labels)


def refit(
    encoders: Sequence[Encoder],
    samples: Samples,
    features: Tensor,
    method: Method,
    chosen: Mapping[str, Any],
    *,
    seed: int = 0,
    split_seed: int = 0,
) -> Fit:
    """A new head for a model's encoders, under the settings that its run chose.

    `features` are the encoders' (N, d) for the labelled `samples`, whose classes may be new ones.
    """
    folds = folds_of(samples, features, encoders, split_seed)
    return _as_fit(fit_as_chosen(method, folds, seed, chosen), encoders, samples, folds)


def _as_fit(selected: Selected, encoders: Sequence[Encoder], train: Samples, folds: Folds) -> Fit:
    encoders, columns = _as_chosen(encoders, selected.chosen)
    (weight, bias), *rest = selected.classifier.layers
    classifier, held_out = Classifier([(weight[:, columns], bias), *rest]), None
    if len(rows := folds.held_out):
        scored = (selected.logits.numpy(), folds.features.numpy()[np.ix_(rows, columns)])
        held_out = HeldOut("cross_validation", train.take(rows), *scored)
    return Fit(encoders, classifier, train.counts, held_out, selected.tried, selected.chosen)


def _as_chosen(
    encoders: Sequence[Encoder], chosen: dict[str, float]
) -> tuple[list[Encoder], np.ndarray]:
    """The encoders, less the work that the head does not use, and the columns that they give."""
    unused = [name for name in optional_columns(encoders) if not chosen[name]]
    lighter = [encoder.without(unused) for encoder in encoders]
    is_kept = [
        np.full(width, light is not None and name in light.blocks)
        for encoder, light in zip(encoders, lighter, strict=True)
        for name, width in encoder.blocks.items()
    ]
    return list(filter(None, lighter)), np.flatnonzero(np.concatenate(is_kept))
