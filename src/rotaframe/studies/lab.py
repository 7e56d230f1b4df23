"""What a study is given: its scale, its data, and a memory of the trials that it has finished."""

import hashlib
import json
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeVar

from filelock import FileLock

from rotaframe.console import hushed, say
from rotaframe.errors import InputError, look_up
from rotaframe.files import read_json, remove, write_json
from rotaframe.studies.findings import Place
from rotaframe.studies.progress import Progress

STUDY_FORMAT = 1
# Raise this when the same terms would give a trial another result, so that old ones are rerun.
_REVISION = 1

Scale = Literal["small", "medium", "paper"]
Plan = TypeVar("Plan")
Result = TypeVar("Result")


class _NotRun(Exception):
    """A cell that was not asked for needs a trial that has not finished."""


@dataclass
class Lab:
    out: Path
    data: Path | None = None
    scale: Scale = "small"
    seed_count: int | None = None
    device: str = "auto"
    bf16: bool = False
    """Whether networks train in mixed precision. Rotations are made in single precision still."""
    rows: Sequence[str] = ()
    columns: Sequence[str] = ()
    """The rows and columns to train. Empty means all."""
    progress: Progress = field(default_factory=Progress, init=False)
    was_on_disk: dict[str, bool] = field(default_factory=dict, init=False)
    """Whether each trial had already finished when this run first asked for it."""
    missing_cells: int = field(default=0, init=False)
    _may_train: bool = field(default=True, init=False)

    @property
    def precision_flags(self) -> dict[str, str]:
        return {"precision": "bf16"} if self.bf16 else {}

    def seeds(self, usual: int = 3) -> range:
        return range(self.seed_count or usual)

    def plan(self, plans: Mapping[str, Plan]) -> Plan:
        return plans[self.scale]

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

    def run_cells(
        self,
        places: Iterable[Place],
        run: Callable[[str, str], Result],
        trials: Callable[[str], int] | None = None,
    ) -> dict[Place, Result]:
        """`run(row, column)` for the cells that were asked for, and for others that have finished.

        A row's cell takes `trials(row)` trials, or by default one for each seed.
        """
        places = list(places)
        rows = _chosen("row", self.rows, [row for row, _ in places])
        columns = _chosen("column", self.columns, [column for _, column in places])
        wanted = [(row, column) for column in columns for row in rows if (row, column) in places]
        if not wanted:
            raise InputError("This study runs none of these rows in these columns, at this scale.")
        self.progress.expected += sum(trials(r) if trials else len(self.seeds()) for r, _ in wanted)
        found = {place: run(*place) for place in wanted}
        # The others are read last, to include whatever other calls have finished meanwhile.
        self._may_train = False
        for place in [place for place in places if place not in wanted]:
            with suppress(_NotRun):
                found[place] = run(*place)
        self._may_train, self.missing_cells = True, len(places) - len(found)
        return {place: found[place] for place in places if place in found}

    def each_seed(self, name: str, plan: Any, seeds: range, run: Callable[[int], Any]) -> list[Any]:
        """`run(seed)`, once for each, where a trial is too short to need a checkpoint."""

        def trial(seed: int) -> Any:
            return self.once(f"{name}, seed {seed}", [name, repr(plan), seed], lambda _: run(seed))

        return [trial(seed) for seed in seeds]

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
                say(f"{self.progress.describe()}: {label}")
                started, cpu_started = time.monotonic(), time.process_time()
                # A trial at the paper's scale is long enough for its epochs to be worth watching.
                with nullcontext() if self.scale == "paper" else hushed():
                    result = run(checkpoint)
                timed = {"result": result, "seconds": time.monotonic() - started}
                timed["cpu_seconds"] = time.process_time() - cpu_started
                write_json(record, {"format": STUDY_FORMAT, "terms": terms, **timed})
            remove(checkpoint)
        finished = read_json(record, newest_format=STUDY_FORMAT)
        self.progress.seconds.append(finished["seconds"])
        return finished["result"]


def _chosen(kind: str, asked: Sequence[str], names: list[str]) -> list[str]:
    """The names that were asked for, in any case, or all. "cp" stands for "OPT (CP)"."""
    short = {name.lower().removeprefix("opt (").removesuffix(")"): name for name in names}
    known = short | {name.lower(): name for name in names}
    chosen = [known.get(each.lower()) or look_up(kind, each, short) for each in asked]
    return list(dict.fromkeys(chosen or names))
