"""The caffemodel that a path stands for."""

import re
from pathlib import Path

from d2c.errors import UserError
from d2c.ready import model_path
from d2c.runs.compact import unpacked
from d2c.runs.folder import RunFolder
from d2c.runs.snapshots import iteration_of

_MOVED_ASIDE = re.compile(r"(^|/)earlier-\d+/")  # by a second `caffe train`


def _latest_in(folder: Path) -> Path:
    """The snapshot of the highest iteration. File times say nothing once a folder has been copied."""
    models = [
        path
        for path in folder.rglob("*_iter_*.caffemodel")
        if iteration_of(path) is not None and not _MOVED_ASIDE.search(path.relative_to(folder).as_posix())
    ]
    if not models:
        raise UserError(f"{folder} has no snapshot yet")
    if len(prefixes := sorted({str(path).rpartition("_iter_")[0] for path in models})) > 1:
        raise UserError(f"{folder} holds several runs ({', '.join(prefixes[:3])}); name one's folder or caffemodel")
    # Caffe starts the solverstate only once the caffemodel is complete.
    complete = [path for path in models if path.with_suffix(".solverstate").exists()]
    return max(complete or models, key=lambda path: iteration_of(path) or 0)


def find_weights(path: Path) -> Path:
    """Of a run, of a folder that `caffe train` wrote to, of a snapshot, of a compact export, or of `ready`."""
    path = model_path(path)
    if path.is_file() and path.suffix.lower() == ".onnx":
        return unpacked(path)
    if path.is_file():
        return path.with_suffix(".caffemodel") if path.suffix == ".solverstate" else path
    if not path.is_dir():
        raise UserError(f"{path} does not exist")
    run = RunFolder(path)
    if not run.is_run():
        return _latest_in(path)
    return run.final_model() or run.best_model() or _latest_in(run.snapshots.folder)


def run_of(weights: Path) -> RunFolder | None:
    """The run among whose snapshots a caffemodel lies."""
    folder = weights.absolute().parent
    run = RunFolder(folder.parent)
    return run if run.is_run() and run.snapshots.folder == folder else None
