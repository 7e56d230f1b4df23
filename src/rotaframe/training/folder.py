"""The files of a run, and who may write them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from rotaframe.errors import InputError
from rotaframe.files import remove, write_csv, write_json
from rotaframe.training.records import RUN_FORMAT, read_run


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def record(self) -> Path:
        """The settings and the sources of data, written first."""
        return self.path / "run.json"

    @property
    def results(self) -> Path:
        """The scores, written last: a run that has them is finished."""
        return self.path / "results.json"

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.csv"

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoint.safetensors"

    @property
    def model(self) -> Path:
        return self.path / "model"

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    def check_vacant(self, *, overwrite: bool) -> None:
        if self.record.exists():
            if not overwrite:
                unfinished = "" if self.results.exists() else f", `rotaframe resume {self.path}`"
                raise InputError(
                    f"{self.path} already holds a run. "
                    f"Use another --out{unfinished} or --overwrite."
                )
        else:
            check_empty(self.path)

    def begin(self, record: dict[str, Any]) -> None:
        """Clear an earlier run's files, and none of the user's, and write the new record."""
        for path in (self.results, self.checkpoint, self.model, self.metrics, self.report):
            remove(path)
        remove(self.path / "model.onnx")
        write_json(self.record, {"format": RUN_FORMAT, **record})

    def read_record(self) -> dict[str, Any]:
        if not self.record.exists():
            cause = "it has no run.json" if self.path.exists() else "it does not exist"
            raise InputError(f"{self.path} is not a run folder: {cause}.")
        return read_run(self.record)

    def write_metrics(self, history: list[dict[str, Any]]) -> None:
        columns = list(dict.fromkeys(name for row in history for name in row))
        write_csv(self.metrics, columns, ([row.get(name) for name in columns] for row in history))


def check_empty(path: Path) -> None:
    if path.exists() and (not path.is_dir() or any(p.name[0] != "." for p in path.iterdir())):
        raise InputError(f"{path} exists and holds something else. Give --out a new folder.")


def unused_path(name: str) -> Path:
    """`runs/name`, or the first of `runs/name-2`, `runs/name-3`... that does not exist."""
    numbered = (Path("runs", name if number == 1 else f"{name}-{number}") for number in count(1))
    return next(path for path in numbered if not path.exists())


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Create `folder` and keep other runs out. The system lets go if the process dies."""
    lock = FileLock(folder / ".lock", blocking=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise InputError(f"Another run is writing to {folder}.") from None
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from error
    try:
        yield
    finally:
        lock.release()
