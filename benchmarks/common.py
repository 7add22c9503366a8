"""Timing helpers. Every ratio comes from sides that take turns in one run."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from d2c.faces.folders import find_images

D2C = str(Path(sys.executable).with_name("d2c"))
HERE = Path(__file__).parent


def run(command: Sequence[object], folder: Path | None = None) -> float:
    """Run to the end, quietly. Returns the peak resident memory in GB."""
    process = subprocess.Popen(
        list(map(str, command)), cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {' '.join(map(str, command))}")
    return usage.ru_maxrss / 1e6


def linked(source: Path, folder: Path, copies: int) -> Path:
    for copy in range(copies):
        (folder / f"copy{copy}").mkdir(parents=True)
        for name in find_images(source):
            (folder / f"copy{copy}" / Path(name).name).symlink_to(source.absolute() / name)
    return folder


def median_seconds(sides: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(rounds):
        for name, side in sides.items():
            started = time.perf_counter()
            side()
            times[name].append(time.perf_counter() - started)
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def report(title: str, seconds: Mapping[str, float]) -> None:
    """The first side is ours."""
    ours = next(iter(seconds.values()))
    print(
        f"{title}: " + "; ".join(f"{name} {value:.4g} s ({value / ours:.2f}x)" for name, value in seconds.items()),
        flush=True,
    )
