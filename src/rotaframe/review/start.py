"""What a review starts from, a run or a pile, and how its labels become a new run."""

import shutil
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from rotaframe.compute.machine import Machine
from rotaframe.console import hushed
from rotaframe.data.identity import identities
from rotaframe.data.named import NamedSamples, concatenate, full_names
from rotaframe.data.reading import Reading
from rotaframe.data.samples import Samples
from rotaframe.data.screening import keep_readable
from rotaframe.encoders.encoder import Encoder
from rotaframe.errors import InputError
from rotaframe.files import atomically, write_json
from rotaframe.review.pile import Pile
from rotaframe.runs.fitting.unlabelled import default_encoders
from rotaframe.runs.stored.folder import RunFolder, locked
from rotaframe.runs.train import train
from rotaframe.runs.update import update_run
from rotaframe.runs.updating.label_table import find_samples, read_new
from rotaframe.runs.updating.loading import LoadedRun

_IMAGES_TO_PLAN_FROM, _ROWS_TO_PLAN_FROM = 64, 5000


class Start(ABC):
    name: str
    own: NamedSamples
    """The screened samples that came with labels. There may be none."""
    is_used: np.ndarray
    """Which of them a model learns from. The others are embedded only on demand."""
    run: LoadedRun | None = None
    test_identities: Collection[bytes]
    encoders: Sequence[Encoder]
    """Those whose features decide how similar two samples are."""
    machine: Machine
    cache: Path | None
    digest: str
    """Changes if the start does, so that a run trained from another is not taken up."""
    notices: Sequence[str] = ()

    @abstractmethod
    def new_samples(self, labelled: Collection[str]) -> list[Samples]:
        """The unlabelled ones, given the names of those that the labels file knows."""


class FromRun(Start):
    run: LoadedRun

    def __init__(self, run: LoadedRun, paths: Sequence[Path], reading: Reading) -> None:
        self.run, self._paths, self._reading = run, paths, reading
        self.name = run.folder.path.resolve().name
        self.own, self.is_used = run.samples, run.manifest.is_used
        self.test_identities, self.cache = run.test_identities, run.settings.cache
        self.encoders, self.machine = run.model.encoders, run.machine
        self.digest = sha256((run.folder.model / "classifier.safetensors").read_bytes()).hexdigest()

    def new_samples(self, labelled: Collection[str]) -> list[Samples]:
        """Samples that were labelled on another day are looked for too, whatever the paths."""
        new = read_new(self._paths, self.run, self._reading)
        elsewhere = set(labelled).difference(*map(full_names, (self.own, *new)))
        with suppress(InputError), hushed():  # The catalogue names whatever cannot be found.
            new += find_samples(sorted(elsewhere), self.run, self._reading)[0] if elsewhere else []
        return new

    def update(self, given: NamedSamples, out: RunFolder, notes: dict[str, str]) -> dict[str, Any]:
        """Write the run with these labels to `out`, and return its `Changes`."""
        readable = keep_readable(given, self.cache)
        labels = [given.classes[label] for label in readable.labels]
        new = update_run(self.run, readable, labels, out, overwrite=True, notes=notes)
        return asdict(new.changes)


class FromPile(Start):
    def __init__(self, pile: Pile, options: dict[str, Any]) -> None:
        """`options` are for `train`."""
        self._pile, self.name, self.notices = pile, pile.name, pile.notices
        self.cache = options.get("cache")
        splits = {name: keep_readable(each, self.cache) for name, each in pile.labelled.items()}
        everything = concatenate([*filter(None, [splits.get("train")]), *pile.unlabelled])
        most = _ROWS_TO_PLAN_FROM if everything.images is None else _IMAGES_TO_PLAN_FROM
        with hushed():
            rows = np.random.default_rng(0).permutation(len(everything))[:most]
            some = keep_readable(everything.take(rows), self.cache)
            self.encoders, self.machine, self._options = default_encoders(
                some, options, len(everything)
            )
        self.own = concatenate([splits.pop("train", some.take(np.arange(0)))])
        self.is_used = np.ones(len(self.own), bool)
        self._held_out = {name: concatenate([each]) for name, each in splits.items()}
        self.test_identities = {each for split in splits.values() for each in identities(split)}
        known = identities(self.own), self.own.classes, self.own.labels.tolist(), self._options
        self.digest = sha256(repr(known).encode()).hexdigest()

    @property
    def has_test(self) -> bool:
        return "test" in self._held_out

    def new_samples(self, labelled: Collection[str]) -> list[Samples]:
        return self._pile.unlabelled

    def train(
        self,
        given: NamedSamples,
        is_random: np.ndarray,
        out: RunFolder,
        notes: dict[str, str],
        *,
        are_picked: bool,
    ) -> dict[str, Any]:
        """Write a new run to `out`, tested on the samples that `is_random` marks, and describe it.

        A class that only they have is learnt rather than tested.
        """
        is_tested = is_random & np.isin(given.labels, given.labels[~is_random])
        given = replace(given, origin=self.name)
        held_out = dict(self._held_out)
        if is_tested.any():
            held_out["test"] = replace(given.take(np.flatnonzero(is_tested)), origin="random check")
        learnt = given.take(np.flatnonzero(~is_tested))
        options: dict[str, Any] = self._options | held_out
        options |= {"picked_samples": are_picked, "all_images": True}
        # Trained elsewhere, since a run in `out` without its notes would be taken for the user's.
        with TemporaryDirectory() as scratch, locked(out.path):
            run = train(learnt, (new := RunFolder(Path(scratch, out.path.name))).path, **options)
            write_json(new.record, new.read_record() | {"reviewed": notes})
            out.adopt_replacement()
            with atomically(out.replacement.path) as partial:
                shutil.copytree(new.path, partial, ignore=shutil.ignore_patterns(".lock"))
            out.adopt_replacement()
        measured_on = [*run.scores][-1]
        sizes = sorted(zip(learnt.counts.tolist(), learnt.classes, strict=True))
        return {
            "added": len(learnt),
            "classes": [{"name": name, "samples_after": size} for size, name in sizes],
            "measured_on": None if measured_on == "training" else measured_on,
            "after": run.scores[measured_on]["balanced_accuracy"],
        }
