"""From a file, compressed or not, to its text."""

import bz2
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable, Sequence
from itertools import islice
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
SPLITS_AS_SUFFIXES = (".train", ".valid", ".dev", ".test")
_MOST_BYTES_IN_MEMORY = 2**32

ANSI_ENCODINGS = (
    *("cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257"),
    *("cp874", "cp932", "gb18030", "big5", "cp949", "euc-jp", "koi8-r", "mac-roman"),
)
"""What text is in where it is not Unicode. The first is that of western Europe."""
_WORD_BEYOND_ASCII = re.compile(rb"(?<![@-~])[@-~]*+[\x80-\xff][@-\xff]*")
_SIGNS = re.compile(r"([£€¥§±²³¼½¾×–—\xa0]+ |[A-Za-z]?[°º][CF]? |µ[a-zA-Z]? |[a-z]+[²³] )+")
# What Cyrillic, Turkish or two-byte characters become in a western code page.
_NOT_WESTERN = re.compile(r"[^ -~]{3}|[^ -~][@[\\^{~]|[a-zß-ÿ][À-Þ]|[ÂÃ][^ -~]|[ðýþÐÝÞ─-▓�]")
_FENCED = re.compile(r"```\w*(\n.*\n)```\s*", re.DOTALL)
_CLEAR_CONFIDENCE = 0.045
_WORDS_TO_JUDGE = 2000


def format_of(path: Path) -> str:
    """The suffix that tells what a file holds: `.csv` for `DATA.CSV.gz`."""
    suffix = (Path(path.stem) if path.suffix.lower() in _DECOMPRESSORS else path).suffix.lower()
    return ".txt" if suffix in SPLITS_AS_SUFFIXES else suffix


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


def read_text(path: Path, encoding: str | None, *, is_prose: bool = False) -> str:
    """A file's text, with every kind of line end as a newline."""
    raw = read_bytes(path)
    if max(raw.count(b"\n"), raw.count(b"\r")) > MAX_ROWS:
        raise InputError(f"{path} has more than {MAX_ROWS:,} rows, which is the limit.")
    try:
        text = raw.decode(encoding or find_encoding(path, raw, ANSI_ENCODINGS, is_prose=is_prose))
    except (UnicodeError, LookupError) as error:
        raise InputError(f"Cannot read {path} as text ({error}). Give its --encoding.") from error
    if "\0" in text:
        raise InputError(f"{path} holds NUL bytes. Remove them, or give its --encoding.")
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    # What was copied from a chat or a README may still have its code fence.
    return text if is_prose or not (fenced := _FENCED.fullmatch(text)) else fenced[1]


def is_utf_8(raw: bytes) -> bool:
    return raw.isascii() or raw.decode(errors="ignore").encode() == raw


def find_encoding(path: Path, raw: bytes, usual: Sequence[str], *, is_prose: bool = False) -> str:
    """Unicode, or the one of `usual` that is clearly right. Prose may have a stray byte."""
    if b"\0" not in raw and is_utf_8(raw):
        return "utf-8"
    import chardet

    if b"\0" in raw:
        found = chardet.detect(raw)
        if not str(found["encoding"]).lower().startswith("utf"):
            raise InputError(f"{path} is not text, but {found['mime_type']}. Save it as CSV.")
        return str(found["encoding"])
    # Digits and repeats would drown the few words that tell encodings apart.
    distinct = dict.fromkeys(_WORD_BEYOND_ASCII.findall(raw))
    words = b"".join(word + b" " for word in islice(distinct, _WORDS_TO_JUDGE))
    confidences: dict[str, tuple[float, str]] = {}
    for each in chardet.detect_all(words * 8, ignore_threshold=True, include_encodings=usual):
        name = each["encoding"] or usual[0]
        confidences.setdefault(words.decode(name, "replace"), (each["confidence"], name))
    (text, (confidence, name)), *rivals = confidences.items()
    western = words.decode(usual[0], "replace")
    if _SIGNS.fullmatch(western) or (text == western and not _NOT_WESTERN.search(western)):
        name = usual[0]
    elif confidence < max([_CLEAR_CONFIDENCE, *(2 * each for _, (each, _) in rivals)]):
        if not (is_prose and 10 * len(words) < len(raw)):
            raise InputError(
                f"{path} is not UTF-8, and holds too little text to tell what it is. Give "
                f"--encoding, such as {usual[0]} (western Europe), cp932 (Japan) or gbk (China)."
            )
        name = "latin-1"
    warn(f"{path} is not UTF-8; reading it as {name}. If that is wrong, give --encoding.")
    return name
