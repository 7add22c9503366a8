"""Short measurements: a dry run's estimates, and Ito's single-image times."""

import math
import statistics
import tempfile
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from d2c.datasets.build import build_synthetic
from d2c.engines import Engine, Job, Step
from d2c.files import write_stored
from d2c.nets.design import DataFacts, Design, NetSettings
from d2c.runs.prepare import Preparation, TrainSettings
from d2c.scoring.model import Model
from d2c.studies.study import Study, Trial
from d2c.studies.trial import RATE_TRIAL_SHARE

_STEPS = 4
_BATCHES = {"paper": (4, 12), "small": (16, 64)}


def _step_cost(data: Path, settings: NetSettings, engine: Engine, scratch: Path) -> tuple[float, int]:
    """Seconds a step, and the bytes of a snapshot."""
    with tempfile.TemporaryDirectory(dir=scratch) as name:
        folder = Path(name)
        Preparation(TrainSettings(data, settings, whole=True)).write(folder, "net")
        solver = folder / "solver.prototxt"
        solver.write_text(solver.read_text().replace("display: 20", "display: 1"))
        times = [
            time.perf_counter()
            for event in engine.train(Job(solver, folder, folder / "log"))
            if isinstance(event, Step)
        ]
        return float(np.median(np.diff(times[1:]))), sum(path.stat().st_size for path in folder.glob("net_iter_*"))


def estimate(study: Study, trials: Sequence[Trial], engine: Engine) -> dict[Trial, tuple[float, int]]:
    """Seconds to the iteration cap with this machine to itself, and a snapshot's bytes, for each trial."""
    costs: dict[tuple[str, str | None, bool], tuple[float, float, int]] = {}
    estimates = {}
    with tempfile.TemporaryDirectory() as scratch:
        data = {
            p: build_synthetic(Path(scratch, p), 100, p) for p in {study.datasets[t.key]["profile"] for t in trials}
        }
        for trial in trials:
            about, arm = study.datasets[trial.key], trial.arm
            # Heads cost next to nothing, except for the rank branch.
            kind = (profile := about["profile"], arm.trunk, arm.net == "d2c")
            if kind not in costs:
                # Two small batches give the fixed cost and the cost a face; a whole one could take minutes.
                few, more = _BATCHES[profile]
                (short, size), (long, _) = (
                    _step_cost(
                        data[profile],
                        NetSettings(arm.net, arm.trunk, rate=1e-6, max_iter=_STEPS, batch_size=batch),
                        engine,
                        Path(scratch),
                    )
                    for batch in (few, more)
                )
                per_face = max((long - short) / (more - few), 0.2 * long / more)
                costs[kind] = (max(0, long - more * per_face), per_face, size)
            fixed, per_face, size = costs[kind]
            facts = DataFacts("", None, profile, 0, 100, about["training_faces"], 0)
            design = Design(NetSettings(arm.net, arm.trunk, **vars(study.budget)), facts)
            steps = math.ceil(design.max_iter * (RATE_TRIAL_SHARE if trial.rate else 1))
            estimates[trial] = (steps * (fixed + design.batch * per_face), size)
    return estimates


def time_single_images(study: Study, trials: Sequence[Trial], engine: Engine) -> None:
    """Call when no training is going on."""
    for trial in trials:
        path, folder = study.timing_path(trial.key, trial.arm), study.run_folder(trial)
        if not trial.arm.trunk or path.exists() or not study.result(trial) or not (folder / "snapshots").exists():
            continue
        with closing(Model(folder).open(engine)) as estimator:
            face = np.zeros((3, estimator.framing.size, estimator.framing.size), np.uint8)
            seconds = []
            for _ in range(21):
                started = time.perf_counter()
                estimator.estimate([face])
                seconds.append(time.perf_counter() - started)
        write_stored(path, {"seconds": statistics.median(seconds), "engines": {engine.name: engine.version()}})
