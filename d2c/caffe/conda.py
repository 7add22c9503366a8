"""Installs pinned conda-forge packages into a folder, without conda.

Each list in packages/ has one package a line: platform, file (name-version-build), kind and SHA-256.
Caffe's declared dependencies cannot be solved together, so the lists are complete and nothing is solved.
"""

import hashlib
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from d2c.errors import UserError
from d2c.machine import cache_folder

if TYPE_CHECKING:
    from rattler import RepoDataRecord

_LISTS = Path(__file__).with_name("packages")


def pinned_packages(lists: Sequence[str]) -> list[str]:
    lines = [line for name in lists for line in (_LISTS / f"{name}.txt").read_text().splitlines()]
    return [line for line in lines if not line.startswith("#")]


def environment_folder(name: str, lists: Sequence[str]) -> Path:
    """Named after its packages, so that a release with other pins never runs in an older folder."""
    digest = hashlib.sha256("\n".join(pinned_packages(lists)).encode()).hexdigest()
    return cache_folder() / f"{name}-{digest[:10]}"


def _record(line: str) -> RepoDataRecord:
    from rattler import BuildString, Channel, PackageRecord, RepoDataRecord

    subdir, file, kind, checksum = line.split()
    name, version, build = file.removesuffix(".conda").removesuffix(".tar.bz2").rsplit("-", 2)
    noarch: Any = None if kind == "native" else kind
    package = PackageRecord(name, version, BuildString(build), 0, subdir, noarch=noarch, sha256=bytes.fromhex(checksum))
    channel = Channel("conda-forge").base_url.rstrip("/")
    return RepoDataRecord(package, file, f"{channel}/{subdir}/{file}", channel)


def install_packages(lists: Sequence[str], folder: Path) -> None:
    """Fills `folder` anew. Downloads are kept in the cache, so an interrupted install loses little."""
    import asyncio
    import shutil

    from rattler import install
    from rattler.exceptions import InstallerError

    records = [_record(line) for line in pinned_packages(lists)]
    downloads = cache_folder() / "packages"
    shutil.rmtree(folder, ignore_errors=True)
    try:
        asyncio.run(install(records, folder, downloads, execute_link_scripts=False, show_progress=sys.stderr.isatty()))
    except InstallerError as error:
        raise UserError(f"installing packages failed: {error}. Run the same command again to resume.") from error
