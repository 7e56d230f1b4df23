"""Which files `--out` may replace: our own output, and nothing that a person wrote or edited."""

import os
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rotaframe.errors import InputError
from rotaframe.files import atomically

EMBEDDINGS_MARK = b"rotaframe embed"
"""The comment of an .npz file that `embed` wrote."""

_MICROSECONDS = 10**6


def check_predictions_target(path: Path, inputs: Iterable[Path] = ()) -> None:
    """An existing file must be as `writing_predictions` left it."""
    if not _holds_something(path):
        return
    if any(each.exists() and path.samefile(each) for each in inputs):
        raise InputError(f"--out {path} is one of the inputs. Name a new CSV file.")
    if path.stat().st_mtime_ns // 1000 % _MICROSECONDS != _checksum(path):
        raise InputError(
            f"--out {path} is not as `predict` wrote it, and may hold your edits. "
            "Name a new file, or delete that one."
        )


@contextmanager
def writing_predictions(path: Path) -> Iterator[Path]:
    """As `atomically`, and mark the file as unedited.

    A CSV file has no place for a mark, so its checksum becomes the microseconds of its time of
    modification. Any edit loses that, and it needs no second file.
    """
    with atomically(path) as partial:
        yield partial
        if partial.is_file():
            check_predictions_target(path)  # It may have been edited in the meantime.
            second = int(partial.stat().st_mtime) - 1
            os.utime(partial, ns=(1000 * (second * _MICROSECONDS + _checksum(partial)),) * 2)


def _checksum(path: Path) -> int:
    """Never 0, which is what a file system that keeps only whole seconds gives every file."""
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(2**20):
            checksum = zlib.crc32(block, checksum)
    return 1 + checksum % (_MICROSECONDS - 1)


def check_export_target(path: Path) -> None:
    if _holds_something(path) and not is_our_export(path):
        raise InputError(f"{path} holds something other than an export. Name a new file.")


def is_our_export(path: Path) -> bool:
    """Whether it is an ONNX file with our metadata. Without the `onnx` extra, none is."""
    if not path.is_file():
        return False
    try:
        import onnx

        model = onnx.load(path, format="protobuf", load_external_data=False)
    except Exception:  # Protobuf's errors have no narrower base.
        return False
    return {"classes", "preprocessing"} <= {entry.key for entry in model.metadata_props}


def check_embeddings_target(path: Path) -> None:
    if path.suffix.lower() != ".npz":
        raise InputError(f"--out {path} must end in .npz.")
    if _holds_something(path) and not _is_marked(path):
        raise InputError(
            f"--out {path} holds something other than features of ours. Name a new file."
        )


def _is_marked(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return archive.comment == EMBEDDINGS_MARK


def _holds_something(path: Path) -> bool:
    if path.is_dir():
        raise InputError(f"--out {path} is a folder. Name a file.")
    return path.is_file() and path.stat().st_size > 0
