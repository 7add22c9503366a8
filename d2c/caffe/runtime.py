"""Which Caffe is in use, which GPUs it works on, and how to start its programs so that they find the Python layers."""

import os
import shlex
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import python_layers
from d2c.caffe.builds import CUDA, OPENBLAS, Build, build_in_use, has_managed_build
from d2c.caffe.failures import cause_of_failure
from d2c.devices import CPU, Device, choose_device
from d2c.errors import UserError
from d2c.nvidia import visible_gpus

if TYPE_CHECKING:
    from d2c.caffe.schema import Message

LAYERS = Path(python_layers.__file__).parent
# A CMake or make build tree, then an installed one.
_PROGRAM_FOLDERS = ("build/tools", "bin", "build/install/bin", "tools")
_SETTINGS = {"PYTHONNOUSERSITE": "1", "PYTHONDONTWRITEBYTECODE": "1", "LC_ALL": "C.UTF-8", "GLOG_logtostderr": "1"}
# Idle OpenBLAS threads sleep at once, so that a busy machine loses less to them, and large blobs get huge pages.
_OPENBLAS_TUNING = {"OPENBLAS_THREAD_TIMEOUT": "4", "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
# A container starts in a folder of its own, and its own PYTHONPATH is what finds its pycaffe.
_ENTER_CONTAINER = 'cd "$1" && export PYTHONPATH="$2${PYTHONPATH:+:$PYTHONPATH}" && shift 2 && exec "$@"'
_CONTAINER_CLIENTS = ("docker", "podman", "nerdctl", "nvidia-docker")


@dataclass(frozen=True)
class Runtime:
    description: str
    programs: Path | None  # None: on the container's PATH
    python: str
    pycaffe: Path | None = None
    prefix: tuple[str, ...] = ()
    build: Build | None = None  # None: the user's own

    def program(self, name: str) -> str:
        return str(self.programs / name) if self.programs else name

    def command(
        self,
        arguments: Sequence[str],
        layer_folders: Sequence[Path] = (),
        folder: Path | None = None,
        variables: Mapping[str, str] | None = None,
    ) -> list[str]:
        """`arguments` wrapped so that they run in Caffe's environment, inside its container if any.

        A caller that starts it in another working folder names that in `folder`.
        """
        folders = [LAYERS / "caffe-path", *([self.pycaffe] if self.pycaffe else []), *layer_folders]
        path = os.pathsep.join(str(one.absolute()) for one in folders)
        tuning = _OPENBLAS_TUNING if self.build == OPENBLAS else {}
        defaults = {name: value for name, value in tuning.items() if name not in os.environ}
        settings = [f"{name}={value}" for name, value in {**defaults, **_SETTINGS, **(variables or {})}.items()]
        if self.prefix:
            working = str((folder or Path.cwd()).absolute())
            return [*self.prefix, "env", *settings, "sh", "-c", _ENTER_CONTAINER, "sh", working, path, *arguments]
        # The binary's embedded interpreter takes its home from the first python3 on PATH.
        search = os.pathsep.join([os.path.dirname(self.python), os.environ.get("PATH", os.defpath)])
        return ["env", "-u", "PYTHONHOME", *settings, f"PYTHONPATH={path}", f"PATH={search}", *arguments]

    def gpu_count(self) -> int:
        return len(visible_gpus())

    def gpu_problem(self, gpu: int) -> str | None:
        return _gpu_problem(self, gpu)

    def gpu_report(self) -> list[str]:
        """A line on each of the machine's GPUs."""
        lines = [
            f"GPU {number} ({gpu.name}): {self.gpu_problem(number) or 'it works'}"
            for number, gpu in enumerate(visible_gpus())
        ]
        if not lines and self.build == CUDA:
            return ["No NVIDIA GPU is visible on this machine, so here it computes on the CPU."]
        return lines

    def describe(self, device: Device) -> str:
        if device == CPU:
            return f"{self.description} on the CPU"
        name = f" ({visible_gpus()[device].name})" if device < self.gpu_count() else ""
        return f"{self.description} on GPU {device}{name}"

    def choose_device(self, asked: Device | None = None, solver: Message | None = None) -> Device:
        """By the one rule. If nobody asked for the CPU and yet it is used, it says why each GPU stays idle."""
        device = choose_device(self, asked, solver)
        wanted_cpu = asked == CPU or (solver is not None and solver.HasField("solver_mode"))
        if device == CPU and not wanted_cpu and self.gpu_count():
            print(*self.gpu_report(), sep="\n", file=sys.stderr, flush=True)
        return device


@cache
def _gpu_problem(runtime: Runtime, gpu: int) -> str | None:
    """Only running a kernel shows that the driver, the build's code and the GPU's free memory all suffice."""
    if runtime.build and runtime.build != CUDA:
        return "this Caffe is CPU-only. Run `d2c setup --cuda` to build one for the GPU."
    # A prefix may lead to GPUs that this machine does not see.
    if not runtime.prefix and gpu >= len(visible_gpus()):
        if not visible_gpus():
            return "no NVIDIA GPU with a working driver is visible here."
        return f"the last GPU that is visible here is number {len(visible_gpus()) - 1}."
    timing = ["time", "-model", str(LAYERS / "gpu_probe.prototxt"), "-iterations", "1", "-gpu", str(gpu)]
    command = runtime.command([runtime.program("caffe"), *timing], folder=LAYERS)
    probe = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8", errors="replace")
    return cause_of_failure(probe.stderr, probe.returncode) if probe.returncode else None


def managed_runtime(build: Build) -> Runtime:
    return Runtime(build.description, build.folder / "bin", str(build.folder / "bin/python3"), build=build)


def _own_build(root: Path) -> Runtime:
    programs = next((root / name for name in _PROGRAM_FOLDERS if (root / name / "caffe").is_file()), None)
    if programs is None:
        raise UserError(f"CAFFE_ROOT={root} has no caffe binary in {', '.join(_PROGRAM_FOLDERS)}")
    beside = root / "bin" / "python3"
    python = os.environ.get("D2C_CAFFE_PYTHON") or str(beside if beside.exists() else "/usr/bin/python3")
    pycaffe = root / "python" if (root / "python" / "caffe").is_dir() else None
    return Runtime(f"your build in {root}", programs, python, pycaffe)


def with_standard_input(prefix: Sequence[str]) -> tuple[str, ...]:
    """Docker and its like pass on standard input only if told to, and we talk to Caffe's processes through it.

    A terminal is dropped, since it would mix the two output streams and garble binary data.
    """
    words = list(prefix)
    client = next((at for at, word in enumerate(words) if os.path.basename(word) in _CONTAINER_CLIENTS), len(words))
    verb = next((at for at in range(client, len(words)) if words[at] in ("run", "exec")), None)
    if verb is None:
        return tuple(words)
    options = [word for word in words[verb + 1 :] if word not in ("-i", "-t", "-it", "-ti", "--tty")]
    return (*words[: verb + 1], "-i", *options)


def has_own_build() -> bool:
    return bool(os.environ.get("CAFFE_ROOT") or os.environ.get("D2C_CAFFE_PREFIX"))


def find_runtime() -> Runtime:
    if prefix := os.environ.get("D2C_CAFFE_PREFIX"):
        python = os.environ.get("D2C_CAFFE_PYTHON", "python3")
        return Runtime(f"your build behind `{prefix}`", None, python, prefix=with_standard_input(shlex.split(prefix)))
    if root := os.environ.get("CAFFE_ROOT"):
        return _own_build(Path(root).expanduser().absolute())
    if not has_managed_build():
        raise UserError("Caffe builds exist for Linux x86-64 only. Use --engine torch, or set CAFFE_ROOT.")
    if (build := build_in_use()) is None:
        raise UserError("Caffe is not installed. Run `d2c setup`, or for a GPU `d2c setup --cuda`.")
    return managed_runtime(build)


def default_engine() -> str:
    return "caffe" if has_managed_build() or has_own_build() else "torch"
