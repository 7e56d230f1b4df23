"""The samples under review and their labels. A sample's id is its row here."""

import os
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from hashlib import blake2b
from pathlib import Path

import numpy as np

from rotaframe.console import hushed
from rotaframe.data.identity import contents, identities
from rotaframe.data.kinds.images import Images
from rotaframe.data.named import NamedSamples, are_rows, concatenate
from rotaframe.data.samples import Samples
from rotaframe.data.screening import screen
from rotaframe.errors import counted, some
from rotaframe.review.labels_file import LabelsFile, Verdict
from rotaframe.review.start import Start

UNLABELLED = -1

Written = tuple[int | None, list[int]]
"""The number of an action, or None if it changed nothing, and the rows that it changed."""

_MOST_TO_CHECK = 200
_ONE_CHECKED_IN = 5
_COPY, _TESTED = "that are copies of others", "of the test data, which is never trained on"


class Catalogue:
    """The samples that came with labels, and then the new ones, each listed once it is identified.

    A new sample that is unreadable, a copy of another, or test data is never listed.
    """

    def __init__(self, start: Start, file: LabelsFile) -> None:
        self._start, self._file = start, file
        named = {verdict.sample for verdict in file.verdicts.values() if verdict.label}
        self.own = len(start.own)
        self.samples = _with_room_for_digests(start.own, start.new_samples(named))
        count = len(self.samples)
        self.classes = list(start.own.classes)
        """Only ever appended to, so that an index keeps its meaning."""
        self._class_numbers = {name: number for number, name in enumerate(self.classes)}
        self._given = np.r_[start.own.labels, np.full(count - self.own, UNLABELLED)]
        self.labels = self._given.copy()
        self.is_identified = np.arange(count) < self.own
        self.is_listed, self.is_skipped = np.zeros(count, bool), np.zeros(count, bool)
        self.decided_at = np.zeros(count, np.int64)
        """The order in which samples were labelled here, from 1. The others have 0."""
        self.row_of: dict[bytes, int] = {}
        """By identity."""
        self._keys = np.zeros(count, "V16")
        """What the labels file knows each sample by."""
        self._rows: dict[bytes, list[int]] = {}
        self._unreadable: list[str] = []
        self._left_out: Counter[str] = Counter()
        self._decisions = 0
        for row, found in enumerate(self._identify(start.own)):
            self._list(row, *found)
        # Only images are slow to identify, so those that have no label yet wait for their turn.
        is_due = [self.samples.images is None or name in named for name in self.samples.names()]
        rows = np.flatnonzero(is_due & ~self.is_identified)
        self.admit(rows, *self.screen(rows))
        self._apply(file.verdicts.values())

    @property
    def file(self) -> Path:
        return self._file.path

    @property
    def revision(self) -> int:
        return self._file.revision

    @property
    def is_open(self) -> np.ndarray:
        """(N,) whether a sample still waits for a label."""
        return self.is_listed & (self.labels == UNLABELLED) & ~self.is_skipped

    def counts(self) -> np.ndarray:
        return np.bincount(self.labels[self.labels >= 0], minlength=len(self.classes))

    def class_number(self, name: str) -> int:
        if name not in self._class_numbers:
            self._class_numbers[name] = len(self.classes)
            self.classes.append(name)
        return self._class_numbers[name]

    def random_sample(self) -> np.ndarray:
        """Rows drawn from all the new ones, labelled or not. Empty until they are all identified.

        They are those with the smallest hashes, so every review of a pile draws the same.
        """
        rows = self.own + np.flatnonzero(self.is_listed[self.own :] & self.is_identified.all())
        size = min(_MOST_TO_CHECK, len(rows) // _ONE_CHECKED_IN)
        hashes = self._keys.view(">u8")[2 * rows]
        smallest = np.argpartition(hashes, size)[:size] if size else rows[:0]
        return rows[smallest[np.argsort(hashes[smallest])]]

    def screen(self, rows: np.ndarray) -> tuple[NamedSamples, list[str]]:
        """The readable ones, and the faults of the others. Slow, but it changes nothing."""
        with hushed():
            readable, faults = screen(self.samples.take(rows), self._start.cache)
        assert isinstance(readable, NamedSamples)
        return readable, list(map(str, faults))

    def admit(self, rows: np.ndarray, readable: NamedSamples, faults: list[str]) -> None:
        """Take in what `screen` found of these rows."""
        self.is_identified[rows] = True
        self._unreadable += faults
        if (images := self.samples.images) and readable.images:
            images.digests[readable.positions] = readable.images.digests  # type: ignore[index]
        found = zip(readable.positions.tolist(), self._identify(readable), strict=True)
        for row, (identity, key) in found:
            if key in self._rows or (identity in self.row_of and key not in self._file.verdicts):
                self._left_out[_COPY] += 1
            elif identity in self._start.test_identities:
                self._left_out[_TESTED] += 1
            else:
                self._list(row, identity, key)
                self._apply(filter(None, [self._file.verdicts.get(key)]))

    def decide(self, labels: dict[int, str | None]) -> Written:
        """Save a label for each row, or with None a skip."""
        self.catch_up()
        # A skip must not take away a label that was given here.
        rows = [row for row, label in labels.items() if label or not self.decided_at[row]]
        return self._record(self._verdict(row, labels[row], not labels[row]) for row in rows), rows

    def remove(self, rows: Sequence[int]) -> Written:
        """Take away labels and skips that were given here."""
        self.catch_up()
        rows = [row for row in rows if self.decided_at[row] or self.is_skipped[row]]
        return self._record(self._verdict(row, None, False) for row in rows), rows

    def undo(self, action: int, own: Collection[int]) -> Written:
        new, restored = self._file.undo(action, own)
        self.catch_up()
        return new, [row for key in restored for row in self._rows.get(key, ())]

    def catch_up(self) -> None:
        self._apply(self._file.catch_up())

    def news(self, revision: int) -> list[tuple[int, int]]:
        """Each row that has been decided on since, with the action that did it."""
        events = self._file.actions_since(revision)
        return [(row, action) for key, action in events for row in self._rows.get(key, ())]

    def labelled(self, rows: np.ndarray) -> NamedSamples:
        """These rows, under just the classes that they have."""
        samples, names = self.samples.take(rows), [self.classes[n] for n in self.labels[rows]]
        named = Samples.of(samples.origin, samples.columns, names)
        return replace(samples, labels=named.labels, classes=named.classes)

    def notices(self) -> list[str]:
        """None until every sample is identified, since each would change with every batch."""
        if not self.is_identified.all():
            return []
        notices = [f"Left out {count:,} samples {why}." for why, count in self._left_out.items()]
        if faults := self._unreadable:
            notices.append(
                f"Left out {counted(len(faults), 'file')} that cannot be read: {some(faults, 2)}."
            )
        verdicts = self._file.verdicts.values()
        if lost := [v.sample for v in verdicts if v.label and v.identity not in self._rows]:
            notices.append(
                f"{len(lost):,} saved labels are kept but not used, because their samples have "
                f"changed or are not among these: {some(lost, 2)}."
            )
        return notices

    def _identify(self, samples: NamedSamples) -> Iterable[tuple[bytes, bytes]]:
        """Each sample's identity, and its key: the same, unless the file has it under an older."""
        found = identities(samples) if len(samples) else []
        older = _format_1_keys(samples) if found and self._file.format == 1 else found
        pairs = zip(found, older, strict=True)
        return [(new, old if old in self._file.verdicts else new) for new, old in pairs]

    def _list(self, row: int, identity: bytes, key: bytes) -> None:
        self.row_of[identity], self._keys[row], self.is_listed[row] = row, key, True
        self._rows.setdefault(key, []).append(row)

    def _verdict(self, row: int, label: str | None, skipped: bool) -> Verdict:
        return Verdict(bytes(self._keys[row]), self.samples.full_names[row], label, skipped)

    def _record(self, verdicts: Iterable[Verdict]) -> int | None:
        action = self._file.record(verdicts) if (verdicts := list(verdicts)) else None
        self.catch_up()
        return action

    def _apply(self, verdicts: Iterable[Verdict]) -> None:
        for key, _, label, skipped in verdicts:
            if rows := self._rows.get(key):
                self._decisions += 1
                self.labels[rows] = self._given[rows] if label is None else self.class_number(label)
                self.decided_at[rows] = 0 if label is None else self._decisions
                self.is_skipped[rows] = skipped


def _with_room_for_digests(own: NamedSamples, new: Sequence[Samples]) -> NamedSamples:
    samples = concatenate([own, *new])
    if (images := samples.images) is None or (known := own.images) is None:
        return samples
    digests = np.zeros(len(samples), "V32")
    digests[: len(known)] = known.digests
    columns = {
        n: Images(c.values, digests) if c is images else c for n, c in samples.columns.items()
    }
    return replace(samples, columns=columns)


def _format_1_keys(samples: NamedSamples) -> list[bytes]:
    """The content, and for a row of a table also its file's name and its place there."""
    hashes = contents(samples, exact=True).tolist()
    if not are_rows(samples):
        return hashes
    places = (os.fsencode(Path(name).name) for name in samples.names())
    return [blake2b(a + b, digest_size=16).digest() for a, b in zip(hashes, places, strict=True)]
