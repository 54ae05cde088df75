"""Release of freed heap memory to the operating system."""

import ctypes
import platform


def release_free_memory() -> None:
    """Returns the free pages of glibc's per-thread arenas, which other threads cannot reuse. A no-op without glibc."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
