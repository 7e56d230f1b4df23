"""The time that a run has used, and how much of its limit is left."""

import math
import re
import time

_SECONDS_IN = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600}


def seconds_in(duration: str) -> float:
    parts = re.fullmatch(r"(\d+\.?\d*) ?(s|m|min|h|)", duration)
    if parts is None or float(parts[1]) == 0:
        raise ValueError("expected a time such as 90s, 30m or 2h")
    return float(parts[1]) * _SECONDS_IN[parts[2]]


class Clock:
    def __init__(self, limit: str | None = None) -> None:
        self.set_limit(limit)
        self._started = time.monotonic()

    def set_limit(self, limit: str | None) -> None:
        self.limit = math.inf if limit is None else seconds_in(limit)

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    def add(self, seconds: float) -> None:
        """Count work that was done earlier: before an interruption, or for another method."""
        self._started -= seconds

    def is_past(self, share_of_limit: float) -> bool:
        return self.elapsed > share_of_limit * self.limit
