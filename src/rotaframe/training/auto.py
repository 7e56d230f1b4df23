"""`--tune auto`: the frozen head first, then tuning for as long as validation says that it pays."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rotaframe.compute.clock import Clock
from rotaframe.console import say, warn
from rotaframe.errors import Diverged, first_line
from rotaframe.evaluation.metrics import balanced_accuracy
from rotaframe.methods.selection import select_and_fit
from rotaframe.training.fit import Fit
from rotaframe.training.frozen import fit_frozen
from rotaframe.training.input_size import USUAL_EPOCHS, USUAL_SECONDS
from rotaframe.training.job import Job, in_mode
from rotaframe.training.tuned import TunedTraining

_SHARE_OF_TIME_FOR_FROZEN = 0.3
_LATEST_START_OF_TUNING = 0.6
_LATEST_STOP = 0.8
_MOST_EPOCHS = 6
# The most that tuning may add over a whole schedule. On plankton, two thirds of one added 0.097.
_HOPED_FOR_GAIN = 0.14


class _TooFarBehind(Exception):
    pass


class AutoTraining:
    """Building it checks the settings of both stages; `fit` does the work."""

    def __init__(self, job: Job) -> None:
        limit, epochs = Clock(job.settings.time_limit).limit, job.settings.epochs or _MOST_EPOCHS
        # Input size is what frozen features gain most from, so a short limit goes mostly to them.
        usual = min(USUAL_SECONDS, _LATEST_START_OF_TUNING * limit)
        self.frozen = in_mode(job, max(usual, _SHARE_OF_TIME_FOR_FROZEN * limit), tune="frozen")
        seconds_an_epoch = (1 - _SHARE_OF_TIME_FOR_FROZEN) * limit / epochs
        self.tuning = TunedTraining(
            in_mode(job, USUAL_EPOCHS * seconds_an_epoch, tune="rotate", epochs=epochs)
        )

    def fit(
        self, checkpoint: Path, clock: Clock, on_epoch: Callable[[list[Any]], None]
    ) -> tuple[Job, Fit]:
        """The better of the two models, with the job that made it."""
        job, fit = self.frozen, fit_frozen(self.frozen, clock)
        scores: dict[str, float] = {}
        if self.tuning.val is None or job.machine.agree(clock.is_past(_LATEST_START_OF_TUNING)):
            say("Too little time or data is left to try tuning")
        else:
            to_beat = scores["frozen_validation"] = self._score_frozen(clock)
            say(f"Frozen features score {to_beat:.1%} on the validation images. Trying to tune.")
            tuned = self._tune(to_beat, checkpoint, clock, on_epoch)
            if tuned is not None and (held_out := tuned.held_out) is not None:
                score = balanced_accuracy(held_out.logits, held_out.manifest.labels)
                scores["tuned_validation"] = score
                if job.machine.agree(score > to_beat):
                    job, fit = self.tuning.job, tuned
        say(f"Keeping the {'frozen' if job.is_frozen else 'tuned'} model")
        rounded = {name: round(score, 4) for name, score in scores.items()}
        return job, replace(fit, chosen=fit.chosen | {"tune": job.settings.tune} | rounded)

    def _score_frozen(self, clock: Clock) -> float:
        """On tuning's validation images, by a head that trained on tuning's training images."""
        job, val = self.frozen, self.tuning.val
        assert val is not None
        train, features = job.frozen_features("train")
        # By content, because the time limit may have left some images without features.
        rows = np.flatnonzero(~np.isin(np.asarray(train.digests), np.asarray(val.digests)))
        folds = job.folds(train.take(rows), features[rows])
        classifier = select_and_fit(job.method, folds, job.settings.seed, clock).classifier
        return balanced_accuracy(classifier(job.features_of(val)), val.labels)

    def _tune(
        self, to_beat: float, checkpoint: Path, clock: Clock, on_epoch: Callable[[list[Any]], None]
    ) -> Fit | None:
        def watch(history: list[Any]) -> None:
            on_epoch(history)
            remaining = 1 - len(history) / self.tuning.recipe.epochs
            score = history[-1]["val_balanced_accuracy"]
            is_hopeless = remaining > 0 and score + _HOPED_FOR_GAIN * remaining < to_beat
            # Late in the limit the schedule is nearly over, however few epochs it has had.
            if self.frozen.machine.agree(is_hopeless and not clock.is_past(_LATEST_STOP)):
                raise _TooFarBehind(f"Tuning is at {score:.1%}, too far behind to catch up")

        try:
            return self.tuning.fit(checkpoint, clock, watch)
        except _TooFarBehind as reason:
            say(str(reason))
        except (Diverged, torch.OutOfMemoryError) as error:
            warn(f"Tuning failed. {first_line(error)}")
        return None
