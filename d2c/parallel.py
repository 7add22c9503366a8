"""Image work on every core."""

import multiprocessing
import signal
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor

import cv2

from d2c.machine import core_count, die_with_parent

_BYTES_AHEAD = 64_000_000  # so that the workers go on while the reader waits for the disk


def _start_worker() -> None:
    die_with_parent()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # a pool that has lost a worker ends the others with it


def _apply[Item, Result](function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    return [function(item) for item in items]


def map_images[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], detects: bool, side: int
) -> Iterator[Result]:
    """In order, and only a little ahead of the reader, so that memory stays flat. Results hold faces of `side`."""
    workers, face_bytes = core_count(), 3 * side**2
    chunk = 1 + min(3, len(items) // (8 * workers)) if detects else max(48, 2_000_000 // face_bytes)
    ahead = max(8 * workers, _BYTES_AHEAD // (chunk * face_bytes))
    if len(items) <= chunk + 1 or workers == 1:
        yield from map(function, items)
        return
    yield function(items[0])  # loads the models once, for every worker
    threads = cv2.getNumThreads()
    cv2.setNumThreads(0)  # OpenCV's own pool would compete with ours, and does not survive a fork
    pool: Executor
    # Threads spare large faces a trip through a pipe, but dlib and small faces would fight over the GIL.
    # Windows cannot fork, and to spawn would run the user's script again.
    if (detects or side < 128) and "fork" in multiprocessing.get_all_start_methods():
        pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _start_worker)
    else:
        pool = ThreadPoolExecutor(workers)
    pending: deque[Future[list[Result]]] = deque()
    try:
        for start in range(1, len(items), chunk):
            pending.append(pool.submit(_apply, function, items[start : start + chunk]))
            if len(pending) > ahead:
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
        cv2.setNumThreads(threads)
