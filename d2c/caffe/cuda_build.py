"""Builds unpatched BVLC Caffe for CUDA, with a pinned toolchain. It needs neither root nor a GPU."""

import math
import re
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from d2c.caffe.architectures import nvcc_flags, plan_architectures, spelled
from d2c.caffe.builds import CUDA
from d2c.caffe.install import check_starts, install_environment, lock_build
from d2c.caffe.make import OUTPUT, Make
from d2c.caffe.source import fetch_source, write_source
from d2c.errors import UserError
from d2c.files import replacing, write_file
from d2c.machine import core_count, memory_bytes
from d2c.nvidia import driver_cuda_version, visible_gpus

_TOOLS = ("caffe", "upgrade_net_proto_binary", "upgrade_net_proto_text")
_CORE_MINUTES = 10
_BYTES_PER_COMPILER = 1.5e9
_MOST_JOBS = 16  # a login node is shared


def built_architectures() -> list[int]:
    return [int(word) for word in CUDA.mark.read_text().split()] if CUDA.is_installed() else []


def _refuse_what_cannot_work() -> None:
    if not re.fullmatch(r"[\w@%+./-]+", str(CUDA.folder)):
        raise UserError(
            f"the compilers cannot work in {CUDA.folder.parent}, whose name has a space or a special character. "
            "Name another folder in D2C_CACHE."
        )
    if visible_gpus() and driver_cuda_version() < (12, 0):
        raise UserError("NVIDIA's driver here is too old for CUDA 12. Update it to release 525 or later.")


def _install_products(source: Path) -> None:
    """Each file is replaced whole, so a Caffe that is training now goes on with the old ones."""
    targets = {source / OUTPUT / "lib/libcaffe.so.1.0.0": CUDA.folder / "lib/libcaffe.so.1.0.0"}
    for tool in _TOOLS:
        targets[source / OUTPUT / f"tools/{tool}.bin"] = CUDA.folder / "bin" / tool
    for path in (source / "python/caffe").rglob("*"):
        if path.is_file():
            targets[path] = CUDA.folder / "lib/python3.8/site-packages" / path.relative_to(source / "python")
    for path, target in targets.items():
        with replacing(target) as scratch:
            shutil.copy(path, scratch)


def build_for_cuda(named: Sequence[int] = ()) -> None:
    """For the `named` architectures, or else for the GPUs present."""
    _refuse_what_cannot_work()
    with lock_build(CUDA) as lock:
        architectures = plan_architectures(named, visible_gpus(), built_architectures())
        if architectures == built_architectures():
            return
        jobs = max(1, min(core_count(), _MOST_JOBS, int(memory_bytes() / _BYTES_PER_COMPILER)))
        print(
            f"Building Caffe for compute capability {spelled(architectures)}, and PTX for later GPUs. Compiling takes "
            f"about {math.ceil(_CORE_MINUTES / jobs)} min on {jobs} cores. If it is stopped, the same command resumes.",
            file=sys.stderr,
            flush=True,
        )
        files = fetch_source()  # first, since it is small and the likeliest to fail
        source, toolchain_mark = CUDA.folder / "source", CUDA.folder / "toolchain-installed"
        if not toolchain_mark.exists():
            install_environment(CUDA)
            toolchain_mark.touch()
        write_source(files, source)
        Make(source, nvcc_flags(architectures), jobs, lock).build(_TOOLS)
        _install_products(source)
        check_starts(CUDA)
        write_file(CUDA.mark, " ".join(map(str, architectures)))
