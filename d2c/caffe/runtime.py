"""Which Caffe is in use, and how to start its programs so that they find the Python layers."""

import hashlib
import os
import platform
import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import python_layers
from d2c.errors import UserError
from d2c.machine import cache_folder

PACKAGES = Path(__file__).with_name("packages.txt")
_LAYER_PATH = Path(python_layers.__file__).parent / "caffe-path"
# A CMake or make build tree, then an installed one.
_PROGRAM_FOLDERS = ("build/tools", "bin", "build/install/bin", "tools")


def has_managed_build() -> bool:
    return sys.platform == "linux" and platform.machine() == "x86_64"


def has_own_build() -> bool:
    return bool(os.environ.get("CAFFE_ROOT") or os.environ.get("D2C_CAFFE_PREFIX"))


def managed_folder() -> Path:
    return cache_folder() / f"caffe-{hashlib.sha256(PACKAGES.read_bytes()).hexdigest()[:10]}"


def installed_mark() -> Path:
    return managed_folder() / "installed"


@dataclass(frozen=True)
class Runtime:
    description: str
    programs: Path | None  # None: on the container's PATH
    python: str
    pycaffe: Path | None = None
    prefix: tuple[str, ...] = ()

    def program(self, name: str) -> str:
        return str(self.programs / name) if self.programs else name

    def command(self, arguments: Sequence[str], layer_folders: Sequence[Path] = ()) -> list[str]:
        """`arguments` wrapped so that they run in Caffe's environment, inside its container if any."""
        folders = [_LAYER_PATH, *([self.pycaffe] if self.pycaffe else []), *layer_folders]
        path = os.pathsep.join(str(folder.absolute()) for folder in folders)
        settings = ["PYTHONNOUSERSITE=1", "PYTHONDONTWRITEBYTECODE=1", "LC_ALL=C.UTF-8", "GLOG_logtostderr=1"]
        if self.prefix:
            # The image's own PYTHONPATH is what finds its pycaffe, so ours goes in front of it.
            extend = 'PYTHONPATH="$0${PYTHONPATH:+:$PYTHONPATH}" exec "$@"'
            return [*self.prefix, "env", *settings, "sh", "-c", extend, path, *arguments]
        # The binary's embedded interpreter takes its home from the first python3 on PATH.
        search = os.pathsep.join([os.path.dirname(self.python), os.environ.get("PATH", os.defpath)])
        return ["env", "-u", "PYTHONHOME", *settings, f"PYTHONPATH={path}", f"PATH={search}", *arguments]

    def has_cuda(self) -> bool:
        """Only a CPU-only build refuses a device query in these words."""
        if self.programs == managed_folder() / "bin":
            return False
        import subprocess

        query = self.command([self.program("caffe"), "device_query", "-gpu", "0"])
        return b"CPU-only" not in subprocess.run(query, capture_output=True).stderr

    def gpu_count(self) -> int:
        return int(self.has_cuda())

    def gpu_problem(self, gpu: int) -> str | None:
        if not self.has_cuda():
            return f"{self.description} is CPU-only. Set CAFFE_ROOT to a CUDA build, or use --engine torch."
        return None


def _own_build(root: Path) -> Runtime:
    programs = next((root / name for name in _PROGRAM_FOLDERS if (root / name / "caffe").is_file()), None)
    if programs is None:
        raise UserError(f"CAFFE_ROOT={root} has no caffe binary in {', '.join(_PROGRAM_FOLDERS)}")
    beside = root / "bin" / "python3"
    python = os.environ.get("D2C_CAFFE_PYTHON") or str(beside if beside.exists() else "/usr/bin/python3")
    pycaffe = root / "python" if (root / "python" / "caffe").is_dir() else None
    return Runtime(f"your build in {root}", programs, python, pycaffe)


def find_runtime() -> Runtime:
    if prefix := os.environ.get("D2C_CAFFE_PREFIX"):
        python = os.environ.get("D2C_CAFFE_PYTHON", "python3")
        return Runtime(f"your build behind `{prefix}`", None, python, prefix=tuple(shlex.split(prefix)))
    if root := os.environ.get("CAFFE_ROOT"):
        return _own_build(Path(root).expanduser().absolute())
    if not has_managed_build():
        raise UserError("Caffe builds exist for Linux x86-64 only. Use --engine torch, or set CAFFE_ROOT.")
    if not installed_mark().exists():
        raise UserError("Caffe is not installed. Run `d2c setup`, or set CAFFE_ROOT to your own build.")
    programs = managed_folder() / "bin"
    return Runtime("BVLC Caffe 1.0 from conda-forge (CPU, MKL)", programs, str(programs / "python3"))


def default_engine() -> str:
    return "caffe" if has_managed_build() or has_own_build() else "torch"
