"""How far a study is: its finished runs, and the iteration of each that is under way."""

import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tqdm import tqdm

from d2c.runs.curves import last_iteration
from d2c.runs.folder import RunFolder
from d2c.studies.work import Work

_SECONDS_ON_TERMINAL, _SECONDS_IN_LOG = 1, 60


def under_way(works: Sequence[Work], since: float) -> str:
    """Read from the runs' curves, so that it also shows runs on other nodes."""
    parts = []
    for work in works:
        curves = RunFolder(work.folder).curves_file
        if not work.result.exists() and (iteration := last_iteration(curves, since)) is not None:
            parts.append(f"{work.name} {iteration:,}/{work.spec.schedule.max_iter:,}")
    return ", ".join(parts)


@contextmanager
def watching(works: Sequence[Work], bar: tqdm) -> Iterator[None]:
    began, done = time.time(), threading.Event()

    def watch() -> None:
        while not done.wait(_SECONDS_IN_LOG if bar.disable else _SECONDS_ON_TERMINAL):
            text = under_way(works, began)
            if not bar.disable:
                bar.set_postfix_str(text)
            elif text:
                print(f"under way: {text}", file=sys.stderr, flush=True)

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
