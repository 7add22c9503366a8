"""Installs the pinned conda-forge build of Caffe, once per user and without conda."""

import asyncio
import shutil
import subprocess
import sys
from typing import TYPE_CHECKING, Any

from filelock import FileLock

from d2c.caffe.runtime import PACKAGES, installed_mark, managed_folder
from d2c.errors import UserError
from d2c.machine import cache_folder

if TYPE_CHECKING:
    from rattler import RepoDataRecord


def _records() -> list["RepoDataRecord"]:
    from rattler import BuildString, Channel, PackageRecord, RepoDataRecord

    channel = Channel("conda-forge").base_url.rstrip("/")
    records = []
    for line in PACKAGES.read_text().splitlines():
        if line.startswith("#"):
            continue
        subdir, file, kind, checksum = line.split()
        name, version, build = file.removesuffix(".conda").removesuffix(".tar.bz2").rsplit("-", 2)
        noarch: Any = None if kind == "native" else kind
        package = PackageRecord(
            name, version, BuildString(build), 0, subdir, noarch=noarch, sha256=bytes.fromhex(checksum)
        )
        records.append(RepoDataRecord(package, file, f"{channel}/{subdir}/{file}", channel))
    return records


def install_caffe() -> None:
    """Safe to interrupt and to run twice at once: only the last step marks the folder as usable."""
    if installed_mark().exists():
        return
    from rattler import install
    from rattler.exceptions import InstallerError

    folder = managed_folder()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if installed_mark().exists():
            return
        print(f"Installing Caffe into {folder} (570 MB to download, 2 GB on disk)", file=sys.stderr)
        shutil.rmtree(folder, ignore_errors=True)
        downloads = cache_folder() / "packages"
        try:
            asyncio.run(
                install(
                    _records(),
                    folder,
                    downloads,
                    execute_link_scripts=False,
                    show_progress=sys.stderr.isatty(),
                )
            )
        except InstallerError as error:
            raise UserError(f"installing Caffe failed: {error}. Run `d2c setup` again to resume.") from error
        # The packages leave much uncompiled, which would add a second to every start of Caffe.
        check = subprocess.run([folder / "bin/python3", "-I", "-c", "import caffe, csv, lmdb"], capture_output=True)
        if check.returncode:
            raise UserError(f"the Caffe in {folder} does not start: {check.stderr.decode(errors='replace')[-300:]}")
        installed_mark().touch()
