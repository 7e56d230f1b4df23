"""One review: what the page may ask of it, and the one thread that does its slow work."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from threading import Event, RLock, Thread
from typing import Any

import numpy as np

from rotaframe.compute.clock import Clock
from rotaframe.compute.defaults import default_torch_modes
from rotaframe.console import quietly
from rotaframe.decide.suspects import suspected_labels
from rotaframe.encoders.encoder import Encoder
from rotaframe.errors import InputError, RotaframeWarning, first_line
from rotaframe.evaluation.evidence import MEASURED_ON
from rotaframe.review.catalogue import Catalogue
from rotaframe.review.embedding import EmbeddingQueue
from rotaframe.review.queues import Queues
from rotaframe.review.scores import ScoreTable
from rotaframe.review.similarity import Similarity
from rotaframe.review.start import FromPile, FromRun, Start
from rotaframe.runs.stored.folder import RunFolder, check_empty
from rotaframe.runs.stored.manifest import Manifest, read_held_out
from rotaframe.runs.stored.model import Model


class Session:
    """Hold `lock` to read or change its parts."""

    def __init__(self, start: Start, catalogue: Catalogue, out: RunFolder) -> None:
        self.lock, self.catalogue = RLock(), catalogue
        self._start, self._out = start, out
        self._notes = {"reviewed": start.digest, "labels": str(catalogue.file.resolve())}
        self._similarity = Similarity(len(catalogue.samples), start.encoders)
        self.queues = Queues(catalogue, self._similarity)
        self._embedding = EmbeddingQueue(start, catalogue, self.lock)
        self._models = self._trained_at = self._grouped = 0
        """How many models there have been; the revision of the labels that the last one learnt;
        and how many samples were ready when they were last grouped."""
        self._is_optimistic = False
        if self._earlier_notes().get("reviewed") == start.digest and out.manifest.exists():
            self._adopt_out()
        elif run := start.run:
            self._adopt(run.model, run.held_out, run.trained_labels[run.held_out], run.logits)
        self._retraining: dict[str, Any] = {"state": "idle", "number": 0}
        self._asked_at, self._asked_with = 0, catalogue.counts().sum() if self._models else 0
        """The revision of the labels, and their number, when training was last asked for."""
        self._failure: str | None = None
        self._to_explain: list[int] = []
        self._is_closed, self._is_called = False, Event()
        self._worker = Thread(target=self._work, daemon=True)
        self._worker.start()

    def state(self) -> dict[str, Any]:
        catalogue, scores = self.catalogue, self.queues.scores
        catalogue.catch_up()
        self._train_if_due()
        learnt, trust = {}, None if scores.model is None else scores.model.trust
        if model := scores.model:
            learnt = dict(zip(model.classes.names, model.classes.counts.tolist(), strict=True))
        sizes = zip(catalogue.classes, catalogue.counts().tolist(), strict=True)
        has_new = len(catalogue.samples) > catalogue.own
        offered = {"groups": has_new, "suspects": catalogue.own > 0, "random": self._offers_check}
        return {
            "run": self._start.name,
            "out": str(self._out.path),
            "file": str(catalogue.file),
            "revision": catalogue.revision,
            "model": self._models,
            "untrained": catalogue.revision != self._trained_at,
            "is_optimistic": self._is_optimistic,
            "has_run": self._start.run is not None,
            "has_new": has_new,
            "has_statuses": trust is not None and len(trust.labels) > 0,
            "finds_unknowns": trust is not None and trust.finds_unknowns,
            "has_suspects": scores.suspects is not None,
            "queues": {name: n for name, n in self.queues.sizes().items() if offered.get(name, 1)},
            "classes": [[name, n, learnt.get(name)] for name, n in sizes if n or name in learnt],
            "progress": self._embedding.progress() if self._is_reading else None,
            "retraining": dict(self._retraining),
            "notices": [*filter(None, [self._failure]), *self._start.notices, *catalogue.notices()],
        }

    def retrain(self) -> None:
        """If training is under way on older labels, it is done again afterwards."""
        catalogue, counts = self.catalogue, self.catalogue.counts()
        if self._start.run and not catalogue.decided_at.any():
            raise InputError("Label some samples first.")
        if np.count_nonzero(counts) < 2:
            raise InputError("Label samples of two classes first.")
        if self._retraining["state"] != "running" or self._asked_at != catalogue.revision:
            self._asked_at, self._asked_with = catalogue.revision, counts.sum()
            self._retraining |= {"state": "running", "number": self._retraining["number"] + 1}
            self._is_called.set()

    def hurry(self, row: int) -> None:
        """Work out this sample's features next."""
        if not self._similarity.is_known[row]:
            self._embedding.put_first(row)
            self._is_called.set()

    def reasons(self, row: int) -> tuple[str, ...] | None:
        """None means that they are being worked out. Only the latest sample asked about waits."""
        scores = self.queues.scores
        if self._failure or not scores.is_scored[row] or self.catalogue.samples.images is not None:
            return ()
        if row not in scores.reasons:
            self._to_explain[:] = [row]
            self._is_called.set()
        return scores.reasons.get(row)

    def close(self) -> None:
        self._is_closed = True
        self._is_called.set()
        self._worker.join()

    @property
    def _offers_check(self) -> bool:
        return isinstance(self._start, FromPile) and not self._start.has_test

    @property
    def _is_reading(self) -> bool:
        is_grouped = self._grouped == self._embedding.progress()["done"]
        return not self._failure and (len(self._embedding) > 0 or not is_grouped)

    def _train_if_due(self) -> None:
        """A pile is trained on once two classes have labels, and whenever the labels double."""
        counts, labels = self.catalogue.counts(), self.catalogue.labels
        is_due = counts.sum() >= (2 * self._asked_with if self._models else self._asked_with + 1)
        is_ready = self._similarity.is_known[labels >= 0].all() or not self._is_reading
        if is_due and is_ready and not self._start.run and np.count_nonzero(counts) > 1:
            self.retrain()

    def _earlier_notes(self) -> dict[str, Any]:
        """The notes in `out`, which is replaced only if these labels made it."""
        record = self._out.read_record() if self._out.record.exists() else {}
        notes = record.get("updated") or record.get("reviewed", {})
        if notes.get("labels") != self._notes["labels"]:
            check_empty(self._out.path)
        return notes if self._out.is_finished else {}

    def _adopt_out(self) -> None:
        """Take up the run that these labels made."""
        out, (lines, logits) = self._out, read_held_out(self._out.held_out)
        model, manifest = Model.open(out.model), Manifest.read(out.manifest)
        scored = manifest.take(lines)
        rows = np.array([self.catalogue.row_of.get(each, -1) for each in scored.identities], int)
        is_here = rows >= 0
        logits = None if logits is None else logits[is_here]
        is_picked = out.read_record()["settings"].get("picked_samples", False)
        with self.lock:
            self._adopt(model, rows[is_here], scored.labels[is_here], logits)
            self._is_optimistic = is_picked and "test" not in manifest.splits
            self._trained_at = int(self._earlier_notes()["revision"])

    def _adopt(
        self, model: Model, held_out: np.ndarray, labels: np.ndarray, logits: np.ndarray | None
    ) -> None:
        """Forget every earlier score. A model has learnt its own samples, so they get `logits`.

        `labels` are the class names that it was trained with, for the rows `held_out`.
        """
        catalogue, names = self.catalogue, model.classes.names
        scores = ScoreTable(len(catalogue.samples), model, list(map(catalogue.class_number, names)))
        if logits is not None:
            scores.rank(held_out, logits)
            number_of = {name: number for number, name in enumerate(names)}
            labels = np.array([number_of[name] for name in labels], int)
            scores.suspects = held_out[suspected_labels(logits, labels, model.classes)[0]]
        self.queues.follow(scores)
        self._embedding.begin_again()
        self._models, self._grouped, self._failure = self._models + 1, 0, None

    def _work(self) -> None:
        with default_torch_modes(), quietly():
            while not self._is_closed:
                if self._retraining["state"] == "running":
                    number, outcome = self._retraining["number"], self._retrain()
                    with self.lock:
                        self._retraining |= outcome if number == self._retraining["number"] else {}
                elif self._to_explain or self._is_reading:
                    try:
                        (self._explain if self._to_explain else self._read_some)()
                    except Exception as error:  # Labels can still be given, saved and downloaded.
                        self._failure = f"The model stopped reading samples: {first_line(error)}"
                else:
                    self._is_called.wait()
                self._is_called.clear()

    def _explain(self) -> None:
        if (row := self._to_explain.pop()) not in (scores := self.queues.scores).reasons:
            sample = self.catalogue.samples.take(np.array([row]))
            scores.explain(row, sample, self._start.machine.device.type)

    def _read_some(self) -> None:
        scores, similarity, encoders = self.queues.scores, self._similarity, self._start.encoders
        wanted = [*encoders, *(scores.model.encoders if scores.model else ())]
        rows, found = self._embedding.take(wanted, self._is_called.is_set)

        def features(encoders: Sequence[Encoder], is_wanted: np.ndarray) -> np.ndarray:
            return np.hstack([found[each][is_wanted] for each in encoders])

        if (is_new := ~similarity.is_known[rows]).any():
            similarity.add(rows[is_new], features(encoders, is_new))
        if scores.model and (is_new := ~scores.is_scored[rows]).any():
            samples = self.catalogue.samples.take(rows[is_new])
            scores.score(rows[is_new], samples, features(scores.model.encoders, is_new))
        self._embedding.finish(rows)
        # Grouping takes long, so it waits until the samples have doubled.
        if (done := self._embedding.progress()["done"]) > 2 * self._grouped or not self._embedding:
            self.queues.regroup()
            self._grouped = done

    def _retrain(self) -> dict[str, Any]:
        clock = Clock()
        try:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("ignore")
                warnings.simplefilter("always", RotaframeWarning)
                self._earlier_notes()
                with self.lock:
                    training = self._training()
                changes = training()
                self._adopt_out()
        except Exception as error:  # The page must say so, whatever it was.
            return {"state": "failed", "error": first_line(error)}
        changes["measured_on"] = MEASURED_ON.get(changes["measured_on"])
        found = {"seconds": clock.elapsed, "warnings": [str(each.message) for each in caught]}
        return {"state": "done", "changes": changes | found}

    def _training(self) -> Callable[[], dict[str, Any]]:
        """The slow work of training on the labels as they are now."""
        catalogue, start = self.catalogue, self._start
        notes = self._notes | {"revision": str(catalogue.revision)}
        if isinstance(start, FromRun):
            given = catalogue.labelled(np.flatnonzero(catalogue.decided_at))
            return partial(start.update, given, self._out, notes)
        assert isinstance(start, FromPile)
        rows, drawn = np.flatnonzero(catalogue.labels >= 0), catalogue.random_sample()
        # If all of the pile has labels, nobody picked them. A check that is half done may be the
        # easy half.
        has_label = catalogue.labels[catalogue.is_listed] >= 0
        are_picked = rows[-1] >= catalogue.own and not has_label.all()
        is_checked = are_picked and self._offers_check and not catalogue.is_open[drawn].any()
        given, is_random = catalogue.labelled(rows), np.isin(rows, drawn) & is_checked
        return partial(start.train, given, is_random, self._out, notes, are_picked=bool(are_picked))
