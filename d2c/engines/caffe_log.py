"""Turns the stock binary's log into events."""

import re
from collections.abc import Callable, Iterable, Iterator

from d2c.engines import Event, Saved, Step, Validated

_OUTPUT = re.compile(r"(?:Train|Test) net output #\d+: (\S+) = (\S+)")
_LOSS = re.compile(r"Iteration \d+ \(.*\), loss = (\S+)")
_RATE = re.compile(r"Iteration (\d+), lr = (\S+)")
_TESTING = re.compile(r"Iteration (\d+), Testing net")
_TEST_LOSS = re.compile(r"Test loss: (\S+)")
_SAVING = re.compile(r"Snapshotting solver state to .*_iter_(\d+)\.solverstate")


def parse_log(lines: Iterable[str], keep: Callable[[str], object]) -> Iterator[Event]:
    """Lines that no Step stands for go to `keep`."""
    outputs: dict[str, float] = {}
    # Caffe announces a snapshot or a test but not its end: the next line of another kind shows that.
    pending: Event | None = None
    for line in lines:
        message = line.partition("] ")[2].strip()
        if match := _OUTPUT.match(message):
            outputs[match[1]] = float(match[2])
            continue
        if match := _TEST_LOSS.match(message):
            outputs["loss"] = float(match[1])
            continue
        if pending and re.match(r"Iteration|Optimization|Snapshotting", message):
            if isinstance(pending, Saved) or outputs:  # an interrupted test has none
                yield pending
            pending = None
        if match := _LOSS.match(message):
            outputs = {"loss": float(match[1])}
        elif match := _RATE.match(message):
            yield Step(int(match[1]), float(match[2]), outputs)
        elif not message.startswith("Gradient clipping"):
            keep(line)
            if match := _TESTING.match(message):
                outputs = {}
                pending = Validated(int(match[1]), outputs)
            elif match := _SAVING.match(message):
                pending = Saved(int(match[1]))
