"""The time that a run has used."""

import re
import time
from dataclasses import dataclass

_SECONDS_IN = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600}


def seconds_in(duration: str) -> float:
    parts = re.fullmatch(r"(\d+\.?\d*) ?(s|m|min|h|)", duration)
    if parts is None or float(parts[1]) == 0:
        raise ValueError("expected a time such as 90s, 30m or 2h")
    return float(parts[1]) * _SECONDS_IN[parts[2]]


@dataclass(frozen=True)
class Deadlines:
    """When each part of a stage's work is cut short, in seconds from the start of the run."""

    start: float | None = None
    """A stage that has not begun is skipped."""
    features: float | None = None
    """Extraction stops, at the cost of the largest classes."""
    search: float | None = None
    """No further setting is tried."""
    give_up: float | None = None
    """Tuning is no longer given up, however far behind: its schedule is nearly over."""
    schedule: float | None = None
    """Tuning hurries, so as to end by then."""
    refit: float | None = None
    """A tuned head is no longer refitted."""


class Clock:
    def __init__(self) -> None:
        self._started = time.monotonic()

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    def add(self, seconds: float) -> None:
        """Count work that was done earlier: before an interruption, or for another method."""
        self._started -= seconds

    def share_until(self, deadline: float | None, share: float) -> float | None:
        """When this share of the time that is left until `deadline` will have gone."""
        if deadline is None:
            return None
        return deadline - (1 - share) * max(0.0, deadline - self.elapsed)

    def is_past(self, deadline: float | None) -> bool:
        """A deadline is in seconds from the start of the run. None never passes."""
        return deadline is not None and self.elapsed > deadline
