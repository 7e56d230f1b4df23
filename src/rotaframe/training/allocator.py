"""Keeping one training step's memory for the next."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

# The options of glibc's `mallopt`, and the values that its own adjustment of them ends at.
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
_LARGEST_HEAP_BLOCK = 2**25
_USUAL_SPARE_BYTES = 2**26
_MOST_SPARE_BYTES = 2**30


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Stop glibc from returning the activations to the system after every step.

    Each step would otherwise fault all of their pages in again. Other allocators are left alone.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_MMAP_THRESHOLD, _LARGEST_HEAP_BLOCK)
    libc.mallopt(_TRIM_THRESHOLD, _MOST_SPARE_BYTES)
    try:
        yield
    finally:
        libc.mallopt(_TRIM_THRESHOLD, _USUAL_SPARE_BYTES)
