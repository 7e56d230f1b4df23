"""What a study is given: its scale, its data, and a memory of the trials that it has finished."""

import hashlib
import json
import re
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace
from typing import Any, Literal

from filelock import FileLock

from rotaframe.console import hushed, say
from rotaframe.errors import InputError, look_up
from rotaframe.files import read_json, remove, write_json
from rotaframe.studies.findings import Place

STUDY_FORMAT = 1
# Raise this when the same terms would give a trial another result, so that old ones are rerun.
_REVISION = 1

Flags = dict[str, Any]
"""Flags of `rotaframe train`, such as "epochs" or "rotation.lr"."""


class Plan(SimpleNamespace):
    """A study's sizes at one scale."""


@dataclass(frozen=True)
class Job:
    """What gives one cell of a table its figures."""

    run: Callable[[], Any]
    trials: int


class _NotRun(Exception):
    """A cell that was not asked for needs a trial that has not finished."""


@dataclass
class Lab:
    out: Path
    data: Path | None = None
    scale: Literal["small", "medium", "paper"] = "small"
    seed_count: int | None = None
    device: str = "auto"
    bf16: bool = False
    """Whether networks train in mixed precision. Rotations are made in single precision still."""
    rows: Sequence[str] = ()
    columns: Sequence[str] = ()
    """The rows and columns to train. Empty means all."""
    details: dict[str, Any] = field(default_factory=dict, init=False)
    """Settings chosen, curves and the like, for the JSON file."""
    expected: int = field(default=0, init=False)
    seconds: list[float] = field(default_factory=list, init=False)
    """Of the `expected` trials that have finished, in this run or an earlier one."""
    was_on_disk: dict[str, bool] = field(default_factory=dict, init=False)
    """Whether each trial had already finished when this run first asked for it."""
    missing_cells: int = field(default=0, init=False)
    _may_train: bool = field(default=True, init=False)

    @property
    def precision_flags(self) -> dict[str, str]:
        return {"precision": "bf16"} if self.bf16 else {}

    def seeds(self, usual: int = 3) -> range:
        return range(self.seed_count or usual)

    def plan(self, **sizes: Sequence[Any]) -> Plan:
        """This scale's value of each size, given as (small, paper) or (small, medium, paper).

        A single value serves every scale.
        """
        place = {"small": 0, "medium": 1, "paper": 2}[self.scale]
        return Plan(**{name: each[min(place, len(each) - 1)] for name, each in sizes.items()})

    def look_for(self, *names: str) -> Path | None:
        """The first of these data sets that is in the data folder, or that it leads into."""
        if self.data is None:
            return None
        for name in names:
            parts, given = Path(name).parts, self.data.absolute()
            for inside in range(len(parts) + 1):
                place = given.joinpath(*parts[inside:])
                if place.parts[-len(parts) :] == parts and place.exists():
                    return place
        return None

    def find(self, *names: str) -> Path:
        if (found := self.look_for(*names)) is not None:
            return found
        wanted = " or ".join(names)
        if self.data is None:
            raise InputError(f"This study needs --data, a folder that holds {wanted}.")
        raise InputError(f"This study needs {wanted}, which {self.data} does not hold.")

    def run_cells(self, jobs: Mapping[Place, Job]) -> dict[Place, Any]:
        """The results of the cells that were asked for, and of others that have finished."""
        rows = _chosen("row", self.rows, [row for row, _ in jobs])
        columns = _chosen("column", self.columns, [column for _, column in jobs])
        wanted = [(row, column) for column in columns for row in rows if (row, column) in jobs]
        if not wanted:
            raise InputError("This study runs none of these rows in these columns, at this scale.")
        self.expected += sum(jobs[place].trials for place in wanted)
        found = {place: jobs[place].run() for place in wanted}
        # The others are read last, to include whatever other calls have finished meanwhile.
        self._may_train = False
        for place in jobs.keys() - wanted:
            with suppress(_NotRun):
                found[place] = jobs[place].run()
        self._may_train, self.missing_cells = True, len(jobs) - len(found)
        return {place: found[place] for place in jobs if place in found}

    def each_seed(
        self, runs: Mapping[str, Callable[[int], Any]], plan: Plan, seeds: range
    ) -> dict[str, list[Any]]:
        """Each named `run(seed)` for every seed, where a trial is too short for a checkpoint."""

        def trial(name: str, seed: int) -> Any:
            terms = [name, repr(plan), seed]
            return self.once(f"{name}, seed {seed}", terms, lambda _: runs[name](seed))

        self.expected += len(runs) * len(seeds)
        return {name: [trial(name, seed) for seed in seeds] for name in runs}

    def once(self, label: str, terms: Any, run: Callable[[Path], Any]) -> Any:
        """The result of `run(checkpoint)`, from disk if a trial on the same terms has finished.

        Studies that share a folder share their trials, and may run at the same time.
        """
        described = json.dumps([_REVISION, terms], sort_keys=True)
        name = hashlib.sha256(described.encode()).hexdigest()[:20]
        folder = self.out / "trials"
        record, checkpoint = folder / f"{name}.json", folder / f"{name}.safetensors"
        if not (self._may_train or record.exists()):
            raise _NotRun
        with FileLock(folder / f".{name}.lock"):
            self.was_on_disk.setdefault(name, record.exists())
            if not record.exists():
                say(f"{self._progress()}: {label}")
                started, cpu_started = time.monotonic(), time.process_time()
                # A trial at the paper's scale is long enough for its epochs to be worth watching.
                with nullcontext() if self.scale == "paper" else hushed():
                    result = run(checkpoint)
                timed = {"result": result, "seconds": time.monotonic() - started}
                timed["cpu_seconds"] = time.process_time() - cpu_started
                write_json(record, {"format": STUDY_FORMAT, "terms": terms, **timed})
            remove(checkpoint)
        finished = read_json(record, newest_format=STUDY_FORMAT)
        self.seconds.append(finished["seconds"])
        return finished["result"]

    def _progress(self) -> str:
        done, place = len(self.seconds), f"Trial {len(self.seconds) + 1} of {self.expected}"
        left = timedelta(seconds=round(fmean(self.seconds or [0]) * (self.expected - done)))
        return f"{place}, about {left} left" if done else place


def _chosen(kind: str, asked: Sequence[str], names: list[str]) -> list[str]:
    """The names that were asked for, in any case, or all. "cp" stands for "OPT (CP)"."""
    short = {name.lower().removeprefix("opt (").removesuffix(")"): name for name in names}
    known = short | {name.lower(): name for name in names}
    # A comma separates names, but one that is part of a name has a space after it.
    asked = [name for each in asked for name in re.split(",(?! )", each)]
    chosen = [known.get(each.lower()) or look_up(kind, each, short) for each in asked]
    return list(dict.fromkeys(chosen or names))
