"""The error that users can act on, and the helpers that word it."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import SupportsInt, TypeVar

Value = TypeVar("Value")


class InputError(ValueError):
    """Something given to rotaframe cannot be used. The message names it and the cause."""


class Diverged(InputError):
    """The loss, the weights or the features stopped being finite."""


class RotaframeWarning(UserWarning):
    """The work was done, but its result should not be trusted without a look."""


def look_up(kind: str, name: str, registry: Mapping[str, Value]) -> Value:
    """Return `registry[name]`, or raise an error that lists the choices."""
    if name in registry:
        return registry[name]
    near = get_close_matches(name, list(registry), n=1)
    hint = f" Did you mean {near[0]!r}?" if near else ""
    raise InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(registry)}.")


def some(names: Iterable[object], most: int = 5) -> str:
    """List the first few names, and say how many more there are."""
    listed = [str(name) for name in names]
    rest = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + rest


def counted(number: SupportsInt, noun: str) -> str:
    """Such as "1 image" or "1,200 classes"."""
    plural = "es" if noun.endswith("s") else "s"
    return f"{int(number):,} {noun}{plural if number != 1 else ''}"


def first_line(error: BaseException) -> str:
    """The part of another library's error that fits in one of ours."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0]


def is_out_of_memory(error: BaseException) -> bool:
    # MPS and the CPU raise a plain RuntimeError.
    phrases = ("out of memory", "can't allocate memory")
    return isinstance(error, MemoryError) or any(phrase in str(error) for phrase in phrases)
