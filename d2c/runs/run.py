"""Opening a run folder: creating it, or checking that it is the same run before resuming."""

import hashlib
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from d2c.caffe.prototxt import format_prototxt, is_python, layer_settings, read_net, read_solver, solver_home
from d2c.errors import UserError
from d2c.files import exclusively, write_file, write_stored
from d2c.runs.prepare import Preparation, write_start_weights
from python_layers.common import read_stored
from python_layers.face_store import describe_dataset

REPLAY_PREFIX = "replay/net"  # plain `caffe train` on a run's solver must not overwrite its snapshots


class Run:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self.record: dict[str, Any] = read_stored(folder, "run.json")

    def update(self, **entries: Any) -> None:
        self.record |= entries
        write_stored(self.folder / "run.json", self.record)


def _digest(*paths: Path) -> str:
    digest = hashlib.sha256()
    for path in paths:
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


@contextmanager
def _claimed(folder: Path, settings: dict[str, Any]) -> Iterator[Run]:
    if folder.exists() and not (folder / "run.json").exists():
        left = {".lock", ".partial.run.json"}
        if folder.is_file() or any(path.name not in left for path in folder.iterdir()):
            raise UserError(f"{folder} exists and is not a run; choose a new or empty folder for --out")
    folder.mkdir(parents=True, exist_ok=True)
    with exclusively(folder / ".lock", folder):
        if not (folder / "run.json").exists():
            write_stored(folder / "run.json", {"settings": settings, "prepared": False})
        run = Run(folder)
        # Until a step has been taken there is nothing to lose, and a mistyped first command is no obstacle.
        if not (folder / "curves.jsonl").exists() or not (folder / "curves.jsonl").stat().st_size:
            run.record = {"settings": settings, "prepared": False}
            (folder / "start.caffemodel").unlink(missing_ok=True)
        before = run.record["settings"]
        if changed := [
            name for name in sorted(before.keys() | settings.keys()) if before.get(name) != settings.get(name)
        ]:
            differences = "; ".join(f"{name} was {before.get(name)}, now {settings.get(name)}" for name in changed)
            raise UserError(f"{folder} holds another run ({differences}). Use the same settings or a new --out.")
        yield run


def identify(preparation: Preparation) -> dict[str, Any]:
    """Everything that decides a generated run's result."""
    settings, design = preparation.settings, preparation.design
    return asdict(settings.net) | {
        "net": Path(settings.net.net).name,
        "trunk": design.trunk_name,
        "max_iter": design.max_iter,
        "batch_size": design.batch,
        "window": design.window,
        "rate": float(f"{design.solver('', '').base_lr:.6g}"),
        "dataset": preparation.dataset.fingerprint,
        "split": preparation.split.name,
        "whole": settings.whole,
        "gaps": preparation.gaps,
        "pairs": settings.pairs and _digest(*sorted(settings.pairs.glob("stage_*.txt"))),
        "weights": settings.weights and _digest(settings.weights),
        "net file": _digest(Path(settings.net.net)) if settings.net.net.endswith(".py") else None,
    }


def _point_at(net_path: Path, data: str) -> None:
    """The rest of the net stays as the run began, even if the recipe has changed since."""
    net = read_net(net_path, strict=True)
    for layer in net.layer:
        if is_python(layer, "PairData") or is_python(layer, "ValidationData"):
            layer.python_param.param_str = json.dumps(layer_settings(layer) | {"data": data})
    write_file(net_path, format_prototxt(net))


@contextmanager
def open_generated(folder: Path, preparation: Preparation) -> Iterator[Run]:
    design, ages = preparation.design, preparation.ages
    with _claimed(folder, identify(preparation)) as run:
        if not run.record["prepared"]:
            preparation.write(run.folder, REPLAY_PREFIX)
            run.update(
                prepared=True,
                d2c=version("d2c"),
                data=design.facts.data,
                window=design.window,
                plateau=design.patience._asdict() if design.recipe.drop_on_plateau else None,
                drop_by=[int(share * design.max_iter) for share in design.recipe.drop_by],
                max_iter=design.max_iter,
                keep_best=design.recipe.keep_best,
                constant_mae=float(np.abs(ages - np.median(ages)).mean()),
                start=Path(preparation.settings.weights).name
                if preparation.settings.weights
                else design.trunk.pretrained,
            )
        elif run.record["data"] != design.facts.data:  # the same dataset in a new place
            _point_at(run.folder / "train_val.prototxt", design.facts.data)
            run.update(data=design.facts.data)
        yield run


@contextmanager
def open_edited(folder: Path, solver_path: Path, weights: Path | None = None) -> Iterator[Run]:
    """A run of the user's own solver and net, exactly as written."""
    solver = read_solver(solver_path)
    home = solver_home(solver_path, solver)
    if not solver.net or not (home / solver.net).is_file():
        raise UserError(f"{solver_path} must name an existing train/val net in `net:`, not {solver.net!r}")
    if solver.max_iter < 1:
        raise UserError(f"{solver_path} needs a max_iter")
    net_path = home / solver.net
    net = read_net(net_path)
    data = [str(home / layer_settings(layer).get("data", "")) for layer in net.layer if is_python(layer, "PairData")]
    settings = {
        "solver file": _digest(solver_path),
        "net file": _digest(net_path),
        "dataset": describe_dataset(data[0])["fingerprint"] if data else None,
        "weights": weights and _digest(weights),
    }
    with _claimed(folder, settings) as run:
        if not run.record["prepared"]:
            shutil.copyfile(net_path, run.folder / "train_val.prototxt")
            solver.snapshot_prefix = REPLAY_PREFIX
            write_file(run.folder / "solver.prototxt", format_prototxt(solver, f"Run this from {home}"))
            if weights:
                write_start_weights(weights, net, run.folder)
            run.update(prepared=True, d2c=version("d2c"), max_iter=solver.max_iter, start=weights and weights.name)
        run.update(home=str(home), layers=str(solver_path.absolute().parent))
        yield run
