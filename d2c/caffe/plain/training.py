"""Prepares `caffe train`."""

import json
import os
from pathlib import Path
from typing import IO

from d2c.caffe.plain.flags import Call
from d2c.caffe.plain.plan import Plan, plan_validation, say
from d2c.caffe.plain.snapshots import check_solverstate, files_after, move_aside
from d2c.caffe.prototxt import find_layer, read_net_if_possible, read_solver, solver_home, with_fields
from d2c.caffe.schema import TRAIN, NetParameter
from d2c.caffe.threads import thread_variables
from d2c.errors import UserError
from d2c.files import write_file
from d2c.machine import take_lock
from python_layers.solver_files import start_weights_of

_HDF5 = 0  # of SnapshotFormat


class Training:
    """A call of `caffe train`. It enters the folder from which the solver's paths are read."""

    def __init__(self, call: Call) -> None:
        self.call = call
        (path,) = call.files("solver")
        self.path, self.solver = path.absolute(), read_solver(path, strict=False)
        net_name = self.solver.net or self.solver.train_net
        if not net_name and read_net_if_possible(path).layer:
            raise UserError(f"-solver takes a solver, and {path} is a net. Give the solver that names it.")
        self.plan = Plan(solver_home(path, self.solver), self.path.parent)
        if self.plan.home != Path.cwd():
            call.make_paths_absolute()
            os.chdir(self.plan.home)
        if net_name and not Path(net_name).is_file():
            raise UserError(f"{path} names the net {net_name}, which does not exist")
        self.net = read_net_if_possible(Path(net_name)) if net_name else NetParameter()
        self.plan.variables |= thread_variables(self.net, TRAIN)
        self.prefix = self._snapshot_prefix()
        self.lock: IO[bytes] | None = None

    def _snapshot_prefix(self) -> Path:
        """Without a file name, the solver's own is used, as the last Caffe does and 1.0 does not."""
        given = self.solver.snapshot_prefix
        if not given:
            return self.path.with_suffix("")
        return Path(given, self.path.stem) if given.endswith("/") or Path(given).is_dir() else Path(given)

    def _scratch(self, name: str) -> Path:
        """Beside the snapshots, where a container sees it too."""
        return self.prefix.with_name(f".{self.prefix.name}.{name}")

    def _changed_fields(self, on_cpu: bool) -> dict[str, str]:
        fields = {}
        if on_cpu and self.solver.HasField("solver_mode"):  # the binary has no flag that overrides GPU
            fields["solver_mode"] = "CPU"
        if self.prefix != Path(self.solver.snapshot_prefix):
            fields["snapshot_prefix"] = json.dumps(str(self.prefix), ensure_ascii=False)
        if len(self.solver.test_iter) == 1:
            test_net = read_net_if_possible(Path(self.solver.test_net[0])) if self.solver.test_net else self.net
            parts = plan_validation(test_net, self.plan)
            if parts and parts != self.solver.test_iter[0]:
                fields["test_iter"] = str(parts)
        return fields

    def _without_training_state(self, weights: Path, number: int) -> Path:
        """Caffe would load the data layer's position and the rank stop too, and begin where the old run ended."""
        from d2c.caffe.weights import read_binary
        from d2c.runs.transplant import transplant

        if weights.suffix == ".h5" or not read_binary(weights, NetParameter).layer:  # forms that only Caffe reads
            return weights
        target = self._scratch(f"start{number}")
        loaded, fresh = transplant(weights, self.net, target)
        say(f"{len(loaded)} layers start from {weights}; left fresh: {', '.join(fresh) or 'none'}")
        return target

    def _choose_weights(self) -> None:
        given, stored = self.call.files("weights"), start_weights_of(str(self.path))
        if given and find_layer(self.net, "PairData"):
            self.call.set_files("weights", [self._without_training_state(path, n) for n, path in enumerate(given)])
        elif stored and not given and "snapshot" not in self.call.flags:
            say(f"starting from this run's {stored}")
            self.call.set_files("weights", [Path(os.path.relpath(os.path.realpath(stored)))])

    def _take_lock(self) -> None:
        self.prefix.parent.mkdir(parents=True, exist_ok=True)
        try:
            self.lock = take_lock(self._scratch("lock"))
        except BlockingIOError:
            raise UserError(f"another `caffe train` is writing {self.prefix}_iter_*") from None
        os.set_inheritable(self.lock.fileno(), True)  # the binary holds it once we have become it

    def _make_room(self) -> None:
        """Whatever this training could overwrite, or be confused with, is moved aside."""
        iteration = -1
        for state in self.call.files("snapshot"):
            resumed = check_solverstate(state)
            if any(state.samefile(own) for own in files_after(self.prefix, -1)):  # the same training goes on
                iteration = resumed
        if not (earlier := files_after(self.prefix, iteration)):
            return
        moved = {path.resolve() for path in earlier}
        weights = [(path, path.resolve() in moved) for path in self.call.files("weights")]
        folder = move_aside(earlier)
        if weights:
            self.call.set_files("weights", [folder / path.name if is_moved else path for path, is_moved in weights])
        later = f" after iteration {iteration}" if iteration >= 0 else ""
        say(f"moved an earlier training's snapshots{later}, with their scores, to {folder.absolute()}")

    def prepare(self, on_cpu: bool) -> Plan:
        """Nothing is moved until every check has passed."""
        if self.solver.snapshot_format == _HDF5 and find_layer(self.net, "PairData"):
            raise UserError(f"{self.path}: d2c cannot use HDF5 snapshots. Remove snapshot_format.")
        fields = self._changed_fields(on_cpu)
        self._take_lock()
        self._choose_weights()
        self._make_room()
        if fields:
            write_file(self._scratch("solver"), with_fields(self.path.read_text(encoding="utf-8-sig"), fields))
            self.call.set_files("solver", [self._scratch("solver")])
        return self.plan
