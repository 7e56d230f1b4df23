"""What a study returns: figures beside the published ones, and a verdict on each claim."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean, stdev
from typing import Any, Literal

from matplotlib.figure import Figure
from scipy import stats

Place = tuple[str, str]
"""A cell's row and column."""
Verdict = Literal["held", "did not hold", "not tested"]


@dataclass(frozen=True)
class Claim:
    statement: str
    verdict: Verdict
    evidence: str

    @classmethod
    def checked(cls, statement: str, holds: bool, evidence: str) -> "Claim":
        return cls(statement, "held" if holds else "did not hold", evidence)


@dataclass
class Table:
    """Cells that each hold one value a seed, a published figure, or both."""

    title: str
    lower_is_better: bool = False
    style: str = ".1f"
    """The format of a value."""
    ours: dict[Place, list[float]] = field(default_factory=dict)
    published: dict[Place, float] = field(default_factory=dict)

    def quote(self, column: str, figures: Mapping[str, float | None]) -> None:
        """Enter a published column, by row."""
        known = {row: figure for row, figure in figures.items() if figure is not None}
        self.published |= {(row, column): figure for row, figure in known.items()}

    @property
    def rows(self) -> list[str]:
        return list(dict.fromkeys(row for row, _ in [*self.published, *self.ours]))

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for _, column in [*self.published, *self.ours]))

    def mean(self, place: Place) -> float:
        return fmean(self.ours[place])

    def deviation(self, place: Place) -> float | None:
        return stdev(self.ours[place]) if len(self.ours[place]) > 1 else None

    def lead(self, first: Place, second: Place) -> tuple[float, float]:
        """How much better `first` is, seed by seed, and half the width of its 95% interval."""
        sign = -1 if self.lower_is_better else 1
        leads = [sign * (a - b) for a, b in zip(self.ours[first], self.ours[second], strict=True)]
        if len(leads) == 1:
            return leads[0], math.inf
        return fmean(leads), float(stats.t.ppf(0.975, len(leads) - 1) * stats.sem(leads))

    def beats(
        self,
        statement: str,
        winners: Iterable[str],
        losers: Sequence[str],
        columns: Iterable[str] | None = None,
        allowance: float = 0.0,
    ) -> Claim:
        """Holds if every winner leads every loser by more than noise, or trails by `allowance`.

        Cells that were not run are left out.
        """
        columns = list(columns or self.columns)
        outcomes: dict[str, list[str]] = {"ahead": [], "within noise": [], "behind": []}
        pairs = [(winner, loser) for winner in winners for loser in losers]
        for column in columns:
            for winner, loser in pairs:
                if (winner, column) in self.ours and (loser, column) in self.ours:
                    lead, margin = self.lead((winner, column), (loser, column))
                    clear = "ahead" if lead + allowance > 0 else "behind"
                    outcome = clear if abs(lead + allowance) > margin else "within noise"
                    names = [winner] * (len(pairs) > len(losers)) + [column] * (len(columns) > 1)
                    names += [f"against {loser}"] * (len(losers) > 1)
                    figure = f"{lead:+{self.style}} ± {margin:{self.style}}"
                    outcomes[outcome].append(" ".join([*names, figure]))
        if not any(outcomes.values()):
            return Claim(statement, "not tested", "Not run at this scale, or on this data.")
        evidence = " ".join(
            f"{outcome.capitalize()}: {'; '.join(found)}."
            for outcome, found in outcomes.items()
            if found
        )
        holds = not outcomes["within noise"] and not outcomes["behind"]
        return Claim.checked(statement, holds, evidence)


@dataclass(frozen=True)
class Findings:
    setup: str
    """What was run, on what, and for how long."""
    tables: list[Table]
    claims: list[Claim]
    plots: dict[str, Figure] = field(default_factory=dict)
    """By a word for the file's name. Without any, the first table is plotted."""
    details: dict[str, Any] = field(default_factory=dict)
    """Settings chosen, curves and the like, for the JSON file."""
