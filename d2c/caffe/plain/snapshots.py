"""Keeps one training's snapshots from being overwritten by another's, or mistaken for them."""

import glob
import itertools
import re
from pathlib import Path

from d2c.caffe.schema import SolverState
from d2c.errors import UserError
from d2c.files import write_file


def files_after(prefix: Path, iteration: int) -> list[Path]:
    """The snapshots after `iteration`, and whatever is named after them, such as their scores."""
    found = []
    for path in prefix.parent.glob(f"{glob.escape(prefix.name)}_iter_*"):
        match = re.match(r"\d+", path.name.removeprefix(f"{prefix.name}_iter_"))
        if match and int(match[0]) > iteration:
            found.append(path)
    return sorted(found)


def move_aside(paths: list[Path]) -> Path:
    """Into a new folder beside them."""
    folders = (paths[0].with_name(f"earlier-{number}") for number in itertools.count(1))
    folder = next(folder for folder in folders if not folder.exists())
    folder.mkdir()
    for path in paths:
        path.rename(folder / path.name)
    return folder


def check_solverstate(path: Path) -> int:
    """Returns its iteration, and points it at the caffemodel beside it.

    It holds the path that its caffemodel had when it was written. After a move, that is nothing, or another run's.
    """
    from d2c.caffe.weights import read_binary

    if path.suffix == ".h5":  # which only Caffe reads
        match = re.search(r"_iter_(\d+)\.", path.name)
        return int(match[1]) if match else 0
    state = read_binary(path, SolverState)
    if not state.HasField("current_step"):  # which is written last
        raise UserError(f"{path} is cut short. Resume from the snapshot before it.")
    named, beside = Path(state.learned_net), path.with_suffix(".caffemodel")
    if beside.is_file() and named.resolve() != beside.resolve():
        state.learned_net = str(beside.absolute())
        write_file(path, state.SerializeToString())
    elif not named.is_file():
        raise UserError(f"{path} needs its weights, {beside.name}, beside it")
    return int(state.iter)
