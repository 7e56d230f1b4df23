"""Which trial of how many a study is on, and about how long the rest will take."""

from dataclasses import dataclass, field


@dataclass
class Progress:
    """The time left is the pace of the finished trials times the length of those to come."""

    lengths: list[float] = field(default_factory=list)
    """Of every trial that is expected, in the order in which they run."""
    seconds: list[float] = field(default_factory=list)
    """Of those that have finished, in this run or an earlier one."""

    def expect(self, trials: int, length: float = 1.0) -> None:
        """Announce the next `trials`, each `length` times as long as an ordinary one."""
        self.lengths += [length] * trials

    def finish(self, seconds: float) -> None:
        self.seconds.append(seconds)

    def describe(self) -> str:
        """Of the trial that is about to start."""
        done = len(self.seconds)
        if done >= len(self.lengths):
            return f"Trial {done + 1}"
        place = f"Trial {done + 1} of {len(self.lengths)}"
        if not done:
            return place
        pace = sum(self.seconds) / sum(self.lengths[:done])
        return f"{place}, about {_duration(pace * sum(self.lengths[done:]))} left"


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 90 * 60 else f"{seconds / 3600:.1f} h"
