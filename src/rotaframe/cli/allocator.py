"""Keeping one batch's memory for the next. It lasts for the process, so only a command may ask."""

import ctypes
import platform
import sys

# The options of glibc's `mallopt`. A thread's heaps are 64 MB each, and need that pad to be kept.
_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3
_KEEPING = {_TRIM_THRESHOLD: 2**30, _TOP_PAD: 2**26, _MMAP_THRESHOLD: 2**25}


def keep_freed_memory() -> None:
    """Stop glibc from returning the activations to the system after every batch.

    Each batch would otherwise fault all of their pages in again. Other allocators are left alone.
    """
    if sys.platform == "linux" and platform.libc_ver()[0] == "glibc":
        for option, value in _KEEPING.items():
            ctypes.CDLL(None).mallopt(option, value)
