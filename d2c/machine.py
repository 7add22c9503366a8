"""This machine's cache folder, cores and child processes."""

import ctypes
import os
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
