"""Scoring a model on labelled data, by the route that `predict` takes."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from rotaframe.console import track
from rotaframe.data.readers.labels import NoLabels
from rotaframe.data.readers.sources import Source, read_held_out
from rotaframe.data.reading import Reading
from rotaframe.data.samples import Samples
from rotaframe.data.screening import keep_readable
from rotaframe.decide.priors import is_estimate
from rotaframe.errors import InputError
from rotaframe.evaluation.metrics import Outcomes, Scores, class_accuracies, score
from rotaframe.serve.predictor import Predictor, all_scored, replayable, with_estimated_prior
from rotaframe.serve.request import Asked, Scored


def evaluate(predictor: Predictor, data: Source, asked: Asked, options: dict[str, Any]) -> Scores:
    """See `Run.evaluate`. `options` say how to read the data."""
    classes = predictor.model.classes
    is_nested = classes.taxonomy is not None and classes.taxonomy.is_of_folders
    reading = Reading.parse(options | {"nested_folders": True} if is_nested else options)
    request = predictor.request(asked, reading)
    samples = _read(data, reading, predictor).with_classes(classes.names)
    samples = keep_readable(samples, predictor.cache)
    batches = -(-len(samples) // predictor.runtime.batch_size)
    with replayable(track(predictor.score([samples]), "Predicting", batches)) as again:
        if is_estimate(asked.prior):
            request = with_estimated_prior(request, again())

        def outcomes(logits: Callable[[Scored], np.ndarray]) -> Outcomes:
            return Outcomes.of(map(logits, all_scored(request, again())), samples.labels)

        found = outcomes(lambda each: each.preferences)
        scores: Scores = score(found, classes.counts) | {"data": samples.origin}
        if asked.goal is not None or asked.costs is not None:  # Neither changes a probability.
            plain = outcomes(lambda each: each.logits + request.base)
            scores["calibration_error"] = score(plain, classes.counts)["calibration_error"]
    for name, (groups, group_of) in request.ranks.items():
        is_right = group_of[found.predicted] == (truth := group_of[samples.labels])
        balanced = float(np.nanmean(class_accuracies(is_right, truth, len(groups))))
        own = {"accuracy": float(is_right.mean()), "balanced_accuracy": balanced}
        scores.setdefault("ranks", {})[name] = own
    return scores | request.decision.results(samples.labels, found.predicted, classes.names)


def _read(data: Source, reading: Reading, predictor: Predictor) -> Samples:
    """A table's labels are in the column that held training's, if it has that column."""
    model, column = predictor.model, predictor.model.classes.label_column
    read = partial(read_held_out, data, schema=model.schema)
    if reading.label_column or not column:
        return read(reading)
    try:
        return read(reading.model_copy(update={"label_column": column}))
    except InputError as error:
        with suppress(NoLabels):
            return read(reading)
        raise error
