"""Ranking a table's columns by what they add on rows that a model has not seen."""

from dataclasses import replace

import numpy as np

from rotaframe.data.class_sizes import balanced_weights
from rotaframe.data.samples import Samples, Splits
from rotaframe.data.splits import rank_within_class
from rotaframe.decide.held_out import HeldOut
from rotaframe.encoders.encoder import ArrayEncoder
from rotaframe.errors import InputError
from rotaframe.methods.fit import Fit
from rotaframe.methods.frozen import FrozenFeatures
from rotaframe.methods.method import Method

_MOST_TRAINING_ROWS, _ROWS_TO_SCORE, _MOST_PREDICTIONS = 3000, 1000, 40_000


def rank_columns(fit: Fit, splits: Splits, method: Method) -> dict[str, float]:
    """How far balanced accuracy falls when each column is shuffled, the largest first.

    The rows are the validation or test data. Without those they are one fold, and the heads are
    fitted again to the others with the same settings. Columns that stand in for one another each
    seem to add little. It is empty for a model with a backbone, or with a single column.
    """
    are_arrays = all(isinstance(each, ArrayEncoder) for each in fit.encoders)
    if not are_arrays or len(splits["train"].columns) < 2:
        return {}
    if (unseen := splits.get("val", splits.get("test"))) is None:
        if (refitted := _without_one_fold(fit, fit.held_out, method)) is None:
            return {}
        fit, unseen = refitted
    size = min(_ROWS_TO_SCORE, max(len(unseen.classes), _MOST_PREDICTIONS // len(unseen.columns)))
    # A small set is repeated, so that each row meets several values.
    rows = unseen.take(np.resize(_classes_in_turn(unseen, size), min(size, 5 * len(unseen))))
    weights, generator = balanced_weights(rows.labels), np.random.default_rng(0)
    donors = rows.take(generator.choice(len(rows), len(rows), p=weights))

    def accuracy(*shuffled: str) -> float:
        columns = {**rows.columns, **{name: donors.columns[name] for name in shuffled}}
        features = np.hstack([encoder(replace(rows, columns=columns)) for encoder in fit.encoders])  # type: ignore[operator]
        return float(weights @ (fit.classifier.logits(features).argmax(1) == rows.labels))

    whole = accuracy()
    falls = {name: whole - accuracy(name) for name in rows.columns}
    return dict(sorted(falls.items(), key=lambda item: -item[1]))


def _without_one_fold(
    fit: Fit, held_out: HeldOut | None, method: Method
) -> tuple[Fit, Samples] | None:
    if held_out is None or held_out.folds is None or len(used := np.unique(held_out.folds)) < 3:
        return None
    samples, folds = held_out.samples, held_out.folds
    rest = np.flatnonzero(folds != used[0])
    rest = rest[_classes_in_turn(samples.take(rest), _MOST_TRAINING_ROWS)]
    # One inner fold is enough to weigh the heads.
    fold_of = np.where(folds[rest] == used[1], 0, -1)
    try:
        features = FrozenFeatures.of_table(samples.take(rest), 0, fold_of=fold_of)
    except InputError:  # Too few rows are left to learn from.
        return None
    unseen = samples.take(np.flatnonzero(folds == used[0]))
    return features.fit(method, settings=[fit.chosen]), unseen


def _classes_in_turn(samples: Samples, most: int) -> np.ndarray:
    return np.argsort(rank_within_class(samples.labels, seed=0), kind="stable")[:most]
