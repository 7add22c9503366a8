"""The checks of `d2c check-gpu`, in order. One that fails or crashes does not stop the others."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from d2c.datasets.build import build_synthetic
from d2c.engines import Engine
from d2c.gpu_check.correctness import TOLERANCE, Agreement, resume_difference
from d2c.gpu_check.short_run import ShortRun
from d2c.gpu_check.speed import engine_speed, peer_speed

FACES = 400
_PAPER_BATCH = 256
_TIMED_SECONDS = 3
# Between them these have every layer, solver type and augmentation that the generators use.
NETS: dict[str, tuple[str, dict[str, Any]]] = {
    "paper-size D2C": ("paper", {"net": "d2c"}),
    "small DMTL on WRN-16-8": ("small", {"net": "dmtl"}),
    "small Net_LDL": ("small", {"net": "ldl"}),
    "the `best` head on small AlexNet": ("small", {"net": "best", "trunk": "alexnet"}),
}
TIMED_NETS = ("paper-size D2C",)  # the one that the script is written for


@dataclass(frozen=True)
class Finding:
    check: str
    passed: bool
    result: str


class Checks:
    """`engines` are on the device under test, and `reference` is on the CPU."""

    def __init__(self, scratch: Path, reference: Engine, engines: Sequence[Engine]) -> None:
        self.folder, self.reference, self.engines = scratch / "run", reference, engines
        self.data = {profile: build_synthetic(scratch / profile, FACES, profile) for profile in ("paper", "small")}
        self._agreements: dict[str, Agreement] = {}

    def _run(self, net: str, **settings: Any) -> ShortRun:
        shutil.rmtree(self.folder, ignore_errors=True)  # a paper-size snapshot takes 1 GB
        self._agreements.clear()
        profile, own = NETS[net]
        return ShortRun(self.folder, self.data[profile], **own, **settings)

    def agreement(self, net: str, engine: Engine) -> tuple[bool, str]:
        if net not in self._agreements:
            self._agreements[net] = Agreement(self._run(net, dropout=False, batch_size=4), self.reference)
        losses, gradients = self._agreements[net].differences(engine)
        passed = losses < TOLERANCE and gradients < TOLERANCE
        return passed, f"losses within {losses:.1e}, gradients within {gradients:.1e}"

    def resume(self, net: str, engine: Engine) -> tuple[bool, str]:
        # Caffe's snapshots do not hold the state of its dropout.
        run = self._run(net, dropout=engine.name != "caffe", batch_size=8)
        difference = resume_difference(run, engine)
        return difference == 0, f"weights differ by up to {difference:.1e}" if difference else "identical weights"

    def speed(self, net: str, engine: Engine) -> tuple[bool, str]:
        rate = engine_speed(self._run(net, batch_size=_PAPER_BATCH), engine, _TIMED_SECONDS)
        return True, f"{rate:,.0f} images/s"

    def peer(self, engine: Engine) -> tuple[bool, str]:
        rate = peer_speed(self.data["paper"], _PAPER_BATCH, engine.device, engine.bf16, _TIMED_SECONDS)
        return True, f"{rate:,.0f} images/s"

    def plan(self) -> Iterator[tuple[str, Callable[[], tuple[bool, str]]]]:
        labels = {engine: f"{engine.name}, {'bf16' if engine.bf16 else 'float32'}" for engine in self.engines}
        for net in NETS:
            for engine in self.engines:
                if not engine.bf16:
                    yield f"agreement: {net} ({labels[engine]})", partial(self.agreement, net, engine)
            for engine in self.engines:
                yield f"resume: {net} ({labels[engine]})", partial(self.resume, net, engine)
        for net in TIMED_NETS:
            for engine in self.engines:
                yield f"speed: {net} ({labels[engine]})", partial(self.speed, net, engine)
            # Last, because the script changes the settings of the process.
            for engine in self.engines:
                if engine.name == "torch":
                    yield f"speed: {net} as a tuned script ({labels[engine]})", partial(self.peer, engine)


def run_check(name: str, check: Callable[[], tuple[bool, str]]) -> Finding:
    try:
        return Finding(name, *check())
    except Exception as error:  # on unknown hardware anything may fail, and the report should say what did
        return Finding(name, False, f"{type(error).__name__}: {error}")
