"""Choosing a method's settings on validation data, from changes that may set several at once."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rotaframe.studies.lab import Lab
from rotaframe.studies.opt.trials import FIRST_SEARCH_SEED, Flags, Problem, errors


@dataclass(frozen=True)
class Outcome:
    best: Flags
    tried: list[tuple[float, Flags]]
    """Each setting after its validation error, which is infinite if the run diverged."""


@dataclass(frozen=True)
class Contest:
    """In each round, every change is made to the best settings of the rounds before it."""

    start: Flags
    rounds: Sequence[Sequence[Flags]]

    @property
    def trials(self) -> int:
        return 1 + sum(map(len, self.rounds))

    def run(self, lab: Lab, validation: Problem) -> Outcome:
        tried: list[tuple[float, Flags]] = []
        best = self.start
        for changes in ([{}], *self.rounds):
            for change in changes:
                (error,) = errors(lab, validation, best | change, [FIRST_SEARCH_SEED])
                tried.append((math.inf if math.isnan(error) else error, best | change))
            _, best = min(tried, key=lambda trial: trial[0])
        return Outcome(best, tried)


def details_of(outcomes: dict[str, Outcome]) -> dict[str, Any]:
    """What each row chose and tried, for a study's JSON. A run that diverged has no error."""
    return {
        "chosen": {row: outcome.best for row, outcome in outcomes.items()},
        "tried": {
            row: [
                {"flags": flags, "validation_error": error if math.isfinite(error) else None}
                for error, flags in outcome.tried
            ]
            for row, outcome in outcomes.items()
        },
    }
