"""The samples under review and their labels. A sample's id is its row here."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from rotaframe.console import hushed
from rotaframe.data.kinds.images import Images
from rotaframe.data.reading import Reading
from rotaframe.data.samples import Samples
from rotaframe.data.screening import screen
from rotaframe.errors import InputError, some
from rotaframe.review.labels_file import LabelsFile, Verdict
from rotaframe.runs.updating.gathered import Gathered, identities
from rotaframe.runs.updating.label_table import find_samples, read_new
from rotaframe.runs.updating.reopening import Reopened

UNLABELLED = -1


class Catalogue:
    """The run's own samples, and then the new ones, each of which is listed once it is identified.

    A new sample that is unreadable, a copy of another, or the run's test data is never listed.
    """

    def __init__(
        self, run: Reopened, paths: Sequence[Path], reading: Reading, file: LabelsFile
    ) -> None:
        self._run, self._file = run, file
        self.own = len(run.samples)
        self.samples = _gather(run, paths, reading, file)
        count = len(self.samples)
        self.classes = list(run.model.classes.names)
        """Only ever appended to, so that an index keeps its meaning."""
        self._class_numbers = {name: number for number, name in enumerate(self.classes)}
        self._given = np.r_[run.samples.labels, np.full(count - self.own, UNLABELLED)]
        self.labels = self._given.copy()
        self.is_listed = np.zeros(count, bool)
        self.is_skipped = np.zeros(count, bool)
        self.decided_at = np.zeros(count, np.int64)
        """The order in which samples were labelled here, from 1. The others have 0."""
        self._identities: dict[int, bytes] = {}
        self._rows: dict[bytes, list[int]] = {}
        self._unreadable: list[str] = []
        self._tested = self._decisions = 0
        self._list(range(self.own), run.identities)
        named = {verdict.sample for verdict in file.verdicts.values()}
        waiting = np.flatnonzero([name in named for name in self.samples.names()])
        self.admit(*self.identify(waiting[waiting >= self.own]))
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

    def identify(self, rows: np.ndarray) -> tuple[Samples, list[bytes], list[str]]:
        """The readable ones, their identities, and the faults. Slow, but it changes nothing."""
        with hushed():
            readable, faults = screen(self.samples.take(rows), self._run.settings.cache)
        return readable, identities(readable) if len(readable) else [], list(map(str, faults))

    def admit(self, readable: Samples, found: list[bytes], faults: list[str]) -> None:
        self._unreadable = list(dict.fromkeys(self._unreadable + faults))
        if (images := self.samples.images) and readable.images:
            images.digests[readable.positions] = readable.images.digests  # type: ignore[index]
        for row, identity in zip(readable.positions.tolist(), found, strict=True):
            if identity in self._rows:
                continue
            if identity in self._run.test_identities:
                self._tested += 1
                continue
            self._list([row], [identity])
            if identity in self._file.verdicts:
                self._apply([self._file.verdicts[identity]])

    def decide(self, rows: Sequence[int], labels: Sequence[str | None]) -> int | None:
        """Save a label for each, or with None a skip. Returns the action's number, for `undo`."""
        verdicts = [
            Verdict(self._identities[row], self.samples.full_names[row], label, label is None)
            for row, label in zip(rows, labels, strict=True)
            # A skip must not take away a label that was given here.
            if label is not None or not self.decided_at[row]
        ]
        action = self._file.record(verdicts) if verdicts else None
        self.catch_up()
        return action

    def undo(self, action: int) -> list[int]:
        restored = self._file.undo(action)
        self.catch_up()
        return [row for identity in restored for row in self._rows.get(identity, ())]

    def catch_up(self) -> None:
        self._apply(self._file.catch_up())

    def decided(self) -> tuple[Samples, list[str]]:
        """The samples that were labelled here, with their class names."""
        rows = np.flatnonzero(self.decided_at)
        return self.samples.take(rows), [self.classes[label] for label in self.labels[rows]]

    def notices(self) -> list[str]:
        notices = []
        if faults := self._unreadable:
            notices.append(
                f"Left out {len(faults):,} files that cannot be read: {some(faults, 2)}."
            )
        if self._tested:
            notices.append(
                f"Left out {self._tested:,} samples of the run's test data, "
                "which is never trained on."
            )
        verdicts = self._file.verdicts.values()
        if lost := [v.sample for v in verdicts if v.label and v.identity not in self._rows]:
            notices.append(
                f"{len(lost):,} saved labels are kept but not used, because their samples have "
                f"changed or are not among these: {some(lost, 2)}."
            )
        return notices

    def _list(self, rows: Iterable[int], found: Iterable[bytes]) -> None:
        for row, identity in zip(rows, found, strict=True):
            self._identities[row], self.is_listed[row] = identity, True
            self._rows.setdefault(identity, []).append(row)

    def _apply(self, verdicts: Iterable[Verdict]) -> None:
        for identity, _, label, skipped in verdicts:
            if rows := self._rows.get(identity):
                self._decisions += 1
                self.labels[rows] = self._given[rows] if label is None else self.class_number(label)
                self.decided_at[rows] = 0 if label is None else self._decisions
                self.is_skipped[rows] = skipped


def _gather(run: Reopened, paths: Sequence[Path], reading: Reading, file: LabelsFile) -> Gathered:
    """Samples that were labelled on another day are looked for too, whatever the paths."""
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist.")
    samples = Gathered.from_parts([run.samples, *read_new(paths, run, reading)])
    labelled = {verdict.sample for verdict in file.verdicts.values() if verdict.label}
    # Whatever cannot be read is named by `notices`.
    with suppress(InputError), hushed():
        if elsewhere := sorted(labelled.difference(samples.names())):
            samples = Gathered.from_parts([samples, *find_samples(elsewhere, run, reading)[0]])
    if (images := samples.images) is None or (known := run.samples.images) is None:
        return samples
    digests = np.zeros(len(samples), "V32")
    digests[: len(known)] = known.digests
    columns = {
        n: Images(c.values, digests) if c is images else c for n, c in samples.columns.items()
    }
    return replace(samples, columns=columns)
