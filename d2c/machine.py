"""This machine's cache folder, cores, memory and child processes."""

import ctypes
import os
import platform
import signal
import sys
from pathlib import Path

from platformdirs import user_cache_path


def cache_folder() -> Path:
    return Path(os.environ.get("D2C_CACHE") or user_cache_path("d2c")).absolute()


def core_count() -> int:
    """The cores that this process may use, which on a cluster are fewer than the node has."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def die_with_parent() -> None:
    """Call in a child: an orphan would go on writing to a folder that nobody holds the lock of."""
    if sys.platform == "linux":
        set_parent_death_signal = 1
        ctypes.CDLL(None).prctl(set_parent_death_signal, signal.SIGKILL)


def keep_freed_memory() -> None:
    """glibc returns large blocks to the system, so a loop would fault its arrays in anew each time."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_max, 0)
        libc.mallopt(trim_threshold, -1)
