"""One review: what the page may ask of it, and the one thread that does its slow work."""

import warnings
from dataclasses import asdict
from hashlib import sha256
from threading import Event, RLock, Thread
from typing import Any

import numpy as np

from rotaframe.compute.clock import Clock
from rotaframe.compute.defaults import default_torch_modes
from rotaframe.console import quietly
from rotaframe.data.screening import keep_readable
from rotaframe.decide.suspects import suspected_labels
from rotaframe.errors import InputError, RotaframeWarning, first_line
from rotaframe.evaluation.evidence import MEASURED_ON
from rotaframe.review.backlog import Backlog
from rotaframe.review.catalogue import Catalogue
from rotaframe.review.queues import Queues
from rotaframe.review.survey import Survey
from rotaframe.runs.stored.folder import RunFolder, check_empty
from rotaframe.runs.stored.model import Model
from rotaframe.runs.update import update_reopened
from rotaframe.runs.updating.reopening import Reopened


class Session:
    """Hold `lock` to read or change its parts."""

    def __init__(self, run: Reopened, catalogue: Catalogue, out: RunFolder) -> None:
        self.lock, self.catalogue = RLock(), catalogue
        self._run, self._out = run, out
        digest = sha256((run.folder.model / "classifier.safetensors").read_bytes()).hexdigest()
        self._notes = {"reviewed": digest, "labels": str(catalogue.file.resolve())}
        self._model = run.model
        self._trained_at = 0
        """The revision of the labels that the model has learnt from."""
        if (earlier := self._earlier_retraining()).get("reviewed") == digest:
            self._model, self._trained_at = Model.open(out.model), int(earlier["revision"])

        self.survey = Survey(len(catalogue.samples), run.model)
        suspects = np.empty(0, int)
        if run.logits is not None:
            classes, labels = run.model.classes, run.samples.labels[run.held_out]
            logits = run.logits + classes.shift("uniform")
            self.survey.rank(run.held_out, logits, np.arange(len(classes.names)))
            suspects = run.held_out[suspected_labels(run.logits, labels, classes)[0]]
        self._is_held_out = self.survey.is_scored.copy()
        self.queues = Queues(catalogue, self.survey, suspects)
        self._backlog = Backlog(run, catalogue, self.lock)
        self._retraining: dict[str, Any] = {"state": "idle", "number": 0}
        self._failure: str | None = None
        self._is_closed, self._is_called = False, Event()
        self._worker = Thread(target=self._work, daemon=True)
        self._worker.start()

    def state(self) -> dict[str, Any]:
        catalogue, run, trust = self.catalogue, self._run, self._model.trust
        catalogue.catch_up()
        sizes = zip(catalogue.classes, catalogue.counts().tolist(), strict=True)
        were = dict(zip(run.samples.classes, run.samples.counts.tolist(), strict=True))
        return {
            "run": run.folder.path.resolve().name,
            "out": str(self._out.path),
            "file": str(catalogue.file),
            "revision": catalogue.revision,
            "untrained": catalogue.revision != self._trained_at,
            "has_new": len(catalogue.samples) > catalogue.own,
            "has_statuses": trust is not None and len(trust.labels) > 0,
            "finds_unknowns": trust is not None and trust.finds_unknowns,
            "has_suspects": run.logits is not None,
            "queues": self.queues.sizes(),
            "classes": [[name, n, were.get(name)] for name, n in sizes if n or name in were],
            "progress": None if self._failure else self._backlog.progress(),
            "retraining": self._retraining,
            "notices": [*filter(None, [self._failure]), *catalogue.notices()],
        }

    def retrain(self) -> None:
        if not self.catalogue.decided_at.any():
            raise InputError("Label some samples first.")
        if self._retraining["state"] != "running":
            self._retraining = {"state": "running", "number": self._retraining["number"] + 1}
            self._is_called.set()

    def hurry(self, row: int) -> None:
        """Work out this sample's features next."""
        if not self.survey.likeness.is_known[row]:
            self._backlog.put_first(row)
            self._is_called.set()

    def close(self) -> None:
        self._is_closed = True
        self._is_called.set()
        self._worker.join()

    def _earlier_retraining(self) -> dict[str, Any]:
        """The notes in `out`, which is replaced only if these labels made it."""
        notes = self._out.read_record().get("updated", {}) if self._out.record.exists() else {}
        if notes.get("labels") != self._notes["labels"]:
            check_empty(self._out.path)
        return notes if self._out.is_finished else {}

    def _work(self) -> None:
        with default_torch_modes(), quietly():
            while not self._is_closed:
                if self._retraining["state"] == "running":
                    self._retraining = self._retraining | self._retrain()
                elif self._backlog.progress() and not self._failure:
                    try:
                        self._survey_some()
                    except Exception as error:  # Labels can still be given, saved and downloaded.
                        self._failure = f"The model stopped reading samples: {first_line(error)}"
                else:
                    self._is_called.wait()
                self._is_called.clear()

    def _survey_some(self) -> None:
        rows, features = self._backlog.take(self._is_called.is_set)
        if len(rows):
            with self.lock:
                numbers = np.array(
                    list(map(self.catalogue.class_number, self._model.classes.names))
                )
            # The model has learnt its own samples, so their held-out scores say more.
            fresh = np.flatnonzero(~self._is_held_out[rows])
            if len(fresh):
                self.survey.score(rows[fresh], features[fresh], self._model, numbers)
            self.survey.likeness.add(rows, features)
            self.queues.regroup()
        self._backlog.finish(rows)

    def _retrain(self) -> dict[str, Any]:
        clock = Clock()
        with self.lock:
            (given, labels), revision = self.catalogue.decided(), self.catalogue.revision
        try:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("ignore")
                warnings.simplefilter("always", RotaframeWarning)
                self._earlier_retraining()
                readable = keep_readable(given, self._run.settings.cache)
                labels = [labels[row] for row in given.rows_of(readable)]
                notes = self._notes | {"revision": str(revision)}
                updated = update_reopened(
                    self._run, readable, labels, self._out, overwrite=True, notes=notes
                )
        except Exception as error:  # The page must say so, whatever it was.
            return {"state": "failed", "error": first_line(error)}
        self._model, self._trained_at, self._failure = updated._model, revision, None
        self._backlog.begin_again()
        return {
            "state": "done",
            "seconds": clock.elapsed,
            "changes": asdict(updated.changes),
            "measured_on": MEASURED_ON.get(updated.changes.measured_on or ""),
            "warnings": [str(each.message) for each in caught],
        }
