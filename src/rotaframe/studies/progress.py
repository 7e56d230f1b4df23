"""Which trial of how many a study is on, and about how long the rest will take."""

from dataclasses import dataclass, field
from statistics import fmean


@dataclass
class Progress:
    expected: int = 0
    seconds: list[float] = field(default_factory=list)
    """Of the trials that have finished, in this run or an earlier one."""

    def describe(self) -> str:
        """Of the trial that is about to start."""
        done = len(self.seconds)
        place = f"Trial {done + 1} of {max(self.expected, done + 1)}"
        if not 0 < done < self.expected:
            return place
        return f"{place}, about {_duration(fmean(self.seconds) * (self.expected - done))} left"


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 90 * 60 else f"{seconds / 3600:.1f} h"
