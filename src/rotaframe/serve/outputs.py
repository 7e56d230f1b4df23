"""Which files `--out` may replace: earlier output, and nothing that could be someone's data."""

import mmap
import re
import zipfile
from collections.abc import Iterable
from pathlib import Path

from rotaframe.errors import InputError

EMBEDDINGS_MARK = b"rotaframe embed"
"""The comment of an .npz file that `embed` wrote."""

_PREDICTIONS_HEADER = re.compile(
    rb"(\xef\xbb\xbf)?path,label,probability(,\w+_\d+)*,error(,status,novelty(,candidates)?)?\r?\n"
)
_ONE_WORD = re.compile(rb"\w{0,32}\s*")
_LONGEST_HEADER = 2**22
_SMALLEST_NETWORK = 64
# The key of one of our metadata entries, as protobuf writes it.
_OUR_ONNX_KEY = b"\n\rpreprocessing"


def check_predictions_target(path: Path, inputs: Iterable[Path]) -> None:
    """An existing file must hold predictions, or be a CSV file with one word in it."""
    if not _holds_something(path):
        return
    with path.open("rb") as file:
        header, has_rows = file.readline(_LONGEST_HEADER), bool(file.read(1))
    is_bare = (
        path.resolve().suffix.lower() == ".csv" and not has_rows and _ONE_WORD.fullmatch(header)
    )
    if any(each.exists() and path.samefile(each) for each in inputs):
        raise InputError(f"--out {path} is one of the inputs. Name a new CSV file.")
    if not (is_bare or _PREDICTIONS_HEADER.fullmatch(header)):
        raise InputError(f"--out {path} holds something other than predictions. Name a new file.")


def check_export_target(path: Path) -> None:
    """An existing file must be an export of ours, or an .onnx file too small to hold a network."""
    if not _holds_something(path) or is_our_export(path):
        return
    if path.resolve().suffix.lower() != ".onnx" or path.stat().st_size > _SMALLEST_NETWORK:
        raise InputError(f"{path} holds something other than an export. Name a new file.")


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


def is_our_export(path: Path) -> bool:
    if not path.is_file() or not path.stat().st_size:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        # An ONNX file starts with its version, and has its metadata near the end.
        return content[0] == 8 and content.rfind(_OUR_ONNX_KEY) >= 0


def _holds_something(path: Path) -> bool:
    if path.is_dir():
        raise InputError(f"--out {path} is a folder. Name a file.")
    return path.is_file() and path.stat().st_size > 0
