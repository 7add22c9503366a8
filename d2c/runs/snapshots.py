"""A run's snapshots. Caffe writes them in place, so none is trusted until it has been read whole."""

import re
from collections.abc import Collection
from pathlib import Path

from d2c.caffe.prototxt import is_python
from d2c.caffe.schema import NetParameter, SolverState
from d2c.caffe.weights import read_binary
from d2c.errors import UserError
from d2c.files import scratch_files, write_file


def iteration_of(path: Path) -> int | None:
    match = re.search(r"_iter_(\d+)\.(caffemodel|solverstate)$", path.name)
    return int(match[1]) if match else None


class Snapshots:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.prefix = folder / "net"

    def model(self, iteration: int) -> Path:
        return Path(f"{self.prefix}_iter_{iteration}.caffemodel")

    def state(self, iteration: int) -> Path:
        return self.model(iteration).with_suffix(".solverstate")

    def _files(self) -> list[tuple[int, Path]]:
        found = [(iteration_of(path), path) for path in self.folder.glob("net_iter_*")]
        return sorted((iteration, path) for iteration, path in found if iteration is not None)

    def iterations(self) -> list[int]:
        return sorted({iteration for iteration, _ in self._files()})

    def is_whole(self, iteration: int) -> bool:
        try:
            layers = read_binary(self.model(iteration), NetParameter).layer
            state = read_binary(self.state(iteration), SolverState)
        except UserError, FileNotFoundError:
            return False
        blobs = sum(len(layer.blobs) for layer in layers if not is_python(layer, "SeenFaces"))  # it has no history
        # A file cut between two fields still parses. current_step is written last; Adam has two slots a blob.
        if (
            not state.HasField("current_step")
            or not blobs
            or (len(state.history) > blobs and len(state.history) != 2 * blobs)
        ):
            return False
        if state.learned_net != str(self.model(iteration)):  # the run was moved
            state.learned_net = str(self.model(iteration))
            write_file(self.state(iteration), state.SerializeToString())
        return True

    def resume_point(self, at_most: int) -> int:
        """The latest whole snapshot, or 0."""
        candidates = [iteration for iteration in reversed(self.iterations()) if iteration <= at_most]
        return next(filter(self.is_whole, candidates), 0)

    def drop_after(self, start: int) -> None:
        """Remove later snapshots, and any that a kill cut short."""
        for path in scratch_files(self.folder):
            path.unlink()
        for iteration, path in self._files():
            if iteration > start:
                path.unlink()

    def prune(self, latest: int, keep: Collection[int | None]) -> None:
        """Of earlier snapshots only the models in `keep` stay. The engine may be writing later ones."""
        for iteration, path in self._files():
            if iteration < latest and (iteration not in keep or path.suffix == ".solverstate"):
                path.unlink()
