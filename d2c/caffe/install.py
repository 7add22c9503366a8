"""Installs a build of Caffe once per user. Safe to interrupt, and to run twice at once."""

import shutil
import subprocess
import sys
from typing import IO

from d2c.caffe.builds import Build
from d2c.caffe.conda import install_packages
from d2c.errors import UserError
from d2c.machine import take_lock


def lock_build(build: Build) -> IO[bytes]:
    path = build.folder.with_suffix(".lock")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        return take_lock(path)
    except BlockingIOError:
        print(f"Waiting for another set-up of {build.folder}", file=sys.stderr, flush=True)
        return take_lock(path, wait=True)


def install_environment(build: Build) -> None:
    """Says what it will cost before it starts."""
    print(
        f"Installing {build.description} into {build.folder}: "
        f"{build.download_bytes / 1e6:,.0f} MB to download, {build.disk_bytes / 1e9:.1f} GB on disk",
        file=sys.stderr,
        flush=True,
    )
    if (free := shutil.disk_usage(build.folder.parent).free) < build.disk_bytes:
        raise UserError(f"{build.folder.parent} has only {free / 1e9:.1f} GB free. Name another folder in D2C_CACHE.")
    install_packages(build.package_lists, build.folder)


def check_starts(build: Build) -> None:
    """It also compiles the Python that the packages left uncompiled, which would slow every start of Caffe."""
    check = subprocess.run([build.folder / "bin/python3", "-I", "-c", "import caffe, csv, lmdb"], capture_output=True)
    if check.returncode:
        raise UserError(f"the Caffe in {build.folder} does not start: {check.stderr.decode(errors='replace')[-300:]}")


def install_prebuilt(build: Build) -> None:
    if build.is_installed():
        return
    with lock_build(build):
        if not build.is_installed():
            install_environment(build)
            check_starts(build)
            build.mark.touch()
