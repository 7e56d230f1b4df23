"""Filling a table: each cell may choose its settings on validation data, and is then scored."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from statistics import fmean
from typing import Any, Self

from rotaframe.studies.findings import Place, Table
from rotaframe.studies.lab import Flags, Job, Lab
from rotaframe.studies.opt.trials import Problem

# Apart from the seeds that are reported, so that no lucky start is both chosen and shown.
_FIRST_SEED = 1000


@dataclass(frozen=True)
class Search:
    """A greedy search. In each round, every change is made to the best settings so far."""

    start: Flags
    rounds: Sequence[Sequence[Flags]]

    @classmethod
    def one_at_a_time(cls, fixed: Flags, space: dict[str, Sequence[Any]]) -> Self:
        """Start from each flag's first value, and give each flag a round for its others."""
        start = fixed | {flag: values[0] for flag, values in space.items()}
        return cls(start, [[{flag: value} for value in space[flag][1:]] for flag in space])

    def __len__(self) -> int:
        return 1 + sum(map(len, self.rounds))


@dataclass(frozen=True)
class Cell:
    problem: Problem
    flags: Flags = field(default_factory=dict)
    """They override what the searches chose."""
    searches: Sequence[Search] = ()
    """Each starts from the choice of the one before, and is scored on `validation`."""
    validation: Problem | None = None
    search_seeds: int = 1
    adapt: Callable[[Flags], Flags] = dict
    """A last change to the chosen settings."""


def fill(lab: Lab, table: Table, cells: Mapping[Place, Cell], seeds: range) -> None:
    """Enter each cell's accuracies, or its errors if lower is better.

    Searches and learning curves go to `lab.details`.
    """
    jobs = {
        place: Job(
            partial(_run, lab, cell, seeds),
            len(seeds) + cell.search_seeds * sum(map(len, cell.searches)),
        )
        for place, cell in cells.items()
    }
    for (row, column), (chosen, tried, results) in lab.run_cells(jobs).items():
        if tried:
            name = f"{column}, {row}" if len(table.columns) > 1 else row
            lab.details.setdefault("chosen", {})[name] = chosen
            lab.details.setdefault("tried", {})[name] = tried
        if histories := [each for each in results if isinstance(each, list)]:
            lab.details.setdefault("curves", {}).setdefault(column, {})[row] = histories
        elif table.lower_is_better:
            results = [100 - accuracy for accuracy in results]
        table.ours[row, column] = [r[-1]["error"] if isinstance(r, list) else r for r in results]


def _run(lab: Lab, cell: Cell, seeds: range) -> tuple[Flags, list[dict[str, Any]], list[Any]]:
    """The chosen settings, those that the last search tried, and each seed's result."""
    best: Flags = {}
    tried: list[tuple[float, Flags]] = []
    search_seeds = range(_FIRST_SEED, _FIRST_SEED + cell.search_seeds)
    for search in cell.searches:
        assert cell.validation is not None
        tried = []
        for changes in ([search.start], *search.rounds):
            for flags in (best | change for change in changes):
                error = fmean(
                    100 - each for each in cell.validation.trials(lab, flags, search_seeds)
                )
                tried.append((math.inf if math.isnan(error) else error, flags))
            _, best = min(tried, key=lambda trial: trial[0])
    best = cell.adapt(best | cell.flags)
    listed = [{"flags": f, "validation_error": e if math.isfinite(e) else None} for e, f in tried]
    return best, listed, cell.problem.trials(lab, best, seeds)
