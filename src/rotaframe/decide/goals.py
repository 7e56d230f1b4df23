"""`--goal` and `--costs`: which answer to give. Neither changes a probability."""

import re
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from rotaframe.console import warn
from rotaframe.data.spelling import composed, respelt
from rotaframe.decide.logits import NEVER, softmax
from rotaframe.decide.priors import Classes
from rotaframe.decide.trust import Trust
from rotaframe.errors import InputError, look_up

_GOAL = re.compile(r"(balanced|accuracy)|(f1)(?::(.+))?|(recall|precision)(?::(.+))?=(0?\.\d+)")
_POWERS_OF_THE_PRIOR = np.linspace(0, 1.2, 13)
_WIDEST_MARGIN = 100
_MOST_FALSE_ALARMS = 0.5


class Decision(NamedTuple):
    shift: np.ndarray
    """(C,) to add to logits that are free of any prior."""
    costs: np.ndarray | None = None
    """(C, C) of each answer (a column) for each true class (a row)."""
    target: int | None = None
    """The class that the goal is about."""

    def scores(self, logits: np.ndarray) -> np.ndarray:
        """(B, C) whose largest is the answer: shifted logits, or −log of the expected regret."""
        if self.costs is None:
            return logits + self.shift
        regrets = softmax(logits + self.shift) @ (self.costs - self.costs.min(1, keepdims=True))
        scores = -np.log(regrets.clip(min=np.finfo(np.float32).tiny))
        return np.where(logits + self.shift > NEVER / 2, scores, NEVER)

    def results(self, labels: np.ndarray, answers: np.ndarray, names: Sequence[str]) -> dict:
        """What it achieved on labelled samples. What would be 0 / 0 is None."""
        if self.costs is not None:
            return {"cost": float(self.costs[labels, answers].mean())}
        if self.target is None:
            return {}
        is_own, is_called = labels == self.target, answers == self.target
        rates = {"precision": is_own[is_called], "recall": is_called[is_own]}
        found = {name: float(hits.mean()) if len(hits) else None for name, hits in rates.items()}
        return {"goal": {"class": names[self.target], **found}}


class Goal(NamedTuple):
    measure: str
    target: int | None = None
    level: float = 0

    @classmethod
    def parse(cls, text: str, classes: Classes) -> Self:
        if not (found := _GOAL.fullmatch(text.strip())):
            raise InputError(
                f"--goal {text}: expected balanced, accuracy, f1, recall=0.9 or precision=0.8. "
                "A level lies between 0 and 1. The last three can name a class: recall:NAME=0.9."
            )
        measure, name, target = found[1] or found[2] or found[4], found[3] or found[5], None
        if name:
            (name,) = respelt([composed(name)], classes.names)
            target = look_up("class", name, {each: n for n, each in enumerate(classes.names)})
        elif len(classes.names) == 2:
            target = None if found[1] else int(classes.counts[1] <= classes.counts[0])
        elif found[4]:
            raise InputError(f"--goal {text} needs a class: {measure}:NAME={found[6]}")
        return cls(measure, target, float(found[6] or 0))

    def decision(self, trust: Trust | None, log_prior: np.ndarray, base: np.ndarray) -> Decision:
        """For data that follows `log_prior`. The shift `base` decides among the other classes."""
        barred = NEVER * (log_prior < NEVER / 2)
        if self.measure == "balanced":
            return Decision(barred.astype(np.float32))
        if self.measure == "accuracy":
            return Decision(trust.shift_for(log_prior) if trust else log_prior)
        if trust is None or not trust.has_all_scores:
            raise InputError(
                f"--goal {self.measure} needs held-out scores that this model was saved without. "
                "Train it again to get them."
            )
        if self.target is None:
            shifts = [power * log_prior + barred for power in _POWERS_OF_THE_PRIOR]
            return Decision(max(shifts, key=lambda shift: _macro_f1(trust, log_prior, shift)))
        curve = _Curve.of(trust, log_prior, base, self.target)
        if not curve.hits.any():
            raise InputError(f"--goal {self.measure} is about a class with no held-out sample.")
        shift = base - self._threshold(curve, trust) * (np.arange(len(base)) == self.target)
        return Decision(shift, target=self.target)

    def _threshold(self, curve: "_Curve", trust: Trust) -> float:
        """One more miss or false alarm is allowed for, so that a lucky few cannot meet a goal."""
        if self.measure == "f1":
            return curve.thresholds[np.argmax(curve.hits / (curve.calls + curve.hits[-1]))]
        count = np.count_nonzero(trust.labels == self.target)
        if self.measure == "recall":
            reached = curve.hits / curve.hits[-1] * count / (count + 1)
        else:
            one = (curve.calls[-1] - curve.hits[-1]) / max(1, len(trust.labels) - count)
            reached = curve.hits / (curve.calls + one)
        if reached.max() < self.level - 1e-9:
            warn(
                f"A {self.measure} of {self.level:g} cannot be promised. The {count:,} held-out "
                f"samples of that class support {reached.max():.2f}, which is aimed for instead."
            )
        enough = np.flatnonzero(reached >= min(self.level, reached.max()) - 1e-9)
        chosen = enough[0 if self.measure == "recall" else -1]
        called, own = curve.calls[chosen] / curve.calls[-1], curve.hits[-1] / curve.calls[-1]
        if called - own > _MOST_FALSE_ALARMS:
            warn(
                f"To meet that {self.measure}, {called:.0%} of all samples must be given that "
                f"class, though only {own:.1%} belong to it. A lower goal would flag far fewer."
            )
        return curve.thresholds[chosen]


def cheapest(costs: np.ndarray, trust: Trust | None, log_prior: np.ndarray) -> Decision:
    """The answer with the least expected cost.

    With two classes that is a threshold. It is moved as far as the held-out samples demand: to the
    nearest one whose cost on them is within a standard error of the least.
    """
    shift = trust.shift_for(log_prior) if trust else log_prior
    false_alarm, miss = costs[0, 1] - costs[0, 0], costs[1, 0] - costs[1, 1]
    has_threshold = len(costs) == 2 and min(false_alarm, miss) > 0 and shift.min() > NEVER / 2
    if not (has_threshold and trust and trust.is_measured.all()):
        return Decision(shift, costs)
    curve, bayes = _Curve.of(trust, log_prior, shift, 1), np.log(false_alarm / miss)
    alarms = curve.calls - curve.hits
    total, sizes = false_alarm * alarms - miss * curve.hits, np.bincount(trust.labels)
    variance = false_alarm**2 * alarms * alarms[-1] / sizes[0]
    variance += miss**2 * curve.hits * curve.hits[-1] / sizes[1]
    best = total.argmin()
    near = curve.thresholds[total - total[best] <= np.sqrt(np.abs(variance - variance[best]))]
    return Decision(shift + np.array([0, bayes - bayes.clip(near.min(), near.max())]), costs)


class _Curve(NamedTuple):
    """The held-out samples that one class takes, as the threshold on its lead is lowered."""

    thresholds: np.ndarray
    hits: np.ndarray
    """The weight of those that belong to it."""
    calls: np.ndarray
    """The weight of them all."""

    @classmethod
    def of(cls, trust: Trust, log_prior: np.ndarray, base: np.ndarray, target: int) -> Self:
        logits, is_own = trust.scores.logits(base), trust.scores.classes == target
        own, rival = (logits.max(1, where=each, initial=NEVER) for each in (is_own, ~is_own))
        leads, places = np.unique((rival - own).clip(max=_WIDEST_MARGIN), return_inverse=True)
        weights = trust.weights(log_prior)
        hits, calls = (
            np.bincount(places, each).cumsum()
            for each in (weights * (trust.labels == target), weights)
        )
        return cls(-leads - np.diff(leads, append=leads[-1:] + 1) / 2, hits, calls)


def _macro_f1(trust: Trust, log_prior: np.ndarray, shift: np.ndarray) -> float:
    answers, weights = trust.scores.answers(shift), trust.weights(log_prior)
    hits, calls, present = (
        np.bincount(classes, each, len(shift))
        for classes, each in (
            (answers, weights * (answers == trust.labels)),
            (answers, weights),
            (trust.labels, weights),
        )
    )
    return float(np.sum(hits[present > 0] / (calls + present)[present > 0]))
