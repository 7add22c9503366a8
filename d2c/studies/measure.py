"""What a dry run estimates, from a few timed steps of each kind of net."""

import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from d2c.caffe.memory import snapshot_bytes, training_bytes
from d2c.caffe.prototxt import format_prototxt, is_python, read_solver
from d2c.datasets.build import build_synthetic
from d2c.devices import CPU
from d2c.engines import Engine, Event, Job, Step
from d2c.files import write_file
from d2c.nets.generate import solver_of, training_net
from d2c.runs.prepare import Preparation
from d2c.spec.fields import RunSpec
from d2c.spec.resolve import resolve
from d2c.studies.study import Trial

_WARM_UP_SECONDS, _TIMED_SECONDS = 0.1, 0.4
_CPU_BATCHES = {"paper": (4, 12), "small": (16, 64)}


@dataclass(frozen=True)
class Cost:
    seconds: float  # to the iteration cap, with the machine to itself
    memory: int  # bytes
    snapshot: int  # bytes


def seconds_per_step(events: Iterable[Event], clock: Callable[[], float] = time.perf_counter) -> float:
    """Times a training that does not end by itself.

    On a GPU the steps are reported many at once. The first step to arrive after a deadline is the first of its
    group, so the time between two such steps covers whole groups.
    """
    arrivals = ((event.iteration, clock()) for event in events if isinstance(event, Step))
    _, began = next(arrivals)
    first, started = next((step, at) for step, at in arrivals if at > began + _WARM_UP_SECONDS)
    last, ended = next((step, at) for step, at in arrivals if at > started + _TIMED_SECONDS)
    return (ended - started) / (last - first)


def _time_batch(spec: RunSpec, batch: int, data: Path, engine: Engine) -> float:
    settings: dict[str, Any] = {"net": spec.net, "trunk": spec.trunk, "pretrained": None}
    settings |= {"profile": spec.profile, "input": spec.input._asdict()}
    settings |= {"data": str(data), "lr": 1e-9, "max_iter": 10**7, "batch_size": batch, "whole": True}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        Preparation(resolve(settings)).write(folder, "net")
        solver = read_solver(folder / "solver.prototxt")
        solver.display, solver.snapshot = 1, 0
        write_file(folder / "solver.prototxt", format_prototxt(solver))
        with closing(engine.train(Job(folder / "solver.prototxt", folder, folder / "log"))) as events:
            return seconds_per_step(events)


def _time_step(spec: RunSpec, data: Path, engine: Engine) -> float:
    if engine.device != CPU:  # small batches leave a GPU idle, and say nothing of a whole one
        return _time_batch(spec, spec.solver.batch_size, data, engine)
    # Two small batches give the fixed cost and the cost a face; a whole one could take minutes.
    few, more = _CPU_BATCHES[spec.profile]
    short, long = (_time_batch(spec, batch, data, engine) for batch in (few, more))
    per_face = max((long - short) / (more - few), 0.2 * long / more)
    return max(0, long - more * per_face) + spec.solver.batch_size * per_face


def estimate(specs: Mapping[Trial, RunSpec], engine: Engine) -> dict[Trial, Cost]:
    step_seconds: dict[tuple[object, ...], float] = {}
    costs = {}
    with tempfile.TemporaryDirectory() as scratch:
        profiles = {spec.profile for spec in specs.values()}
        data = {profile: build_synthetic(Path(scratch, profile), 100, profile) for profile in profiles}
        for trial, spec in specs.items():
            net, solver = training_net(spec), solver_of(spec, "", "")
            # Heads cost next to nothing, except for the rank branch.
            has_ranking = any(is_python(layer, "RankLoss") for layer in net.layer)
            kind = (spec.profile, spec.trunk, spec.input.crop, spec.solver.batch_size, has_ranking)
            if kind not in step_seconds:
                step_seconds[kind] = _time_step(spec, data[spec.profile], engine)
            seconds = spec.schedule.max_iter * step_seconds[kind]
            costs[trial] = Cost(seconds, training_bytes(net, solver), snapshot_bytes(net, solver))
    return costs
