"""The samples whose features are still to be fetched, a few seconds' worth at a time."""

from collections.abc import Callable, Sequence
from functools import cache
from threading import RLock

import numpy as np

from rotaframe.compute.clock import Clock
from rotaframe.data.kinds.decode import UnreadableImage
from rotaframe.data.splits import rank_within_class
from rotaframe.encoders.encoder import Encoder
from rotaframe.encoders.extraction import extract_cached
from rotaframe.review.catalogue import Catalogue
from rotaframe.review.start import Start

_FIRST_OF_EACH_CLASS = 8
_MOST_ROWS = 4096
_FILES_AT_ONCE = 64
_MOST_SECONDS = 8


class EmbeddingQueue:
    def __init__(self, start: Start, catalogue: Catalogue, lock: RLock) -> None:
        self._start, self._catalogue, self._lock = start, catalogue, lock
        # First what a model needs: examples of each class, and labels that it has yet to learn. The
        # pile follows in a random order, so that what is ready stands for all of it.
        rows = np.r_[np.flatnonzero(start.is_used), catalogue.own : len(catalogue.samples)]
        labels = catalogue.labels[rows := np.random.default_rng(0).permutation(rows)]
        can_wait = (rows < catalogue.own) & (rank_within_class(labels, 0) >= _FIRST_OF_EACH_CLASS)
        self._all = self._waiting = rows[np.lexsort((labels < 0, can_wait & bool(start.run)))]
        self._seconds = 0.5

    def __len__(self) -> int:
        return len(self._waiting)

    def progress(self) -> dict[str, int]:
        return {"done": len(self._all) - len(self), "total": len(self._all)}

    def put_first(self, row: int) -> None:
        self._all = self._all if row in self._all else np.r_[self._all, row]
        self._waiting = np.r_[row, self._waiting[self._waiting != row]]

    def begin_again(self) -> None:
        """What has been done comes first, since it is cached."""
        self._waiting = np.r_[self._all[~np.isin(self._all, self._waiting)], self._waiting]

    def take(
        self, encoders: Sequence[Encoder], is_called: Callable[[], bool]
    ) -> tuple[np.ndarray, dict[Encoder, np.ndarray]]:
        """Some waiting rows, perhaps none, and their features. They wait until `finish`."""
        start, rows = self._start, self._identified(is_called)
        found: dict[Encoder, np.ndarray] = {}
        try:
            for encoder in dict.fromkeys(encoders if len(rows) else ()):
                samples, out_of_time = self._catalogue.samples.take(rows), self._timer(is_called)
                found[encoder], reached = extract_cached(
                    encoder, samples, start.machine, start.cache, out_of_time
                )
                rows, found = rows[reached], {each: part[reached] for each, part in found.items()}
        except UnreadableImage:  # It has gone since it was identified.
            readable, faults = self._catalogue.screen(rows)
            if not faults:
                raise
            self.finish(np.setdiff1d(rows, readable.positions))
            return rows[:0], {}
        # Each call to the cache hashes the backbone, so only the first turns are short.
        self._seconds = min(1.5 * self._seconds, _MOST_SECONDS)
        return rows, found

    def finish(self, rows: np.ndarray) -> None:
        with self._lock:
            self._waiting = self._waiting[~np.isin(self._waiting, rows)]

    def _identified(self, is_called: Callable[[], bool]) -> np.ndarray:
        catalogue, rows = self._catalogue, self._waiting[:_MOST_ROWS]
        strangers, out_of_time = rows[~catalogue.is_identified[rows]], self._timer(is_called)
        for start in range(0, len(strangers), _FILES_AT_ONCE):
            found = catalogue.screen(part := strangers[start : start + _FILES_AT_ONCE])
            with self._lock:
                catalogue.admit(part, *found)
            if out_of_time():
                break
        self.finish(rows[catalogue.is_identified[rows] & ~catalogue.is_listed[rows]])
        return rows[catalogue.is_listed[rows]]

    def _timer(self, is_called: Callable[[], bool]) -> Callable[[], bool]:
        """It starts when it is first asked, which is after the first batch."""
        clock = cache(Clock)
        return lambda: clock().is_past(self._seconds) or is_called()
