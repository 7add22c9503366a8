"""Images a second over whole training steps, data included, after a warm-up."""

import time
from contextlib import closing
from itertools import islice
from pathlib import Path

import torch

from d2c.devices import CPU, Device
from d2c.engines import Engine, Step
from d2c.engines.torch.engine import GPU_STEPS_PER_REPORT
from d2c.gpu_check.peer import peer_steps
from d2c.gpu_check.short_run import ShortRun

_WARM_UP = 3  # steps, at least


def engine_speed(run: ShortRun, engine: Engine, seconds: float) -> float:
    # Steps that are reported together arrive together, so the clock is read only between such groups.
    group = GPU_STEPS_PER_REPORT if engine.name == "torch" and engine.device != CPU else 1
    with closing(engine.train(run.job("timed", max_iter=10**6, snapshot_after_train=False))) as events:
        steps = (event for event in events if isinstance(event, Step))
        list(islice(steps, max(group, _WARM_UP)))
        started, count = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - started) < seconds:
            count += len(list(islice(steps, group)))
    return count * run.batch / elapsed


def peer_speed(data: Path, batch: int, device: Device, bf16: bool, seconds: float) -> float:
    group = 1 if device == CPU else GPU_STEPS_PER_REPORT
    losses = peer_steps(data, batch, torch.device(CPU if device == CPU else f"cuda:{device}"), bf16)

    def take(count: int) -> int:
        float(list(islice(losses, count))[-1])  # reading the last loss waits for the device
        return count

    take(max(group, _WARM_UP))
    started, count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - started) < seconds:
        count += take(group)
    return count * batch / elapsed
