"""The samples whose features are still to be fetched, a few seconds' worth at a time."""

from collections.abc import Callable
from functools import cache
from threading import RLock

import numpy as np
import torch
from torch import Tensor

from rotaframe.compute.clock import Clock
from rotaframe.data.kinds.decode import UnreadableImage
from rotaframe.data.splits import rank_within_class
from rotaframe.encoders.extraction import extract_cached
from rotaframe.review.catalogue import Catalogue
from rotaframe.runs.updating.folds import rows_in_use
from rotaframe.runs.updating.reopening import Reopened

_MOST_ROWS = 4096
_FILES_AT_ONCE = 64
_FIRST_OF_EACH_CLASS = 8
_MOST_SECONDS = 8


class Backlog:
    def __init__(self, run: Reopened, catalogue: Catalogue, lock: RLock) -> None:
        self._run, self._catalogue, self._lock = run, catalogue, lock
        own = np.flatnonzero(rows_in_use(run))
        is_early = rank_within_class(run.samples.labels[own], 0) < _FIRST_OF_EACH_CLASS
        # In a random order, so that what is ready stands for all of them.
        new = np.random.default_rng(0).permutation(np.arange(catalogue.own, len(catalogue.samples)))
        self._all = self._waiting = np.concatenate([own[is_early], new, own[~is_early]])
        self._is_identified = catalogue.is_listed.copy()
        self._seconds = 0.5

    def progress(self) -> dict[str, int] | None:
        """None once there is nothing left to do."""
        left = len(self._waiting)
        return {"done": len(self._all) - left, "total": len(self._all)} if left else None

    def put_first(self, row: int) -> None:
        self._all = self._all if row in self._all else np.r_[self._all, row]
        self._waiting = np.r_[row, self._waiting[self._waiting != row]]

    def begin_again(self) -> None:
        """What has been done comes first, since it is cached."""
        with self._lock:
            self._waiting = np.r_[self._all[~np.isin(self._all, self._waiting)], self._waiting]

    def take(self, is_called: Callable[[], bool]) -> tuple[np.ndarray, Tensor]:
        """Some waiting rows, perhaps none, and their features. They wait until `finish`."""
        run, rows = self._run, self._identified(is_called)
        parts: list[Tensor] = []
        try:
            for encoder in run.model.encoders if len(rows) else ():
                samples, out_of_time = self._catalogue.samples.take(rows), self._timer(is_called)
                features, reached = extract_cached(
                    encoder, samples, run.machine, run.settings.cache, out_of_time
                )
                rows, parts = rows[reached], [part[reached] for part in (*parts, features)]
        except UnreadableImage:  # It has gone since it was identified.
            readable, _, faults = self._catalogue.identify(rows)
            if not faults:
                raise
            self.finish(np.setdiff1d(rows, readable.positions))
            return rows[:0], torch.empty(0)
        # Each call to the cache hashes the backbone, so only the first turns are short.
        self._seconds = min(1.5 * self._seconds, _MOST_SECONDS)
        return rows, torch.cat(parts, dim=1) if parts else torch.empty(0)

    def finish(self, rows: np.ndarray) -> None:
        with self._lock:
            self._waiting = self._waiting[~np.isin(self._waiting, rows)]

    def _identified(self, is_called: Callable[[], bool]) -> np.ndarray:
        rows, out_of_time = self._waiting[:_MOST_ROWS], self._timer(is_called)
        strangers = rows[~self._is_identified[rows]]
        size = _MOST_ROWS if self._catalogue.samples.images is None else _FILES_AT_ONCE
        for start in range(0, len(strangers), size):
            found = self._catalogue.identify(part := strangers[start : start + size])
            with self._lock:
                self._catalogue.admit(*found)
            self._is_identified[part] = True
            if out_of_time():
                break
        self.finish(rows[self._is_identified[rows] & ~self._catalogue.is_listed[rows]])
        return rows[self._catalogue.is_listed[rows]]

    def _timer(self, is_called: Callable[[], bool]) -> Callable[[], bool]:
        """It starts when it is first asked, which is after the first batch."""
        clock = cache(Clock)
        return lambda: clock().is_past(self._seconds) or is_called()
