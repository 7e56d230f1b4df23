"""From a fit to a calibrated model and its scores. Test data enters here, and decides nothing."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from rotaframe.compute.clock import Clock
from rotaframe.compute.precision import Precision
from rotaframe.console import hushed, quietly, say
from rotaframe.data.leaks import leaking_columns
from rotaframe.data.samples import Samples, Splits
from rotaframe.data.splits import classes_in_turn
from rotaframe.decide.held_out import HeldOut
from rotaframe.decide.logits import NEVER
from rotaframe.decide.priors import Classes
from rotaframe.decide.trust import Trust
from rotaframe.errors import InputError, some
from rotaframe.evaluation.evidence import Evidence
from rotaframe.evaluation.metrics import Outcomes, balanced_accuracy
from rotaframe.geometry.collapse import measure_collapse
from rotaframe.methods.fit import Fit
from rotaframe.methods.method import Method
from rotaframe.runs.fitting.stages import frozen_training
from rotaframe.runs.planning.columns import kinds_in
from rotaframe.runs.planning.plan import Stage
from rotaframe.runs.planning.preparation import Prepared
from rotaframe.runs.stored.model import Model
from rotaframe.serve.request import Request
from rotaframe.serve.rules.status import Status

_SAMPLES_TO_MEASURE_COLLAPSE = 4000
_LEAST_LOSS_TO_WARN = 0.02


def calibrate(
    fit: Fit, train: Samples, method: Method, *, is_frozen: bool, precision: Precision
) -> tuple[Model, HeldOut | None]:
    """The finished model, and the held-out scores as it would give them."""
    held_out, bar = fit.held_out, np.where(fit.trained_counts > 0, 0, NEVER).astype(np.float32)
    kept_prior = fit.trained_counts if method.keeps_prior else None
    as_given = train.labels_are_text, train.taxonomy, train.label_column
    classes = Classes(train.classes, train.counts, kept_prior, *as_given)
    logits, labels = np.empty((0, len(bar)), np.float32), np.empty(0, np.int64)
    if held_out is not None:
        logits, labels = held_out.logits + bar, held_out.samples.labels
        held_out = replace(held_out, logits=logits)
    classifier = fit.classifier.adjusted(plus=bar)
    trust = Trust.fit(logits + classes.shift("uniform"), labels, train)
    model = Model(
        train.schema, fit.encoders, classifier, classes, method.name, is_frozen, precision, trust
    )
    return model, held_out


def with_leaks_named(fit: Fit, prepared: Prepared, stage: Stage, clock: Clock) -> Fit:
    """Name the columns that give the label away, with the score of a model that lacks them.

    Settings are chosen anew: with such a column, any of them scored perfectly.
    """
    train = prepared.splits["train"]
    if stage.tune != "frozen" or fit.held_out is None or not (leaks := leaking_columns(train)):
        return fit
    rest = replace(train, columns={k: c for k, c in train.columns.items() if k not in leaks})
    texts = prepared.text_encoders if "text" in kinds_in(rest) else ()
    training = replace(prepared, splits={"train": rest}, text_encoders=texts)
    stated = balanced_accuracy(fit.held_out.logits, fit.held_out.samples.labels)
    without = 1 / len(train.classes)
    with hushed(), suppress(InputError):  # The other columns may hold nothing to learn from.
        other = frozen_training(training, stage).fit(prepared.method, prepared.settings.seed, clock)
        if other.held_out is not None:
            without = balanced_accuracy(other.held_out.logits, other.held_out.samples.labels)
    found = some(f"{name!r} {how}" for name, how in leaks.items())
    message = (
        f"The label may be given away: {found}. Without {'them' if len(leaks) > 1 else 'it'}, "
        f"cross-validation gives {without:.1%} in place of {stated:.1%}. Name in --ignore-columns "
        "whatever will not be known when you predict."
    )
    if stated - without < _LEAST_LOSS_TO_WARN:
        say(message)
        return fit
    return replace(fit, failures=[*fit.failures, message])


def assess(
    model: Model,
    held_out: HeldOut | None,
    splits: Splits,
    features_of: Callable[[Samples], np.ndarray],
) -> dict[str, Evidence]:
    """The model's outcomes on whatever was held out, the most independent data last."""

    def scored_anew(samples: Samples) -> Evidence:
        features = features_of(samples)
        return _evidence(model, samples, features, partial(model.logit_batches, features))

    evidence: dict[str, Evidence] = {}
    if held_out is not None:
        evidence[held_out.name] = _evidence(
            model, held_out.samples, held_out.features, lambda: [held_out.logits]
        )
    for split, name in (("val", "validation"), ("test", "test")):
        if split in splits and name not in evidence:
            evidence[name] = scored_anew(splits[split])
    return evidence or {"training": scored_anew(splits["train"])}


def _evidence(
    model: Model, samples: Samples, features: np.ndarray, logits: Callable[[], Iterable[np.ndarray]]
) -> Evidence:
    def outcomes(prior: str | None) -> Outcomes:
        shift = model.classes.shift(prior)
        return Outcomes.of((batch + shift for batch in logits()), samples.labels)

    collapse = None
    if (vectors := model.classifier.class_vectors) is not None:
        some = classes_in_turn(samples.labels)[:_SAMPLES_TO_MEASURE_COLLAPSE]
        arrays = model.classifier.embed(features[some]), samples.labels[some], vectors
        collapse = measure_collapse(*map(torch.tensor, arrays))
    own, is_sure = outcomes(None), _is_sure(model, samples, logits())
    if model.classes.kept_prior is None:
        return Evidence(samples, own, own, outcomes("train"), collapse, is_sure)
    return Evidence(samples, own, outcomes("uniform"), own, collapse, is_sure)


def _is_sure(model: Model, samples: Samples, batches: Iterable[np.ndarray]) -> np.ndarray:
    request = Request(model.classes, model.trust, [each.preprocess for each in model.encoders])
    with quietly():
        rule, statuses = Status(request), list[str]()
    for logits in batches:
        some = samples.take(len(statuses) + np.arange(len(logits)))
        statuses += rule(request.scored(some, logits))["status"]
    return np.array(statuses) == "sure"
