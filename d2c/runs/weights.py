"""The caffemodel that a path stands for."""

from pathlib import Path

from d2c.errors import UserError
from d2c.runs.folder import RunFolder


def _latest_in(folder: Path) -> Path:
    """What plain `caffe train` wrote last."""
    # A second training moves the first one's snapshots into earlier-N.
    found = [path for path in folder.rglob("*_iter_*.caffemodel") if not path.relative_to(folder).match("earlier-*/*")]
    models = sorted(found, key=lambda path: path.stat().st_mtime_ns)
    if not models:
        raise UserError(f"{folder} has no snapshot yet")
    if len(prefixes := sorted({str(path).rpartition("_iter_")[0] for path in models})) > 1:
        raise UserError(f"{folder} holds several runs ({', '.join(prefixes[:3])}); name one's folder or caffemodel")
    # Caffe starts the solverstate only once the caffemodel is complete.
    return ([path for path in models if path.with_suffix(".solverstate").exists()] or models)[-1]


def find_weights(path: Path) -> Path:
    """Of a run, of a folder that `caffe train` wrote to, or of a snapshot."""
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
