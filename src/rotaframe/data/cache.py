"""Results kept on disk under the hash of the image that they came from."""

import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rotaframe.console import warn

_SECONDS_TO_WAIT_FOR_OTHER_RUNS = 60


def default_cache_folder() -> Path:
    if chosen := os.environ.get("ROTAFRAME_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rotaframe"


class Cache:
    """One SQLite file: writes are atomic, and several runs may use it at once.

    A cache only saves time, so when it fails it warns once and behaves as if empty from then on.
    """

    def __init__(self, folder: Path | None, name: str) -> None:
        self._path = Path(folder or default_cache_folder()).expanduser() / f"{name}.sqlite"
        self._database: sqlite3.Connection | None = None
        self._damaged = 0
        with self._giving_up_on_failure():
            self._path.parent.mkdir(parents=True, exist_ok=True)
            # A server may take each step of a stream of predictions in another thread.
            self._database = sqlite3.connect(
                self._path, timeout=_SECONDS_TO_WAIT_FOR_OTHER_RUNS, check_same_thread=False
            )
            self._database.execute("CREATE TABLE IF NOT EXISTS kept (key BLOB PRIMARY KEY, value)")

    def get(self, key: bytes, is_sound: Callable[[bytes], bool]) -> bytes | None:
        """The value, unless there is none or it is damaged."""
        with self._giving_up_on_failure():
            if self._database is not None:
                rows = self._database.execute("SELECT value FROM kept WHERE key = ?", (key,))
                for (value,) in rows.fetchall():
                    if isinstance(value, bytes) and is_sound(value):
                        return value
                    self._damaged += 1
        return None

    def put(self, entries: Iterable[tuple[bytes, bytes]]) -> None:
        with self._giving_up_on_failure():
            if self._database is not None:
                with self._database:
                    self._database.executemany("INSERT OR REPLACE INTO kept VALUES (?, ?)", entries)

    def close(self) -> None:
        if damaged := self._damaged:
            self._damaged = 0
            warn(f"{damaged:,} damaged entries of the cache {self._path} were worked out again.")
        if self._database is not None:
            self._database.close()
            self._database = None

    @contextmanager
    def _giving_up_on_failure(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            warn(f"Going on without the cache {self._path} ({error}). It is safe to delete.")
            self.close()
