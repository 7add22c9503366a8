"""A few steps of a generated net, from starting weights that every engine and device shares."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from d2c.caffe.prototxt import format_prototxt, read_solver
from d2c.caffe.schema import SolverParameter, SolverState
from d2c.caffe.weights import read_binary, to_array, to_model
from d2c.engines import Job
from d2c.engines.torch.solver import Solver
from d2c.gpu_check.clear_weights import clear_weights
from d2c.runs.prepare import Preparation
from d2c.spec.resolve import resolve
from python_layers.common import Array


class ShortRun:
    """`settings` are those of a run. The solver reports every step, and neither validates nor snapshots midway."""

    def __init__(self, folder: Path, data: Path, dropout: bool = True, **settings: Any) -> None:
        self.folder = folder
        if not dropout:
            settings["dropout"] = 0
        spec = resolve({"data": data, "pretrained": None, **settings})
        Preparation(spec).write(folder, "net")
        self.batch = spec.solver.batch_size
        self.solver = read_solver(folder / "solver.prototxt")
        for field in ("test_iter", "test_interval", "snapshot", "stepvalue"):
            self.solver.ClearField(field)
        self.solver.display = 1

    def job(self, name: str, weights: Path | None = None, state: Path | None = None, **fields: Any) -> Job:
        """Its snapshots are called `name`; `fields` replace the solver's."""
        solver = SolverParameter()
        solver.CopyFrom(self.solver)
        solver.MergeFrom(SolverParameter(snapshot_prefix=name, **fields))
        path = self.folder / f"{name}_solver.prototxt"
        path.write_text(format_prototxt(solver))
        return Job(path, self.folder, self.folder / "log", (self.folder,), state, weights)

    def starting_weights(self) -> Path:
        """Weights under which two right engines give the same first gradient, to rounding."""
        weights = clear_weights(Solver(self.job("start"), torch.device("cpu")))
        self.model("start", 0).write_bytes(to_model(weights).SerializeToString())
        return self.model("start", 0)

    def model(self, name: str, iteration: int) -> Path:
        return self.folder / f"{name}_iter_{iteration}.caffemodel"

    def state(self, name: str, iteration: int) -> Path:
        return self.model(name, iteration).with_suffix(".solverstate")

    def history(self, name: str, iteration: int) -> list[Array]:
        """After one step without decay, each blob is its gradient times a factor that the solver fixes."""
        return [np.ravel(to_array(blob)) for blob in read_binary(self.state(name, iteration), SolverState).history]
