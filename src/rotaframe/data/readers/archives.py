"""Zip and tar archives, unpacked into the cache and never beside the data."""

import hashlib
import lzma
import shutil
import stat
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import Any

from rotaframe.console import say, warn
from rotaframe.data.cache import default_cache_folder
from rotaframe.data.kinds.decode import names_an_image
from rotaframe.data.limits import MAX_ROWS, most_unpacked_bytes
from rotaframe.data.readers.decoding import find_encoding, format_of, is_utf_8
from rotaframe.data.readers.folders import SPLIT_NAMES, visible_entries
from rotaframe.data.reading import Reading
from rotaframe.errors import InputError, first_line, some

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz")

_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, lzma.LZMAError, zlib.error, EOFError)
_NAME_IS_UTF_8 = 0x800
# Windows writes names in the code pages of DOS.
_OEM_ENCODINGS = ("cp850", "cp852", "cp857", "cp866", "cp874", "cp932", "gb18030", "big5", "cp949")
_BLOCK_BYTES = 4096
_PAPERWORK = ("readme", "license", "licence", "citation")


def is_archive(path: Path) -> bool:
    return format_of(path) in ARCHIVE_SUFFIXES and path.is_file()


def unpack(archive: Path, reading: Reading) -> Path:
    """The folder of the archive's content, below any folders that only wrap it."""
    # The settings of a run are a `Reading` that also names a cache.
    cache = Path(getattr(reading, "cache", None) or default_cache_folder()).expanduser()
    try:
        status, encoding = archive.stat(), _encoding_of_names(archive, reading)
        identity = repr((str(archive.resolve()), status.st_size, status.st_mtime_ns)) + encoding
        folder = cache / "unpacked" / hashlib.sha256(identity.encode()).hexdigest()[:16]
        if not folder.is_dir():
            say(f"Unpacking {archive} into {folder}")
            _extract(archive, folder, encoding or "utf-8")
    except (*_DAMAGE, OSError, RuntimeError, LookupError, UnicodeError) as error:
        raise InputError(f"Cannot unpack {archive}: {first_line(error)}.") from error
    while (inner := _wrapped(folder)) is not None:
        folder = inner
    return folder


def _encoding_of_names(archive: Path, reading: Reading) -> str:
    """Empty for UTF-8, which macOS writes without saying so."""
    if format_of(archive) != ".zip":
        return ""
    with zipfile.ZipFile(archive) as zipped:
        names = [e.orig_filename for e in zipped.infolist() if not e.flag_bits & _NAME_IS_UTF_8]
    raw = "\n".join(names).encode("cp437")
    return "" if is_utf_8(raw) else reading.encoding or find_encoding(archive, raw, _OEM_ENCODINGS)


def _extract(archive: Path, folder: Path, encoding: str) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    limit = min(most_unpacked_bytes(archive.stat().st_size), shutil.disk_usage(folder.parent).free)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        (whole := Path(scratch, "content")).mkdir()
        if format_of(archive) == ".zip":
            with zipfile.ZipFile(archive, metadata_encoding=encoding) as zipped:
                zipped.extractall(whole, _checked(archive, zipped.infolist(), limit))
        else:
            with tarfile.open(archive) as tar:
                tar.extractall(whole, _checked(archive, tar, limit), filter="data")
        try:
            whole.rename(folder)
        except OSError:
            if not folder.is_dir():  # Otherwise another process was quicker.
                raise


def _checked(archive: Path, members: Any, limit: int) -> Iterator[Any]:
    """The plain files. Both libraries give no more bytes than a member declares."""
    total, links = 0, []
    for count, member in enumerate(members, start=1):
        if isinstance(member, zipfile.ZipInfo):
            name = member.filename = member.filename.replace("\\", "/")
            size, is_plain = member.file_size, not stat.S_ISLNK(member.external_attr >> 16)
        else:
            name, size, is_plain = member.name, member.size, member.isfile()
        if (total := total + max(size, _BLOCK_BYTES)) > limit or count > MAX_ROWS:
            raise InputError(
                f"{archive} unpacks to more than {limit:,} bytes, which is the limit for its size "
                "and the cache's disk. If you trust it, unpack it yourself."
            )
        if PureWindowsPath(name).anchor or ".." in PureWindowsPath(name).parts:
            raise InputError(f"{archive} holds a path that leads outside it: {name}")
        if is_plain:
            yield member
        elif isinstance(member, zipfile.ZipInfo) or not (member.isdir() or member.linkname == name):
            links.append(name)
    if links:
        warn(f"{archive}: left out links and special files: {some(links)}.")


def _wrapped(folder: Path) -> Path | None:
    """The folder's one sub-folder, unless that is a split or a class."""
    entries = [e for e in visible_entries(folder) if not e.name.lower().startswith(_PAPERWORK)]
    if len(entries) != 1 or not entries[0].is_dir() or entries[0].name.lower() in SPLIT_NAMES:
        return None
    inside = visible_entries(entries[0].path)
    is_a_class = all(names_an_image(entry.name) for entry in inside)
    return None if is_a_class else Path(entries[0].path)
