"""Carrying out a plan. With two stages, tuning goes on for as long as validation says it pays."""

from dataclasses import replace
from pathlib import Path

from rotaframe.compute.clock import Clock
from rotaframe.console import say, warn
from rotaframe.errors import Diverged, first_line, is_out_of_memory
from rotaframe.evaluation.metrics import balanced_accuracy
from rotaframe.methods.fit import Fit
from rotaframe.runs.fitting.stages import frozen_training, tuner
from rotaframe.runs.planning.plan import Stage
from rotaframe.runs.planning.preparation import Prepared
from rotaframe.tuning.checkpoint import History
from rotaframe.tuning.loop import OnEpoch
from rotaframe.tuning.tuner import Tuner


class Training:
    """Building it checks the settings of every stage; `fit` does the work."""

    def __init__(self, prepared: Prepared) -> None:
        first, last = prepared.plan[0], prepared.plan[-1]
        self.plan, self.method, self.seed = prepared.plan, prepared.method, prepared.settings.seed
        self.frozen = frozen_training(prepared, first) if first.tune == "frozen" else None
        self.tuner = tuner(prepared, last) if last.tune != "frozen" else None

    def fit(self, checkpoint: Path, clock: Clock, on_epoch: OnEpoch) -> tuple[Stage, Fit]:
        """The best model, with the stage that made it."""
        if self.frozen is None:
            assert self.tuner is not None
            return self.plan[0], self.tuner.fit(checkpoint, clock, on_epoch)
        stage, fit = self.plan[0], self.frozen.fit(self.method, self.seed, clock)
        if (tuner := self.tuner) is None:
            return stage, fit
        scores: dict[str, float] = {}
        if tuner.val is None or tuner.machine.agree(clock.is_past(tuner.deadlines.start)):
            say("Too little time or data is left to try tuning")
        else:
            to_beat = self.frozen.accuracy_on(tuner.val, fit, self.method, self.seed)
            scores["frozen_validation"] = to_beat
            say(f"Frozen features score {to_beat:.1%} on the validation samples. Trying to tune.")
            tuned = _try_to_tune(tuner, to_beat, checkpoint, clock, on_epoch)
            if tuned is not None and tuned.held_out is not None:
                score = balanced_accuracy(tuned.held_out.logits, tuner.val.labels)
                scores["tuned_validation"] = score
                if tuner.machine.agree(score > to_beat):
                    stage, fit = self.plan[1], tuned
        say(f"Keeping the {'frozen' if stage.tune == 'frozen' else 'tuned'} model")
        rounded = {name: round(score, 4) for name, score in scores.items()}
        return stage, replace(fit, chosen=fit.chosen | {"tune": stage.tune} | rounded)


def is_too_far_behind(history: History, epochs: int, to_beat: float) -> bool:
    """Even if the rest of the schedule removed errors at the rate of half over a whole one."""
    if not history:
        return False
    error = 1 - history[-1]["val_balanced_accuracy"]
    return error * (1 + len(history) / epochs) / 2 > 1 - to_beat


def _try_to_tune(
    tuner: Tuner, to_beat: float, checkpoint: Path, clock: Clock, on_epoch: OnEpoch
) -> Fit | None:
    def is_hopeless(history: History) -> bool:
        is_late = clock.is_past(tuner.deadlines.give_up)
        return not is_late and is_too_far_behind(history, tuner.options.recipe.epochs, to_beat)

    try:
        position = tuner.run(checkpoint, clock, on_epoch, is_hopeless)
        if position.finished:
            return tuner.finish(position, clock)
        score = position.history[-1]["val_balanced_accuracy"]
        say(f"Tuning is at {score:.1%}, too far behind to catch up")
    except (Diverged, MemoryError, RuntimeError) as error:
        if not (isinstance(error, Diverged) or is_out_of_memory(error)):
            raise
        warn(f"Tuning failed. {first_line(error)}")
    return None
