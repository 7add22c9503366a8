"""Engines execute solver and net files. They apply what shared code decides, and report events."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from d2c.caffe.runtime import default_engine
from d2c.caffe.schema import Message
from d2c.devices import Device
from d2c.errors import require_extra
from python_layers.common import Array


@dataclass(frozen=True)
class Step:
    """The losses of the batch behind update number `iteration`, counted from 0."""

    iteration: int
    lr: float
    outputs: dict[str, float]


@dataclass(frozen=True)
class Validated:
    """The validation losses after `iteration` updates."""

    iteration: int
    outputs: dict[str, float]


@dataclass(frozen=True)
class Saved:
    iteration: int


Event = Step | Validated | Saved


@dataclass(frozen=True)
class Job:
    solver: Path
    home: Path  # relative paths start here
    log: Path
    layer_folders: tuple[Path, ...] = ()
    snapshot: Path | None = None
    weights: Path | None = None
    # An engine that can wait for the answer skips a periodic snapshot that is not needed.
    needs_snapshot: Callable[[int], bool] = lambda iteration: True


class Forward(Protocol):
    """A loaded deploy net."""

    def __call__(self, images: Array) -> dict[str, Array]: ...

    def close(self) -> None: ...


class Engine(Protocol):
    name: str
    bf16: bool
    device: Device

    def version(self) -> str:
        """The engine and the device that it computes on, in words."""

    def train(self, job: Job) -> Generator[Event]:
        """Closing the generator ends the training at once."""

    def interrupt(self) -> None:
        """Snapshot after the present iteration, and end `train`. Safe in a signal handler."""

    def load(self, net: Message, weights: Path, layer_folders: tuple[Path, ...] = ()) -> Forward: ...


def open_engine(
    name: str | None = None, device: Device | None = None, bf16: bool = False, solver: Message | None = None
) -> Engine:
    """Refuses, before any work, what the engine cannot do. `solver` is the user's own, which may name a device."""
    if (name or default_engine()) == "caffe":
        from d2c.engines.caffe_engine import CaffeEngine

        return CaffeEngine(device, bf16, solver)
    require_extra("torch", "the PyTorch engine")
    from d2c.engines.torch.engine import TorchEngine

    return TorchEngine(device, bf16, solver)
