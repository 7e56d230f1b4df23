"""What a study is given: its scale, its data, and a memory of the trials that it has finished."""

import hashlib
import json
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeVar

from filelock import FileLock

from rotaframe.console import hushed, say
from rotaframe.errors import InputError
from rotaframe.files import read_json, remove, write_json
from rotaframe.studies.progress import Progress

STUDY_FORMAT = 1
# Raise this when the same terms would give a trial another result, so that old ones are rerun.
_REVISION = 1

Scale = Literal["small", "medium", "paper"]
Plan = TypeVar("Plan")


@dataclass(frozen=True)
class Lab:
    out: Path
    data: Path | None = None
    scale: Scale = "small"
    seed_count: int | None = None
    device: str = "auto"
    bf16: bool = False
    """Whether networks train in mixed precision. Rotations are made in single precision still."""
    progress: Progress = field(default_factory=Progress, init=False, compare=False)
    was_on_disk: dict[str, bool] = field(default_factory=dict, init=False, compare=False)
    """Whether each trial had already finished when this run first asked for it."""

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
        with FileLock(folder / f".{name}.lock"):
            self.was_on_disk.setdefault(name, record.exists())
            if not record.exists():
                say(f"{self.progress.describe()}: {label}")
                started, cpu_started = time.monotonic(), time.process_time()
                with hushed():
                    result = run(checkpoint)
                timed = {"result": result, "seconds": time.monotonic() - started}
                timed["cpu_seconds"] = time.process_time() - cpu_started
                write_json(record, {"format": STUDY_FORMAT, "terms": terms, **timed})
            remove(checkpoint)
        finished = read_json(record, newest_format=STUDY_FORMAT)
        self.progress.finish(finished["seconds"])
        return finished["result"]
