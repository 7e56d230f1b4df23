"""Training with the backbone frozen: features once, then a head chosen by cross-validation."""

from rotaframe.compute.clock import Clock
from rotaframe.console import say, warn
from rotaframe.methods.folds import FOLDS, Folds
from rotaframe.methods.selection import select_and_fit
from rotaframe.training.fit import Fit, HeldOut
from rotaframe.training.job import Job


def make_folds(job: Job, clock: Clock) -> Folds:
    return job.folds(*job.frozen_features("train", clock))


def fit_frozen(job: Job, clock: Clock, folds: Folds | None = None) -> Fit:
    folds = folds or make_folds(job, clock)
    train, features = job.frozen_features("train")
    say(f"Choosing the settings of {job.settings.method} by {FOLDS}-fold cross-validation")
    selected = select_and_fit(job.method, folds, job.settings.seed, clock)
    held_out = None
    if len(rows := folds.held_out):
        held_out = HeldOut("cross_validation", train.take(rows), selected.logits, features[rows])
    else:
        warn("Nothing can be held out, so settings are defaults and probabilities uncalibrated.")
    return Fit(
        job.encoder(), selected.classifier, train.counts, held_out, selected.tried, selected.chosen
    )
