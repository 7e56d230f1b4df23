"""The files of a run, and who may write them. Only what a run wrote is ever removed."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from rotaframe.console import warn
from rotaframe.data.readers.sources import Source, is_path
from rotaframe.errors import InputError
from rotaframe.files import remove, write_csv, write_json
from rotaframe.runs.planning.records import RUN_FORMAT, read_run
from rotaframe.runs.stored.model import model_files
from rotaframe.runs.stored.neighbours import NEIGHBOURS
from rotaframe.serve.outputs import is_our_export


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def record(self) -> Path:
        """The settings, the plan and the sources of data, written first."""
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
    def samples(self) -> Path:
        return self.path / "samples.csv"

    @property
    def manifest(self) -> Path:
        return self.path / "manifest.parquet"

    @property
    def held_out(self) -> Path:
        return self.path / "held_out.safetensors"

    @property
    def neighbours(self) -> Path:
        return self.path / NEIGHBOURS

    @property
    def suspects(self) -> Path:
        return self.path / "suspects.csv"

    @property
    def added(self) -> Path:
        """The samples that updates have added."""
        return self.path / "added.parquet"

    @property
    def model(self) -> Path:
        return self.path / "model"

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    @property
    def export(self) -> Path:
        return self.path / "model.onnx"

    @property
    def replacement(self) -> "RunFolder":
        """Where a run that is to overwrite this one stays until it is whole."""
        return RunFolder(self.path / ".rotaframe-replacement")

    def check_vacant(self, *, overwrite: bool, inputs: Iterable[Source] = ()) -> None:
        if self.replacement.results.exists() and overwrite:
            return
        if not self.record.exists():
            check_empty(self.path)
            return
        try:
            ours = self.own_files()
        except InputError as error:
            raise InputError(
                f"{self.path} holds something other than a run. {error} Give --out a new folder."
            ) from error
        if not overwrite:
            unfinished = "" if self.is_finished else f", `rotaframe resume {self.path}`"
            raise InputError(
                f"{self.path} already holds a run. Use another --out{unfinished} or --overwrite."
            )
        for path in self._lists_of_samples(RUN_FORMAT):
            if path.exists() and path not in ours:
                raise InputError(f"{path} is not part of the run, and a new run would replace it.")
        for path in (self.model, *self.model.rglob("*")):
            if path.is_symlink() and path.is_dir():
                raise InputError(
                    f"{path} is a link, and --overwrite would change what it leads to."
                )
        replaced = {path.resolve() for path in ours if not path.is_symlink()}
        for source in inputs:
            if is_path(source) and Path(source).expanduser().resolve() in replaced:
                raise InputError(
                    f"--overwrite would replace the input {source}. Use another --out."
                )

    @property
    def is_finished(self) -> bool:
        return self.results.exists() and not self.replacement.path.exists()

    def own_files(self) -> list[Path]:
        """What the run has written or may have."""
        files = [self.results, self.checkpoint, self.metrics, self.report]
        files += self._lists_of_samples(self.read_record()["format"])
        files += [self.export] if is_our_export(self.export) else []
        return [*files, *model_files(self.model), self.record]

    def _lists_of_samples(self, version: int) -> list[Path]:
        since = {
            4: [self.samples, self.held_out, self.suspects, self.added],
            5: [self.manifest, self.neighbours],
        }
        return [file for first, files in since.items() if version >= first for file in files]

    def begin(self, record: dict[str, Any]) -> "RunFolder":
        """Write a new run's record, and return the folder for its work: this one, if it is free."""
        self.adopt_replacement()
        work = self.replacement if self.record.exists() else self
        remove(self.replacement.path)
        work.path.mkdir(parents=True, exist_ok=True)
        write_json(work.record, {"format": RUN_FORMAT, **record})
        return work

    def adopt_replacement(self) -> None:
        """Put a finished replacement in place of the run. After a kill, call it again.

        Each file is replaced in one step. `atomically` would drop the rest if it were stopped.
        """
        new = self.replacement
        if not new.results.exists():
            return
        moves = {f: self.path / f.relative_to(new.path) for f in new.path.rglob("*") if f.is_file()}
        # The record marks the surplus files as gone, and model.json the new model as complete.
        order = {new.record: 0, new.model / "model.json": 2, new.report: 3, new.results: 4}
        try:
            if new.record.exists() and self.record.exists():
                for file in set(self.own_files()).difference(moves.values()):
                    file.unlink(missing_ok=True)
            for file in sorted(moves, key=lambda file: order.get(file, 1)):
                moves[file].parent.mkdir(parents=True, exist_ok=True)
                file.replace(moves[file])
        except OSError as error:
            raise InputError(
                f"Cannot replace {error.filename2 or error.filename}: {error.strerror}. The new "
                f"run is whole. If the file is open, close it. Then: rotaframe resume {self.path}"
            ) from error
        remove(new.path)

    def read_record(self) -> dict[str, Any]:
        if not self.record.exists():
            cause = "it has no run.json" if self.path.exists() else "it does not exist"
            raise InputError(f"{self.path} is not a run folder: {cause}.")
        return read_run(self.record)

    def write_metrics(self, history: list[dict[str, Any]]) -> None:
        columns = list(dict.fromkeys(name for row in history for name in row))
        try:
            write_csv(self.metrics, columns, ([row.get(c) for c in columns] for row in history))
        except InputError as error:
            # On Windows a file that is open in a spreadsheet cannot be replaced.
            if not isinstance(error.__cause__, PermissionError):
                raise
            warn(f"{error} Is it open in another program? Training goes on without it.")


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
