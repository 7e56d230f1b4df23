"""Writing files whole or not at all."""

import csv
import errno
import glob
import json
import os
import re
import shutil
import stat
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TextIO

from rotaframe.errors import InputError, first_line

PARTIAL = ".rotaframe-partial"
"""The suffix of whatever is still being written."""

_STARTS_A_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_PLAIN_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or a folder, and move it to `path` once it is complete.

    A link is written through, and a file keeps its mode. A pipe or a device is yielded itself.
    A folder that exists has its files replaced one by one, and keeps any others. Of two writers at
    once, the last to finish wins, whole.
    """
    target = path.resolve()
    partial = target.with_name(f".{target.name}.{os.getpid()}.{uuid.uuid4().hex[:6]}{PARTIAL}")
    try:
        if path.exists() and not (path.is_file() or path.is_dir()):
            yield path
            return
        if target.is_file() and not target.stat().st_mode & stat.S_IWUSR:
            raise PermissionError(errno.EACCES, "it is read-only")
        _remove_abandoned(target)
        partial.touch()
        # safetensors makes its files private, so every file is given the mode of an ordinary one.
        mode = stat.S_IMODE((target if target.is_file() else partial).stat().st_mode)
        partial.unlink()
        yield partial
        for file in partial.rglob("*") if partial.is_dir() else [partial]:
            if file.is_file():
                with file.open("rb+") as written:
                    os.fsync(written.fileno())
                with suppress(PermissionError):  # Some file systems have no modes.
                    file.chmod(mode)
        if partial.is_dir() and target.is_dir():
            _move_files(partial, target)
        else:
            partial.replace(target)
    except BrokenPipeError:
        raise
    except Exception as error:
        # safetensors reports a full disk as an error of its own.
        if isinstance(error, OSError) or type(error).__name__ == "SafetensorError":
            cause = getattr(error, "strerror", None) or first_line(error)
            raise InputError(f"Cannot write {path}: {cause}.") from error
        raise
    finally:
        with suppress(OSError):
            remove(partial)


def _remove_abandoned(target: Path) -> None:
    """What writers of this path left when they were killed."""
    for partial in target.parent.glob(f".{glob.escape(target.name)}.[0-9]*.??????{PARTIAL}"):
        if not _is_running(int(partial.name.split(".")[-3])):
            with suppress(OSError):
                remove(partial)


def _is_running(process: int) -> bool:
    """Windows has no such test, but there a file that is being written cannot be removed."""
    if os.name != "posix":
        return False
    with suppress(ProcessLookupError):
        with suppress(PermissionError):
            os.kill(process, 0)
        return True
    return False


def _move_files(source: Path, target: Path) -> None:
    for file in [each for each in source.rglob("*") if each.is_file()]:
        place = target / file.relative_to(source)
        place.parent.mkdir(parents=True, exist_ok=True)
        file.replace(place)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    elif path.is_symlink() or path.exists():
        path.unlink()


def write_json(path: Path, content: Any) -> None:
    with atomically(path) as partial:
        partial.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


def read_json(path: Path, *, newest_format: int | None = None) -> dict[str, Any]:
    """Read one of our own JSON files, and check its format version if it carries one."""
    try:
        content = json.loads(path.read_bytes())
        if not isinstance(content, dict):
            raise TypeError("it is not a JSON object")
        if newest_format is not None and "format" not in content:
            raise TypeError("it states no format")
        is_newer = newest_format is not None and content["format"] > newest_format
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f"{path} is damaged: {first_line(error)}.") from error
    if is_newer:
        raise InputError(
            f"{path} has format {content['format']}, and this version of rotaframe reads formats "
            f"up to {newest_format}. Upgrade rotaframe to open it."
        )
    return content


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with atomically(path) as partial, open_csv(partial) as file:
        write_rows(file, header, rows)


def open_csv(path: Path) -> TextIO:
    return path.open("w", encoding="utf-8", errors="backslashreplace", newline="")


def write_rows(file: TextIO, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write CSV in which no text cell can be taken for a formula by a spreadsheet."""
    # The writer quotes only the line ends that it would write itself, so it is given both.
    writer = csv.writer(SimpleNamespace(write=lambda line: file.write(f"{line[:-2]}\n")))
    writer.writerows([as_cell(cell) for cell in row] for row in chain([header], rows))


def as_cell(cell: object) -> object:
    if (
        isinstance(cell, str)
        and _STARTS_A_FORMULA.match(cell)
        and not _PLAIN_NUMBER.fullmatch(cell)
    ):
        return f"'{cell}"
    return cell


def from_cell(cell: str) -> str:
    """The text that `as_cell` made this of."""
    return cell[1:] if as_cell(cell[1:]) == cell != "" else cell
