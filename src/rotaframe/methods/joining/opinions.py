"""A fit's two ways to score the classes, made ready for adding up: its head, and their names."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional as F

from rotaframe.encoders.images import ImageEncoder
from rotaframe.methods.classifier import Classifier
from rotaframe.methods.fit import Fit


class Opinion(NamedTuple):
    """One way to score the classes from one backbone's features."""

    part: int
    """The index of the fit that it comes from."""
    classifier: Classifier
    logits: np.ndarray
    """(N, C) for the held-out samples."""
    named: np.ndarray | None = None
    """(C,) the classes that have a name, if it goes by names."""

    def adjusted(self, times: np.ndarray, plus: np.ndarray | float = 0.0) -> "Opinion":
        """With the logits `times` · z + `plus`, class by class."""
        factor, shift = (torch.tensor(each, dtype=torch.float32) for each in (times, plus))
        return self._replace(
            classifier=self.classifier.adjusted(times=factor, plus=shift),
            logits=factor.numpy() * self.logits + shift.numpy(),
        )


def opinions_of(fits: Sequence[Fit]) -> list[Opinion]:
    """Every fit's head, in order, and then the names. All must hold out the same samples.

    Logits have a mean of zero over the classes, so that classes can be weighted one by one.
    """
    heads = [_by_head(part, fit) for part, fit in enumerate(fits)]
    return heads + [each for part, fit in enumerate(fits) if (each := _by_names(part, fit))]


def _by_head(part: int, fit: Fit) -> Opinion:
    assert fit.held_out is not None
    seen, logits = fit.trained_counts > 0, fit.held_out.logits
    weight, bias = fit.classifier.layers[-1]
    rows = torch.from_numpy(seen)
    centred = fit.classifier.with_last(weight - weight[rows].mean(0), bias - bias[rows].mean())
    return Opinion(part, centred, logits - logits[:, seen].mean(1, keepdims=True))


def _by_names(part: int, fit: Fit) -> Opinion | None:
    encoder, held_out = fit.encoders[0], fit.held_out
    assert held_out is not None
    if not isinstance(encoder, ImageEncoder) or (names := encoder.class_names) is None:
        return None
    vectors = names.of_classes(held_out.samples.classes)
    if not (named := vectors.any(1)).any():
        return None
    if named.sum() > 1:
        vectors[named] -= vectors[named].mean(0)
    features = torch.from_numpy(held_out.features)[:, : names.projection.shape[1]]
    cosines = F.normalize(features @ names.projection.T) @ vectors.T
    layers = [(weight, torch.zeros(len(weight))) for weight in (names.projection, vectors)]
    return Opinion(part, Classifier(layers), cosines.numpy(), named.numpy())
