"""Zip and tar archives, unpacked into the cache and never beside the data."""

import hashlib
import lzma
import shutil
import stat
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import IO, NamedTuple

from rotaframe.console import say, warn
from rotaframe.data.cache import default_cache_folder
from rotaframe.data.kinds.decode import names_an_image
from rotaframe.data.limits import MAX_ROWS, most_unpacked_bytes
from rotaframe.data.readers.decoding import format_of
from rotaframe.data.readers.folders import SPLIT_NAMES, visible_entries
from rotaframe.data.reading import Reading
from rotaframe.errors import InputError, first_line, some

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz")

_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, lzma.LZMAError, zlib.error, EOFError)
_NAME_IS_UTF_8 = 0x800
_BLOCK_BYTES = 4096
_PAPERWORK = ("readme", "license", "licence", "citation")


class _Member(NamedTuple):
    name: str
    size: int
    open: Callable[[], IO[bytes] | None] | None
    """None for a link or a device."""


def is_archive(path: Path) -> bool:
    return format_of(path) in ARCHIVE_SUFFIXES and path.is_file()


def unpack(archive: Path, reading: Reading) -> Path:
    """The folder of the archive's content, below any folders that only wrap it."""
    status = archive.stat()
    identity = repr((str(archive.resolve()), status.st_size, status.st_mtime_ns))
    # The settings of a run are a `Reading` that also names a cache.
    cache = Path(getattr(reading, "cache", None) or default_cache_folder()).expanduser()
    folder = cache / "unpacked" / hashlib.sha256(identity.encode()).hexdigest()[:16]
    if not folder.is_dir():
        say(f"Unpacking {archive} into {folder}")
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                _extract(archive, whole := Path(scratch, "content"))
                whole.rename(folder)
        except (*_DAMAGE, OSError, RuntimeError) as error:
            if not folder.is_dir():  # Otherwise another process was quicker.
                raise InputError(f"Cannot unpack {archive}: {first_line(error)}.") from error
    while (inner := _wrapped(folder)) is not None:
        folder = inner
    return folder


def _extract(archive: Path, target: Path) -> None:
    target.mkdir()
    limit = min(most_unpacked_bytes(archive.stat().st_size), shutil.disk_usage(target).free)
    total, links = 0, []
    for count, member in enumerate(_members(archive), start=1):
        # Both libraries give no more bytes than a member declares.
        total += max(member.size, _BLOCK_BYTES)
        if total > limit or count > MAX_ROWS:
            raise InputError(
                f"{archive} unpacks to more than {limit:,} bytes, which is the limit for its size "
                "and the cache's disk. If you trust it, unpack it yourself."
            )
        name = PureWindowsPath(member.name)
        if name.anchor or ".." in name.parts or any(PureWindowsPath(p).drive for p in name.parts):
            raise InputError(f"{archive} holds a path that leads outside it: {member.name}")
        if member.open is None or (source := member.open()) is None:
            links.append(member.name)
            continue
        file = target.joinpath(*name.parts)
        file.parent.mkdir(parents=True, exist_ok=True)
        with source, file.open("xb") as copy:
            shutil.copyfileobj(source, copy)
    if links:
        warn(f"{archive}: left out links and special files: {some(links)}.")


def _members(archive: Path) -> Iterator[_Member]:
    if format_of(archive) != ".zip":
        with tarfile.open(archive) as tar:
            for each in (each for each in tar if not each.isdir()):
                opener = partial(tar.extractfile, each) if each.isfile() else None
                yield _Member(each.name, each.size, opener)
        return
    with zipfile.ZipFile(archive) as zipped:
        for info in zipped.infolist():
            name = info.filename
            if not info.flag_bits & _NAME_IS_UTF_8:
                with suppress(UnicodeError):  # macOS writes UTF-8 without saying so.
                    name = name.encode("cp437").decode()
            is_link = stat.S_ISLNK(info.external_attr >> 16)
            if not name.endswith(("/", "\\")):
                yield _Member(name, info.file_size, None if is_link else partial(zipped.open, info))


def _wrapped(folder: Path) -> Path | None:
    """The folder's one sub-folder, unless that is a split or a class."""
    entries = [e for e in visible_entries(folder) if not e.name.lower().startswith(_PAPERWORK)]
    if len(entries) != 1 or not entries[0].is_dir() or entries[0].name.lower() in SPLIT_NAMES:
        return None
    inside = visible_entries(entries[0].path)
    is_a_class = all(names_an_image(entry.name) for entry in inside)
    return None if is_a_class else Path(entries[0].path)
