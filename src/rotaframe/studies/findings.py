"""What a study returns: figures beside the published ones, and a verdict on each claim."""

import math
import tomllib
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field, replace
from importlib.resources import files
from itertools import product
from statistics import fmean, stdev
from typing import Any, Literal, Self

from matplotlib.figure import Figure
from scipy import stats

Place = tuple[str, str]
"""A cell's row and column."""
Verdict = Literal["held", "did not hold", "inconclusive", "not tested", "not tested at this scale"]

# A claim gets the verdict of the last of these that any of its comparisons came to.
_VERDICTS: dict[str, Verdict] = {
    "Ahead": "held",
    "Within noise": "inconclusive",
    "One seed, and so no margin": "inconclusive",
    "Diverged": "inconclusive",
    "Short of the published lead": "did not hold",
    "Behind": "did not hold",
}


@dataclass(frozen=True)
class Claim:
    statement: str
    verdict: Verdict
    evidence: str

    @classmethod
    def checked(cls, statement: str, holds: bool, evidence: str) -> "Claim":
        return cls(statement, "held" if holds else "did not hold", evidence)

    def untested(self, reason: str, verdict: Verdict = "not tested at this scale") -> "Claim":
        """The same figures without their verdict, for a run that could not have shown the claim."""
        if self.verdict == "not tested":
            return self
        return Claim(self.statement, verdict, f"{reason} {self.evidence}")


@dataclass
class Table:
    """Cells that hold a published figure, one value a seed (NaN if it diverged), or both."""

    title: str
    lower_is_better: bool = False
    style: str = ".1f"
    """The format of a value."""
    ours: dict[Place, list[float]] = field(default_factory=dict)
    published: dict[Place, float] = field(default_factory=dict)

    @classmethod
    def from_paper(cls, name: str, data: str = "") -> Self:
        """A table of published.toml. `data` such as "Omniglot, for CASIA" renames its columns."""
        entry = tomllib.loads((files(__package__) / "published.toml").read_text("utf-8"))[name]
        columns = [each.replace(data.split(", for ")[-1], data) for each in entry.pop("columns")]
        published = {
            (row, column): figure
            for row, figures in entry.pop("rows").items()
            for column, figure in zip(columns, figures, strict=True)
            if not math.isnan(figure)
        }
        return cls(**entry, published=published)

    def quoting_only(self, places: Container[Place]) -> Self:
        return replace(self, published={p: v for p, v in self.published.items() if p in places})

    @property
    def rows(self) -> list[str]:
        return list(dict.fromkeys(row for row, _ in [*self.published, *self.ours]))

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for _, column in [*self.published, *self.ours]))

    def mean(self, place: Place) -> float:
        return fmean(self.ours[place])

    def cell(self, row: str, column: str) -> dict[str, Any]:
        """A cell as the JSON file has it. A run that diverged has no value, and its row no mean."""
        values = [None if math.isnan(each) else each for each in self.ours.get((row, column), [])]
        whole = [] if None in values else self.ours.get((row, column), [])
        return {
            "table": self.title,
            "row": row,
            "column": column,
            "published": self.published.get((row, column)),
            "mean": fmean(whole) if whole else None,
            "deviation": stdev(whole) if len(whole) > 1 else None,
            "seeds": len(values),
            "values": values,
        }

    def beats(
        self,
        statement: str,
        winners: Iterable[str],
        losers: Sequence[str],
        columns: Iterable[str] | None = None,
        allowance: float = 0.0,
    ) -> Claim:
        """Whether each winner leads each loser, or trails by less than `allowance`, beyond noise.

        It does not hold if one is behind beyond noise or, where there is no allowance, is short of
        the published lead. Pairs that were not run, or that the published figures do not put in
        this order, are left out.
        """
        winners, run = list(winners), {column for _, column in self.ours}
        columns = [column for column in columns or self.columns if column in run]
        outcomes: dict[str, list[str]] = {outcome: [] for outcome in _VERDICTS}
        for column, winner, loser in product(columns, winners, losers):
            if found := self._compare((winner, column), (loser, column), allowance):
                varying = {winner: winners, f"against {loser}": losers, f"({column})": columns}
                names = [name for name, choices in varying.items() if len(choices) > 1]
                outcomes[found[0]].append(" ".join([*names, found[1]]))
        seen = [outcome for outcome in _VERDICTS if outcomes[outcome]]
        if not seen:
            return Claim(statement, "not tested", "Not run at this scale, or on this data.")
        evidence = " ".join(f"{outcome}: {'; '.join(outcomes[outcome])}." for outcome in seen)
        return Claim(statement, _VERDICTS[seen[-1]], evidence)

    def _compare(self, first: Place, second: Place, allowance: float) -> tuple[str, str] | None:
        sign, claimed = -1 if self.lower_is_better else 1, 0.0
        if first in self.published and second in self.published:
            claimed = sign * (self.published[first] - self.published[second])
        if first not in self.ours or second not in self.ours or claimed + allowance < 0:
            return None
        if failures := sum(map(math.isnan, self.ours[first] + self.ours[second])):
            return "Diverged", f"in {failures} runs"
        leads = [sign * (a - b) for a, b in zip(self.ours[first], self.ours[second], strict=True)]
        lead = fmean(leads)
        if len(leads) == 1:
            return "One seed, and so no margin", f"{lead:+{self.style}}"
        # Half the width of the 95% interval of a paired t-test.
        margin = stats.t.ppf(0.975, len(leads) - 1) * stats.sem(leads)
        if abs(lead + allowance) > margin:
            outcome = "Ahead" if lead + allowance > 0 else "Behind"
        elif not allowance and lead + margin < claimed:
            outcome = "Short of the published lead"
        else:
            outcome = "Within noise"
        return outcome, f"{lead:+{self.style}} ± {margin:{self.style}}"


@dataclass(frozen=True)
class Findings:
    setup: str
    """What was run, on what, and for how long."""
    tables: list[Table]
    claims: list[Claim]
    plots: dict[str, Figure] = field(default_factory=dict)
    """By some words for the file's name. Without any, the first table is plotted."""

    def claiming(self, *claims: Claim) -> Self:
        return replace(self, claims=list(claims))
