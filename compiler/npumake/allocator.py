"""Settings of the C library's allocator, for a process that compiles and then ends."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8
"""The numbers of mallopt's options, from glibc's malloc.h."""
_MOST_KEPT_BYTES = 1 << 30
_LARGEST_KEPT_BLOCK = 32 << 20


def reuse_freed_memory() -> None:
    """Have glibc keep freed memory for any thread's next use. Call this before other threads start.

    Each stage frees copies of the weights that the next one needs room for, and new pages cost more than the copying.
    """
    if platform.libc_ver()[0] == "glibc":
        choices = {_TRIM_THRESHOLD: _MOST_KEPT_BYTES, _MMAP_THRESHOLD: _LARGEST_KEPT_BLOCK, _ARENA_MAX: 1}
        for option, value in choices.items():
            ctypes.CDLL(None).mallopt(option, value)
