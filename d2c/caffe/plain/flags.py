"""The stock binary's command line, and the mix-ups that it would ignore or abort on."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from d2c.errors import UserError

# The flags that each command reads; it passes over the others in silence.
_FLAGS = {
    "train": ("solver", "snapshot", "weights", "gpu", "level", "stage", "sigint_effect", "sighup_effect"),
    "test": ("model", "weights", "iterations", "gpu", "level", "stage"),
    "time": ("model", "phase", "iterations", "gpu", "level", "stage"),
}
_NEEDED = {"train": ("solver",), "test": ("model", "weights"), "time": ("model",)}
_FILE_FLAGS = ("solver", "model", "snapshot", "weights")
_ADVICE = {
    ("train", "model"): "The solver names the net.",
    ("train", "iterations"): "Set max_iter in the solver.",
    ("test", "snapshot"): "Give the caffemodel as -weights.",
    ("test", "solver"): "Give the solver's net as -model.",
    ("time", "solver"): "Give the solver's net as -model.",
}


@dataclass
class Call:
    command: str | None = None  # None for one that the launcher leaves alone
    flags: dict[str, str] = field(default_factory=dict)
    others: list[str] = field(default_factory=list)  # such as glog's flags
    cpu: bool = False  # the launcher's own flag

    def files(self, flag: str) -> list[Path]:
        if flag not in self.flags:
            return []
        names = self.flags[flag].split(",") if flag == "weights" else [self.flags[flag]]
        return [Path(name) for name in names]

    def set_files(self, flag: str, paths: Sequence[Path]) -> None:
        if flag == "weights" and any("," in str(path) for path in paths):
            raise UserError(f"Caffe splits -weights at commas, so it cannot read {paths[0]}")
        self.flags[flag] = ",".join(map(str, paths))

    def make_paths_absolute(self) -> None:
        for flag in _FILE_FLAGS:
            if flag in self.flags:
                self.set_files(flag, [path.absolute() for path in self.files(flag)])

    def words(self) -> list[str]:
        words = [self.command] if self.command else []
        for name, value in self.flags.items():
            words += [f"-{name}", value]
        return words + self.others


def parse_call(arguments: Sequence[str]) -> Call:
    """gflags takes -x y, --x y, -x=y and --x=y, before or after the command."""
    call, words = Call(), iter(arguments)
    for word in words:
        name, has_value, value = word.lstrip("-").partition("=")
        if word in ("-cpu", "--cpu"):
            call.cpu = True
        elif word.startswith("-") and any(name in flags for flags in _FLAGS.values()):
            if not has_value and not (value := next(words, "")):
                raise UserError(f"-{name} needs a value")
            if value:  # to Caffe, -gpu= is the same as no flag
                call.flags[name] = value
        elif word in _FLAGS and call.command is None:
            call.command = word
        else:
            call.others.append(word)
    if call.command and any(word.lstrip("-").startswith(("help", "version", "flagfile")) for word in call.others):
        call.others.insert(0, call.command)
        call.command = None
    return call


def _is_solverstate(path: Path) -> bool:
    """A solverstate begins with its iteration, a whole number in field 1, and a caffemodel never does."""
    with path.open("rb") as file:
        return file.read(1) == b"\x08" or path.name.endswith(".solverstate.h5")


def _check_files(call: Call) -> None:
    for flag in _FILE_FLAGS:
        for path in call.files(flag):
            if not path.is_file():
                raise UserError(f"-{flag} {path} {'is a folder, not a file' if path.is_dir() else 'does not exist'}")
    for path in call.files("snapshot"):
        if not _is_solverstate(path):
            raise UserError(
                f"-snapshot takes a .solverstate, which {path} is not. To resume, give the solverstate beside "
                "the caffemodel. To start a new training from a caffemodel, give it as -weights."
            )
    for path in call.files("weights"):
        if _is_solverstate(path):
            resume = " To resume from it, give it as -snapshot." if call.command == "train" else ""
            raise UserError(f"-weights takes a .caffemodel, and {path} is a solverstate.{resume}")
    for flag in ("solver", "model"):
        for path in call.files(flag):
            if path.suffix in (".caffemodel", ".solverstate"):
                raise UserError(f"-{flag} takes a .prototxt, not {path}. A caffemodel goes in -weights.")


def check_call(call: Call, command: str) -> None:
    for name in call.flags:
        if name not in _FLAGS[command]:
            raise UserError(f"`caffe {command}` would ignore -{name}. {_ADVICE.get((command, name), 'Leave it out.')}")
    for name in _NEEDED[command]:
        if name not in call.flags:
            raise UserError(f"`caffe {command}` needs -{name} FILE")
    if "snapshot" in call.flags and "weights" in call.flags:
        raise UserError("give -snapshot to resume or -weights to start anew, not both")
    if call.cpu and "gpu" in call.flags:
        raise UserError("give -cpu or -gpu, not both")
    _check_files(call)
