"""This machine's cache folder, cores, memory and child processes."""

import ctypes
import os
import platform
import signal
import sys
from pathlib import Path
from typing import IO

from platformdirs import user_cache_path

_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}  # by controller: version 2, and version 1


def cache_folder() -> Path:
    return Path(os.environ.get("D2C_CACHE") or user_cache_path("d2c")).absolute()


def core_count() -> int:
    """The cores that this process may use, which on a cluster are fewer than the node has."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def memory_bytes() -> int:
    """The memory that this process may use, which in a container or a cluster's job is less than the machine has."""
    import psutil

    return min([psutil.virtual_memory().total, *_control_group_limits()])


def _control_group_limits(root: Path = Path("/")) -> list[int]:
    """Linux's memory limits on this process's group and on the groups above it."""
    membership = root / "proc/self/cgroup"
    limits = []
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controller, group = line.split(":", 2)
        if controller not in _LIMIT_FILES:
            continue
        for folder in (Path(group), *Path(group).parents):
            file = root / "sys/fs/cgroup" / controller / folder.relative_to("/") / _LIMIT_FILES[controller]
            if file.exists() and (limit := file.read_text().strip()).isdigit():
                limits.append(int(limit))
    return limits


def take_lock(path: Path, wait: bool = False) -> IO[bytes]:
    """A lock that is held until every process that has inherited this file closes it or dies.

    Without `wait`, it raises BlockingIOError if another holds the lock.
    """
    import fcntl

    file = path.open("ab")
    try:
        fcntl.flock(file, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        raise
    return file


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
