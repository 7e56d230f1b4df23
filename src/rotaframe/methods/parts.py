"""The encoders of a frozen run, in the groups that each get a head of their own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from rotaframe.data.samples import Samples
from rotaframe.decide.held_out import HeldOut
from rotaframe.encoders.encoder import Encoder, optional_columns
from rotaframe.encoders.images import ImageEncoder
from rotaframe.methods.classifier import Classifier
from rotaframe.methods.fit import Fit, folds_of
from rotaframe.methods.folds import Folds
from rotaframe.methods.selection import Selected


@dataclass(frozen=True)
class Part:
    """The encoders that share one head: a backbone for images, and any others that follow it."""

    encoders: Sequence[Encoder]
    samples: Samples
    folds: Folds

    def fit(self, selected: Selected) -> Fit:
        """The head, and the encoders less the work that it does not use."""
        folds = self.folds
        encoders, columns = _as_chosen(self.encoders, selected.chosen)
        (weight, bias), *rest = selected.classifier.layers
        classifier, held_out = Classifier([(weight[:, columns], bias), *rest]), None
        if len(rows := folds.held_out):
            scored = (selected.logits.numpy(), folds.features.numpy()[np.ix_(rows, columns)])
            dealt = folds._fold_of[rows]
            held_out = HeldOut("cross_validation", self.samples.take(rows), *scored, dealt)
        counts = self.samples.counts
        return Fit(encoders, classifier, counts, held_out, selected.tried, selected.chosen)


def parts_of(
    encoders: Sequence[Encoder],
    samples: Samples,
    features: Tensor,
    seed: int,
    fold_of: np.ndarray | None = None,
) -> list[Part]:
    """Given every encoder's (N, d) features side by side. All parts hold out the same samples."""
    groups: list[list[Encoder]] = []
    for encoder in encoders:
        if not groups or isinstance(encoder, ImageEncoder):
            groups.append([])
        groups[-1].append(encoder)
    widths = [sum(encoder.width for encoder in group) for group in groups]
    return [
        Part(group, samples, folds_of(samples, own, group, seed, fold_of))
        for group, own in zip(groups, features.split(widths, 1), strict=True)
    ]


def _as_chosen(
    encoders: Sequence[Encoder], chosen: Mapping[str, Any]
) -> tuple[list[Encoder], np.ndarray]:
    """The encoders that are still needed, and the columns that they give."""
    unused = [name for name in optional_columns(encoders) if not chosen[name]]
    lighter = [encoder.without(unused) for encoder in encoders]
    is_kept = [
        np.full(width, light is not None and name in light.blocks)
        for encoder, light in zip(encoders, lighter, strict=True)
        for name, width in encoder.blocks.items()
    ]
    return list(filter(None, lighter)), np.flatnonzero(np.concatenate(is_kept))
