"""Opening a run folder for training: creating it, or making sure that it is the same run before it resumes."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from d2c import __version__
from d2c.caffe.prototxt import format_prototxt, is_python, layer_settings, read_net, read_solver, solver_home
from d2c.caffe.schema import Message
from d2c.caffe.validation import validation_pass, with_parts
from d2c.datasets.table import Dataset, find_dataset
from d2c.errors import UserError
from d2c.files import exclusively, scratch_files, write_file
from d2c.runs import identity
from d2c.runs.folder import RunFolder, RunRecord
from d2c.runs.identity import Identity
from d2c.runs.prepare import Preparation, copy_sources, write_start_weights
from d2c.runs.snapshots import iteration_of
from d2c.runs.weights import find_weights

REPLAY_PREFIX = "replay/net"  # plain `caffe train` on a run's solver must not overwrite its snapshots


@contextmanager
def _claimed(folder: Path, wanted: Identity) -> Iterator[RunFolder]:
    """The folder, locked. It is either unprepared or the run that is wanted."""
    run = RunFolder(folder)
    if folder.exists() and not run.is_run():
        left_by_a_crash = {run.lock_file, *scratch_files(folder)}
        if folder.is_file() or any(path not in left_by_a_crash for path in folder.iterdir()):
            raise UserError(f"{folder} exists and is not a run; choose a new or empty folder for --out")
    folder.mkdir(parents=True, exist_ok=True)
    with exclusively(run.lock_file, folder):
        if not run.is_run() or not run.has_begun():
            # Until a step has been taken there is nothing to lose, and a mistyped first command is no obstacle.
            run.save(RunRecord())
            run.start_weights.unlink(missing_ok=True)
        elif differences := run.identity.differences(wanted):
            raise UserError(
                f"{folder} holds another run ({'; '.join(differences)}). Choose a new --out, or go on with that "
                f"run as it was: d2c train --resume {folder} [--max-iter N]"
            )
        yield run


@contextmanager
def open_generated(folder: Path, preparation: Preparation) -> Iterator[RunFolder]:
    spec = preparation.spec
    with _claimed(folder, preparation.identity) as run:
        if run.record.prepared:
            _move_dataset(run, spec.data)
        else:
            preparation.write(run.path, REPLAY_PREFIX)
            run.update(
                spec=spec.to_dict(),
                files=dict(preparation.identity.files),
                prepared=True,
                d2c=__version__,
                start=preparation.weights.name if preparation.weights else spec.pretrained,
                constant_mae=preparation.constant_mae(),
            )
        yield run


def _move_dataset(run: RunFolder, data: str) -> None:
    """Point a run at its dataset's new place. The rest of its net stays as it began."""
    if run.record.spec is None or run.record.spec["data"] == data:
        return
    net = read_net(run.net_file, strict=True)
    for layer in net.layer:
        if is_python(layer, "PairData") or is_python(layer, "ValidationData"):
            layer.python_param.param_str = json.dumps(layer_settings(layer) | {"data": data})
    write_file(run.net_file, format_prototxt(net))
    run.update(spec=run.record.spec | {"data": data})


def _data_digests(net: Message, home: Path) -> dict[str, str]:
    """Of the dataset and the lists that a user's own net reads."""
    digests: dict[str, str] = {}
    for settings in (layer_settings(layer) for layer in net.layer if is_python(layer, "PairData")):
        dataset = Dataset(home / settings.get("data", ""))
        lists = home / settings["lists"] if settings.get("lists") else dataset.split_folder()
        digests |= {"dataset": dataset.fingerprint, "lists": identity.file_digest(*sorted(lists.rglob("*.txt")))}
    return digests


def _size_validation(net_path: Path, net: Message, solver: Message, home: Path) -> bytes:
    """Sets the solver's test_iter and returns the net's text, so that a pass sees each face once, as `caffe` does."""
    text = net_path.read_bytes()
    if len(solver.test_iter) == 1 and (sizes := validation_pass(net, home)):
        _, parts = sizes
        if (edited := with_parts(text, parts)) != text:
            solver.test_iter[0] = parts
            return edited
    return text


@contextmanager
def open_edited(folder: Path, solver_path: Path, weights: Path | None = None) -> Iterator[RunFolder]:
    """A run of the user's own solver and net, as written but for the size of a validation batch."""
    solver = read_solver(solver_path)
    home, layers = solver_home(solver_path, solver), solver_path.absolute().parent
    if not solver.net or not (home / solver.net).is_file():
        raise UserError(f"{solver_path} must name an existing train/val net in `net:`, not {solver.net!r}")
    if solver.max_iter < 1:
        raise UserError(f"{solver_path} needs a max_iter")
    net_path = home / solver.net
    net = read_net(net_path)
    sources = identity.layer_sources(net, [layers])
    weights = weights and find_weights(weights)
    files = {
        "solver file": identity.file_digest(solver_path),
        "net file": identity.file_digest(net_path),
        "weights": identity.file_digest(weights) if weights else "none",
        identity.EQUATIONS: identity.equations_digest(),
        **_data_digests(net, home),
        **identity.source_digests(sources),
    }
    with _claimed(folder, Identity({}, files)) as run:
        if not run.record.prepared:
            write_file(run.net_file, _size_validation(net_path, net, solver, home))
            solver.snapshot_prefix = REPLAY_PREFIX
            write_file(run.solver_file, format_prototxt(solver, f"Run this from {home}"))
            copy_sources(sources, run.path)
            if weights:
                write_start_weights(weights, net, run)
            run.update(files=files, prepared=True, d2c=__version__, start=weights and weights.name)
        run.update(home=str(home), layers=str(layers))
        yield run


@contextmanager
def open_stored(folder: Path, data: Path | None = None, max_iter: int | None = None) -> Iterator[RunFolder]:
    """A run as it stands, whatever the defaults and the user's files now are. `max_iter` raises its cap."""
    if not RunFolder(folder).record.prepared:
        raise UserError(f"{folder} was stopped before it began; give its first command again")
    run = RunFolder(folder)  # whose record is read under the lock
    with exclusively(run.lock_file, folder):
        longer = max_iter is not None and max_iter != run.cap
        if longer or not run.record.model:
            _find_dataset(run, data)
            _check_files(run)
        if longer and max_iter is not None:
            _raise_cap(run, max_iter)
        yield run


def _find_dataset(run: RunFolder, data: Path | None) -> None:
    if (spec := run.spec) is None:
        if data:
            raise UserError(f"{run.path} runs your own prototxts, which name its dataset; --data cannot apply")
        return
    folder = data or Path(spec.data)
    if (dataset := find_dataset(folder, spec.facts.fingerprint)) is None:
        raise UserError(f"{folder} does not hold the dataset of {run.path}; name its present place with --data")
    _move_dataset(run, os.path.abspath(dataset.folder))


def _check_files(run: RunFolder) -> None:
    """A run must go on with the files that its identity names."""
    net, before = read_net(run.net_file), run.record.files
    now = identity.source_digests(identity.layer_sources(net, run.layer_folders))
    if run.record.spec:
        now[identity.NET] = identity.net_digest(net)
    else:
        now |= {"net file": identity.file_digest(run.net_file), **_data_digests(net, run.home)}
    if changed := [name for name in now if before.get(name, now[name]) != now[name]]:
        raise UserError(f"{run.path} cannot go on: {changed[0]} has changed since it began")
    # The package's own equations change with an upgrade too, and that must not strand a run.
    equations = identity.equations_digest()
    if not before.get(identity.EQUATIONS, equations).endswith(equations):
        print(f"{identity.EQUATIONS} has changed since this run began; it goes on with the new one.", file=sys.stderr)
        run.update(files=before | {identity.EQUATIONS: f"{before[identity.EQUATIONS]}, then {equations}"})


def _raise_cap(run: RunFolder, cap: int) -> None:
    """The curriculum and the lr drops stay where they were. A finished run keeps its model and its scores."""
    if cap < run.cap:
        raise UserError(f"{run.path} has a cap of {run.cap} iterations, which can only be raised")
    run.check_curves()
    earlier = run.record.earlier_models
    if model := run.final_model():
        if not run.snapshots.is_whole(run.record.snapshot):
            raise UserError(
                f"{run.path} has no solver state to go on from. Start a new run from its model: --weights {run.path}"
            )
        run.move_scores(model.with_suffix(".results"))
        earlier = [*earlier, iteration_of(model) or 0]
    run.update(model=None, iterations=None, later_caps=[*run.record.later_caps, cap], earlier_models=earlier)
