"""Ranking a table's columns by what they add on rows that a model has not seen."""

from dataclasses import replace

import numpy as np

from rotaframe.data.class_sizes import balanced_weights
from rotaframe.data.samples import Splits
from rotaframe.data.splits import classes_in_turn
from rotaframe.encoders.encoder import ArrayEncoder
from rotaframe.methods.fit import Fit

_ROWS_TO_SCORE, _MOST_PREDICTIONS = 1000, 20_000


def rank_columns(fit: Fit, splits: Splits) -> dict[str, float]:
    """How far balanced accuracy falls when each column is shuffled, the largest first.

    The rows are the validation or test data. Without those they are one fold, as its own heads
    score it. Columns that stand in for one another each seem to add little. It is empty for a
    model with a backbone, or with a single column.
    """
    encoders = [each for each in fit.encoders if isinstance(each, ArrayEncoder)]
    if len(encoders) < len(fit.encoders) or len(splits["train"].columns) < 2:
        return {}
    stack, held_out = fit.classifier, fit.held_out
    if (unseen := splits.get("val", splits.get("test"))) is None:
        if fit.without_first_fold is None or held_out is None or held_out.folds is None:
            return {}
        stack, is_first = fit.without_first_fold, held_out.folds == held_out.folds.min()
        unseen = held_out.samples.take(np.flatnonzero(is_first))
    size = min(_ROWS_TO_SCORE, max(len(unseen.classes), _MOST_PREDICTIONS // len(unseen.columns)))
    # A small set is repeated, so that each row meets several values.
    rows = unseen.take(np.resize(classes_in_turn(unseen.labels), min(size, 5 * len(unseen))))
    weights, generator = balanced_weights(rows.labels), np.random.default_rng(0)
    donors = rows.take(generator.choice(len(rows), len(rows), p=weights))

    def accuracy(*shuffled: str) -> float:
        columns = {**rows.columns, **{name: donors.columns[name] for name in shuffled}}
        features = np.hstack([encoder(replace(rows, columns=columns)) for encoder in encoders])
        return float(weights @ (stack.logits(features).argmax(1) == rows.labels))

    whole = accuracy()
    falls = {name: whole - accuracy(name) for name in rows.columns}
    return dict(sorted(falls.items(), key=lambda item: -item[1]))
