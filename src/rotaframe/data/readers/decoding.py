"""From a file, compressed or not, to its text."""

import bz2
import gzip
import io
import lzma
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rotaframe.console import warn
from rotaframe.data.limits import MAX_ROWS, most_unpacked_bytes
from rotaframe.errors import InputError, first_line

_DECOMPRESSORS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
_SPLITS_AS_SUFFIXES = (".train", ".valid", ".dev", ".test")
_MOST_BYTES_IN_MEMORY = 2**32
# The one accent may be in the last row. Plain ASCII can pass for UTF-7 or HZ, which nobody uses.
_DETECTION: dict[str, Any] = {"max_bytes": sys.maxsize, "exclude_encodings": ("utf-7", "hz")}


def format_of(path: Path) -> str:
    """The suffix that tells what a file holds: `.csv` for `DATA.CSV.gz`."""
    suffix = (Path(path.stem) if path.suffix.lower() in _DECOMPRESSORS else path).suffix.lower()
    return ".txt" if suffix in _SPLITS_AS_SUFFIXES else suffix


def read_bytes(path: Path) -> bytes:
    if (decompress := _DECOMPRESSORS.get(path.suffix.lower())) is None:
        return path.read_bytes()
    content = io.BytesIO()
    limit = min(most_unpacked_bytes(path.stat().st_size), _MOST_BYTES_IN_MEMORY)
    try:
        with decompress(path) as file:
            while block := file.read(2**24):
                content.write(block)
                if content.tell() > limit:
                    raise InputError(
                        f"{path} unpacks to more than the limit of {limit:,} bytes. "
                        "If you trust it, unpack it yourself."
                    )
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        raise InputError(f"Cannot unpack {path}: {first_line(error)}.") from error
    return content.getvalue()


def read_text(path: Path, encoding: str | None) -> str:
    """A file's text, with every kind of line end as a newline."""
    import chardet

    raw = read_bytes(path)
    if max(raw.count(b"\n"), raw.count(b"\r")) > MAX_ROWS:
        raise InputError(f"{path} has more than {MAX_ROWS:,} rows, which is the limit.")
    used = encoding or chardet.detect(raw, **_DETECTION)["encoding"] or "utf-8"
    try:
        text = raw.decode(used)
    except (UnicodeError, LookupError) as error:
        raise InputError(f"Cannot read {path} as text ({error}). Give its --encoding.") from error
    if "\0" in text:
        raise InputError(f"{path} is not text in a known encoding. Give its --encoding.")
    if not (encoding or raw.isascii() or used.lower().startswith("utf")):
        warn(f"{path} is not UTF-8; reading it as {used}. If that is wrong, give --encoding.")
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
