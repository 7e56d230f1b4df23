"""From a fit to a calibrated model and its scores. Test data enters here, and decides nothing."""

from collections.abc import Callable, Iterable
from functools import partial

import torch
from torch import Tensor

from rotaframe.data.manifest import Manifest
from rotaframe.evaluation.calibration import fit_sharpness
from rotaframe.evaluation.evidence import Evidence
from rotaframe.evaluation.metrics import Outcomes
from rotaframe.geometry.collapse import measure_collapse
from rotaframe.nn.prior import bar_empty
from rotaframe.training.fit import Fit
from rotaframe.training.job import Job
from rotaframe.training.model import Model
from rotaframe.training.priors import logit_shift

_SAMPLES_TO_MEASURE_COLLAPSE = 20_000


def calibrate(job: Job, fit: Fit) -> tuple[Model, float]:
    """The finished model, and the multiplier that its logits were given."""
    train, held_out, keeps_prior = job.splits["train"], fit.held_out, job.method.keeps_prior
    sharpness = 1.0
    if held_out is not None:
        sharpness = fit_sharpness(
            held_out.logits, held_out.manifest.labels, balanced=not keeps_prior
        )
    model = Model(
        fit.encoder,
        fit.classifier.adjusted(times=sharpness, plus=bar_empty(torch.tensor(fit.trained_counts))),
        job.settings.method,
        train.classes,
        train.counts,
        fit.trained_counts if keeps_prior else None,
        train.columns,
        job.is_frozen,
        job.rounding["bf16"],
    )
    return model, sharpness


def assess(job: Job, fit: Fit, model: Model, sharpness: float) -> dict[str, Evidence]:
    """The model's outcomes on whatever was held out, the most independent data last."""
    evidence = {}
    if (held_out := fit.held_out) is not None:
        logits = sharpness * held_out.logits + bar_empty(torch.tensor(fit.trained_counts))
        evidence[held_out.name] = _weigh(
            model, held_out.manifest, held_out.features, lambda: [logits]
        )
    for split, name in (("val", "validation"), ("test", "test")):
        if split in job.splits and name not in evidence:
            manifest, features = _features(job, fit, split)
            evidence[name] = _weigh(
                model, manifest, features, partial(model.logit_batches, features)
            )
    if not evidence:
        manifest, features = _features(job, fit, "train")
        evidence["training"] = _weigh(
            model, manifest, features, partial(model.logit_batches, features)
        )
    return evidence


def _features(job: Job, fit: Fit, split: str) -> tuple[Manifest, Tensor]:
    if job.is_frozen or fit.encoder is None:
        return job.frozen_features(split)
    return job.splits[split], fit.encoder.encode(job.splits[split], job.machine)


def _weigh(
    model: Model, manifest: Manifest, features: Tensor, logits: Callable[[], Iterable[Tensor]]
) -> Evidence:
    def outcomes(prior: str | None) -> Outcomes:
        shift = logit_shift(model, prior)
        return Outcomes.of((batch + shift for batch in logits()), manifest.labels)

    sample = slice(None, None, 1 + len(manifest) // _SAMPLES_TO_MEASURE_COLLAPSE)
    collapse = measure_collapse(
        model.classifier.embed(features[sample]),
        torch.from_numpy(manifest.labels[sample]),
        model.classifier.weights[-1],
    )
    if model.kept_prior is None:
        return Evidence(manifest, own := outcomes(None), own, outcomes("train"), collapse)
    return Evidence(manifest, own := outcomes(None), outcomes("uniform"), own, collapse)
