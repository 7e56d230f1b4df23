"""Keeping one batch's memory for the next."""

import ctypes
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

# The options of glibc's `mallopt`. A thread's heaps are 64 MB each, and need that pad to be kept.
_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3
_KEEPING = {_TRIM_THRESHOLD: 2**30, _TOP_PAD: 2**26, _MMAP_THRESHOLD: 2**25}
# Setting any of them ends glibc's own adjustment. This is where that would have led.
_USUAL = {_TRIM_THRESHOLD: 2**26, _TOP_PAD: 2**17, _MMAP_THRESHOLD: 2**25}

_keepers: set[object] = set()


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Stop glibc from returning the activations to the system after every batch.

    Each batch would otherwise fault all of their pages in again. Other allocators are left alone.
    """
    _keepers.add(keeper := object())
    _set(_KEEPING)
    try:
        yield
    finally:
        _keepers.remove(keeper)
        if not _keepers:
            _set(_USUAL)


def _set(options: dict[int, int]) -> None:
    if (libc := _glibc()) is not None:
        for option, value in options.items():
            libc.mallopt(option, value)


@cache
def _glibc() -> ctypes.CDLL | None:
    is_present = sys.platform == "linux" and platform.libc_ver()[0] == "glibc"
    return ctypes.CDLL(None) if is_present else None
