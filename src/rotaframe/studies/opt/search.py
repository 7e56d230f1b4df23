"""Choosing a method's settings on validation data, by a greedy search."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Self

from rotaframe.studies.lab import Lab
from rotaframe.studies.opt.trials import Problem, errors
from rotaframe.studies.opt.variants import Flags

# Apart from the seeds that are reported, so that no lucky start is both chosen and shown.
_FIRST_SEED = 1000


@dataclass(frozen=True)
class Outcome:
    best: Flags
    tried: list[tuple[float, Flags]]
    """Each setting after its mean validation error, which is infinite if a run diverged."""


@dataclass(frozen=True)
class Search:
    """In each round, every change is made to the best settings of the rounds before it."""

    start: Flags
    rounds: Sequence[Sequence[Flags]]

    @classmethod
    def one_at_a_time(cls, space: dict[str, Sequence[Any]]) -> Self:
        """Start from each flag's first value, and give each flag a round for its others."""
        start = {flag: values[0] for flag, values in space.items()}
        return cls(start, [[{flag: value} for value in space[flag][1:]] for flag in space])

    def __len__(self) -> int:
        return 1 + sum(map(len, self.rounds))

    def run(self, lab: Lab, validation: Problem, fixed: Flags, repeats: int = 1) -> Outcome:
        """Try each setting on `repeats` seeds, on top of the `fixed` flags."""
        tried: list[tuple[float, Flags]] = []
        best, seeds = fixed | self.start, range(_FIRST_SEED, _FIRST_SEED + repeats)
        for changes in ([{}], *self.rounds):
            for change in changes:
                error = fmean(errors(lab, validation, best | change, seeds))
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
