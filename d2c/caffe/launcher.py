"""The `caffe` command: sets up the environment and becomes the stock binary."""

import os
import sys
from pathlib import Path

from d2c.caffe.prototxt import read_solver, solver_home
from d2c.caffe.runtime import find_runtime
from d2c.errors import UserError

_PATH_FLAGS = ("solver", "snapshot", "weights", "model")


def _split_flags(arguments: list[str]) -> list[str]:
    """gflags takes -x y, --x y, -x=y and --x=y; keep one spelling."""
    words = []
    for argument in arguments:
        name, _, value = argument.lstrip("-").partition("=")
        if argument.startswith("-") and name in (*_PATH_FLAGS, "gpu"):
            words += [f"-{name}", value] if "=" in argument else [f"-{name}"]
        else:
            words.append(argument)
    return words


def _enter_solver_home(words: list[str]) -> Path:
    """Caffe reads a solver's paths from the working folder; a run's are relative to the run."""
    path = Path(words[words.index("-solver") + 1]).absolute()
    solver = read_solver(path, strict=False)
    home = solver_home(path, solver)
    if home != Path.cwd():
        for index, word in enumerate(words[:-1]):
            if word.startswith("-") and word[1:] in _PATH_FLAGS:
                words[index + 1] = ",".join(os.path.abspath(name) for name in words[index + 1].split(","))
        os.chdir(home)
    Path(solver.snapshot_prefix).parent.mkdir(parents=True, exist_ok=True)
    return path.parent


def main() -> None:
    words = _split_flags(sys.argv[1:])
    try:
        runtime = find_runtime()
        layer_folders = [_enter_solver_home(words)] if "-solver" in words[:-1] else []
        if words and words[0] in ("train", "test", "time") and "-gpu" not in words:
            if runtime.has_cuda():
                words += ["-gpu", "0"]
            else:
                print("caffe: this is a CPU-only build (see `d2c doctor`)", file=sys.stderr, flush=True)
        command = runtime.command([runtime.program("caffe"), *words], layer_folders)
        os.execvp(command[0], command)
    except (UserError, OSError) as error:
        sys.exit(f"caffe: {error}")
