"""Choosing among settings with few trials."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

Result = TypeVar("Result")
Space = Mapping[str, Sequence[Any]]
"""Each setting's values, its default first, in the order in which to try the settings."""


def defaults(space: Space) -> dict[str, Any]:
    return {name: values[0] for name, values in space.items()}


def one_at_a_time(
    space: Space,
    attempt: Callable[[dict[str, Any]], Result],
    merit: Callable[[Result], float],
    out_of_time: Callable[[], bool] = lambda: False,
) -> tuple[dict[str, Any], Result]:
    """From the defaults, vary one setting after another. Returns the best, with its result."""
    best = defaults(space)
    kept = attempt(best)
    for name, values in space.items():
        for value in values[1:]:
            if out_of_time():
                return best, kept
            candidate = best | {name: value}
            if merit(result := attempt(candidate)) > merit(kept):
                best, kept = candidate, result
    return best, kept
