"""Progress and warnings. They go to standard error, which leaves standard output to results."""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from typing import TypeVar

from rich import progress
from rich.console import Console

Item = TypeVar("Item")

_SECONDS_BETWEEN_LOG_LINES = 30

# Markup is off because messages quote users' file and class names.
_console = Console(
    stderr=True,
    markup=False,
    highlight=False,
    emoji=False,
    soft_wrap=True,
    quiet=os.environ.get("RANK", "0") != "0",
)


_is_hushed = ContextVar("is_hushed", default=False)


def say(message: str) -> None:
    if not _is_hushed.get():
        _console.print(message)


def warn(message: str) -> None:
    if not _is_hushed.get():
        _console.print(f"Warning: {message}", style="yellow")


@contextmanager
def hushed() -> Iterator[None]:
    """Show only the progress of long work, where one of many runs would repeat what others said."""
    token = _is_hushed.set(True)
    try:
        yield
    finally:
        _is_hushed.reset(token)


def track(items: Iterable[Item], label: str, total: int, done: int = 0) -> Iterator[Item]:
    """Yield `items` behind a bar with the time remaining, or a line now and then in a log."""
    show = _track_with_bar if _console.is_terminal else _track_with_lines
    return show(items, label, total, done)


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
