"""A class's name as one more of its texts, which is never held out."""

from collections.abc import Sequence

import numpy as np

from rotaframe.compute.clock import Clock
from rotaframe.data.class_sizes import balanced_weights
from rotaframe.data.kinds.tokens import as_samples
from rotaframe.data.samples import Samples
from rotaframe.encoders.encoder import Encoder
from rotaframe.heads.folds import Folds
from rotaframe.heads.head import Block
from rotaframe.heads.search import defaults
from rotaframe.heads.weighting import fit_weights
from rotaframe.methods.head import MethodHead
from rotaframe.methods.registry import METHODS


def with_names(folds: Folds, encoders: Sequence[Encoder], samples: Samples) -> Folds:
    """With a row for each name, if the samples are texts alone and that validates better."""
    are_texts = all(column.kind == "text" for column in samples.columns.values())
    if not (folds.used and are_texts and (names := encoders[0].names(samples.classes))):
        return folds
    rows = np.hstack([encoder.features_of(as_samples(names.values())) for encoder in encoders])
    labels, never = np.append(folds.labels, list(names)), np.full(len(names), -1)
    features, fold_of = np.vstack([folds.features, rows]), np.append(folds.fold_of, never)
    named = Folds(features, labels, len(folds.counts), fold_of)
    block, seen = Block("last", range(encoders[0].width)), folds.counts > 0

    def loss(folds: Folds) -> float:
        head = MethodHead([block], METHODS["rbl"], Clock())
        logits = head.cross_validate(folds, defaults(head.space), seed=0)[1][:, seen]
        labels = (seen.cumsum() - 1)[folds.labels[folds.held_out]]
        return fit_weights([logits], labels, balanced_weights(labels)).loss

    best = min(folds, named, key=loss)
    best.shared.clear()
    return best
