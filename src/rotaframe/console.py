"""Progress and warnings. They go to standard error, which leaves standard output to results."""

import os
import re
import time
import warnings
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from datetime import timedelta
from typing import Literal, TypeVar

from rich import progress
from rich.console import Console

from rotaframe.errors import RotaframeWarning

Item = TypeVar("Item")
_Output = Literal["messages", "progress", "warnings"]

_SECONDS_BETWEEN_LOG_LINES = 30
# Control characters, line separators, and the marks that reverse the direction of text.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")

# Markup is off because messages quote users' file and class names.
_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
_hidden: ContextVar[frozenset[_Output]] = ContextVar("hidden", default=frozenset())

# A second run that fails as the first did must say so too. The user's own filters come first.
warnings.simplefilter("always", RotaframeWarning, append=True)


def is_main_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


def printable(text: object) -> str:
    """`text` with whatever a terminal would act on shown as an escape."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], str(text))


def say(message: str) -> None:
    if _is_shown("messages"):
        _console.print(printable(message))


def warn(message: str) -> None:
    if _is_shown("warnings"):
        warnings.warn(printable(message), RotaframeWarning, stacklevel=2)


def show_warning(message: Warning | str, *_: object, **__: object) -> None:
    """A `warnings.showwarning` for the command line, where the place in the code is no help."""
    _console.print(f"Warning: {message}", style="yellow")


def quietly(quiet: bool = True) -> AbstractContextManager[None]:
    """Show nothing but warnings, if `quiet`."""
    return _hiding("messages", "progress") if quiet else nullcontext()


def hushed() -> AbstractContextManager[None]:
    """Show only the progress of long work, where one of many runs would repeat what others said."""
    return _hiding("messages", "warnings")


@contextmanager
def _hiding(*outputs: _Output) -> Iterator[None]:
    token = _hidden.set(_hidden.get().union(outputs))
    try:
        yield
    finally:
        _hidden.reset(token)


def _is_shown(output: _Output) -> bool:
    return output not in _hidden.get() and is_main_process()


def track(items: Iterable[Item], label: str, total: int, done: int = 0) -> Iterator[Item]:
    """Yield `items` behind a bar with the time remaining, or a line now and then in a log."""
    show = _track_with_bar if _console.is_terminal else _track_with_lines
    return show(items, label, total, done) if _is_shown("progress") else iter(items)


def tally(items: Iterable[Item], label: str) -> Iterator[Item]:
    """Yield `items`, whose number is not known, saying now and then how many there have been."""
    last_line, count = time.monotonic(), 0
    for count, item in enumerate(items, start=1):
        yield item
        if time.monotonic() - last_line >= _SECONDS_BETWEEN_LOG_LINES:
            say(f"{label}: {count:,} so far")
            last_line = time.monotonic()
    say(f"{label}: {count:,}")


def _track_with_bar(items: Iterable[Item], label: str, total: int, done: int) -> Iterator[Item]:
    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("left"),
        console=_console,
        transient=True,
        redirect_stdout=False,
        refresh_per_second=2,
        speed_estimate_period=120,
    ) as bar:
        task = bar.add_task(label, total=total, completed=done)
        for item in items:
            yield item
            bar.advance(task)


def _track_with_lines(items: Iterable[Item], label: str, total: int, done: int) -> Iterator[Item]:
    started = last_line = time.monotonic()
    for count, item in enumerate(items, start=1):
        yield item
        now = time.monotonic()
        if now - last_line >= _SECONDS_BETWEEN_LOG_LINES:
            left = timedelta(seconds=round((now - started) / count * (total - done - count)))
            _console.print(f"{label}: {(done + count) / total:.0%}, {left} left")
            last_line = now
