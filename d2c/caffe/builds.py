"""The builds of Caffe that `d2c setup` manages, and which of them is in use."""

import platform
import sys
from dataclasses import dataclass
from pathlib import Path

from d2c.caffe.conda import environment_folder
from d2c.machine import cache_folder


@dataclass(frozen=True)
class Build:
    name: str
    description: str
    package_lists: tuple[str, ...]
    download_bytes: float
    disk_bytes: float

    @property
    def folder(self) -> Path:
        return environment_folder(f"caffe-{self.name}", self.package_lists)

    @property
    def mark(self) -> Path:
        """Written last, so that an interrupted set-up is never taken for a finished one."""
        return self.folder / "installed"

    def is_installed(self) -> bool:
        return self.mark.exists()


OPENBLAS = Build(
    "openblas",
    "BVLC Caffe 1.0 from conda-forge (OpenBLAS)",
    ("common", "prebuilt", "openblas", "caffe-openblas"),
    download_bytes=230e6,
    disk_bytes=0.9e9,
)
MKL = Build(
    "mkl",
    "BVLC Caffe 1.0 from conda-forge (MKL)",
    ("common", "prebuilt", "caffe-mkl"),
    download_bytes=360e6,
    disk_bytes=1.4e9,
)
CUDA = Build(
    "cuda",
    "BVLC Caffe built for CUDA 12.9",
    ("common", "openblas", "cuda"),
    download_bytes=1.0e9,
    disk_bytes=3.2e9,
)
BUILDS = {build.name: build for build in (OPENBLAS, MKL, CUDA)}


def has_managed_build() -> bool:
    return sys.platform == "linux" and platform.machine() == "x86_64"


def fastest_cpu_build(cpu_info: Path = Path("/proc/cpuinfo")) -> Build:
    """MKL keeps its fastest code for Intel's processors."""
    return MKL if "GenuineIntel" in cpu_info.read_text() else OPENBLAS


def _choice_file() -> Path:
    return cache_folder() / "caffe-in-use"


def choose(build: Build) -> None:
    _choice_file().write_text(build.name)


def chosen_build() -> Build | None:
    """The one that the user last asked `d2c setup` for by name."""
    return BUILDS.get(_choice_file().read_text()) if _choice_file().exists() else None


def build_in_use() -> Build | None:
    """A cluster's nodes share one cache but not always one make of processor, so any CPU build will do."""
    candidates = (chosen_build(), fastest_cpu_build(), OPENBLAS, MKL)
    return next((build for build in candidates if build and build.is_installed()), None)
