"""The labels of a review: an SQLite file of events, to which nothing happens but appending.

SQLite makes each action whole or absent after a kill or on a full disk, and lets several programs
share the file.
"""

import sqlite3
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from rotaframe.errors import InputError

LABELS_FORMAT = 2
"""Format 1 has the same tables, but knew a row by its file's name and its place there."""

_APPLICATION_ID = int.from_bytes(b"rota")
_LAYOUT = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS events (
    id INTEGER PRIMARY KEY,
    action INTEGER NOT NULL,
    identity BLOB NOT NULL,
    sample TEXT NOT NULL,
    label TEXT,
    skipped INTEGER NOT NULL,
    time TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP
);
CREATE INDEX IF NOT EXISTS by_action ON events (action);
CREATE INDEX IF NOT EXISTS by_identity ON events (identity);
CREATE VIEW IF NOT EXISTS labels AS SELECT sample AS path, label FROM events
    WHERE id IN (SELECT max(id) FROM events GROUP BY identity) AND label IS NOT NULL;
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {LABELS_FORMAT};
COMMIT;
"""
_VERDICT = "identity, sample, label, skipped"


class Verdict(NamedTuple):
    """What was decided about a sample. With no label and no skip, nothing is decided any more."""

    identity: bytes
    sample: str
    label: str | None = None
    skipped: bool = False


class LabelsFile:
    """Not for two threads at once."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.verdicts: dict[bytes, Verdict] = {}
        """The latest for each sample, by its identity, as of the last `catch_up`."""
        self.revision, self.format = 0, LABELS_FORMAT
        with self._explaining("open"):
            self._database = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
            try:
                self._lay_out()
            except (InputError, sqlite3.Error):
                self.close()
                raise
        self.catch_up()

    def catch_up(self) -> list[Verdict]:
        """Take in the events since the last call, whoever wrote them, and return them."""
        with self._explaining("read"):
            rows = self._database.execute(
                f"SELECT id, {_VERDICT} FROM events WHERE id > ? ORDER BY id", (self.revision,)
            ).fetchall()
        news = [Verdict(*row[1:]) for row in rows]
        self.verdicts |= {verdict.identity: verdict for verdict in news}
        self.revision = rows[-1][0] if rows else self.revision
        return news

    def actions_since(self, revision: int) -> list[tuple[bytes, int]]:
        """The identity and the action of each event after that one, up to the last `catch_up`."""
        with self._explaining("read"):
            between = "SELECT identity, action FROM events WHERE id > ? AND id <= ?"
            return self._database.execute(between, (revision, self.revision)).fetchall()

    def record(self, verdicts: Iterable[Verdict]) -> int:
        """Write them as one action, and return its number once it is on disk."""
        with self._writing():
            return self._append(verdicts)

    def undo(self, action: int, own: Collection[int] = ()) -> tuple[int | None, list[bytes]]:
        """Put back what an action replaced, except where someone else has decided since.

        `own` are the caller's other actions. Returns the new action, if any, and whom it restored.
        """
        history = f"SELECT action, {_VERDICT} FROM events WHERE identity = ? ORDER BY id DESC"
        restored = []
        with self._writing():
            of_action = f"SELECT action, {_VERDICT} FROM events WHERE action = ?"
            for event in self._database.execute(of_action, (action,)).fetchall():
                events = self._database.execute(history, event[1:2]).fetchall()
                later = {each[0] for each in events if each[0] > action}
                if later.issubset(own) and events[0][3:] == event[3:]:
                    earlier = next((each for each in events if each[0] < action), event[:3])
                    restored.append(Verdict(*earlier[1:]))
            new = self._append(restored) if restored else None
        return new, [verdict.identity for verdict in restored]

    def close(self) -> None:
        self._database.close()

    def _lay_out(self) -> None:
        # In the default journal mode, only this setting also makes the commit itself durable.
        self._database.execute("PRAGMA synchronous = EXTRA")
        owner, version, pages = (
            self._database.execute(f"PRAGMA {name}").fetchone()[0]
            for name in ("application_id", "user_version", "page_count")
        )
        if not pages:
            self._database.executescript(_LAYOUT)
        elif owner != _APPLICATION_ID:
            raise InputError(f"{self.path} is not a labels file of rotaframe. Name a new file.")
        elif version > LABELS_FORMAT:
            raise InputError(
                f"{self.path} has format {version}, and this version of rotaframe reads formats "
                f"up to {LABELS_FORMAT}. Upgrade rotaframe to open it."
            )
        else:
            self.format = version

    def _append(self, verdicts: Iterable[Verdict]) -> int:
        (last,) = self._database.execute("SELECT max(action) FROM events").fetchone()
        action = (last or 0) + 1
        self._database.executemany(
            f"INSERT INTO events (action, {_VERDICT}) VALUES (?, ?, ?, ?, ?)",
            (
                (action, identity, sample.encode(errors="backslashreplace").decode(), *decision)
                for identity, sample, *decision in verdicts
            ),
        )
        return action

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with self._explaining("write"), self._database:
            self._database.execute("BEGIN IMMEDIATE")
            yield

    @contextmanager
    def _explaining(self, verb: str) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise InputError(f"Cannot {verb} the labels file {self.path}: {error}.") from error
