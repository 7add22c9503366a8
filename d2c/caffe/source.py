"""Fetches BVLC Caffe's source at a pinned commit, and verifies it."""

import hashlib
import os
import shutil
import tarfile
import tempfile
import urllib.request
import zipfile
import zlib
from http.client import HTTPException
from pathlib import Path

from d2c.errors import UserError

COMMIT = "9b891540183ddc834a02b2bd81b31afae71b2153"  # the last one
URL = f"https://github.com/BVLC/caffe/archive/{COMMIT}.tar.gz"
# Archives of one commit differ byte for byte, so the checksum is of the files. We unpack these and no others.
_PARTS = ("LICENSE", "Makefile", "include", "python", "src", "tools")
_CHECKSUM = "6304412255a72cf276d1ea2468e0f96c9635889627f901940d23aa6706a26276"
_MAX_BYTES = 50_000_000  # the parts hold 3 MB

Files = dict[str, bytes]


def _is_wanted(member: str) -> bool:
    """An archive holds one folder, which may have any name."""
    parts = Path(member).parts
    return len(parts) > 1 and parts[1] in _PARTS


def _check_size(size: int, archive: Path) -> None:
    if size > _MAX_BYTES:
        raise UserError(f"{archive} is far too large to be Caffe's source")


def read_archive(archive: Path) -> Files:
    """The files that a build uses, by their paths within the source."""
    files = {}
    if zipfile.is_zipfile(archive):
        with zipfile.ZipFile(archive) as zipped:
            entries = [entry for entry in zipped.infolist() if not entry.is_dir() and _is_wanted(entry.filename)]
            _check_size(sum(entry.file_size for entry in entries), archive)
            for entry in entries:
                files[entry.filename] = zipped.read(entry)
    else:
        with tarfile.open(archive) as tar:
            members = [member for member in tar if member.isfile() and _is_wanted(member.name)]
            _check_size(sum(member.size for member in members), archive)
            for member in members:
                if content := tar.extractfile(member):
                    files[member.name] = content.read()
    return {"/".join(Path(name).parts[1:]): content for name, content in files.items()}


def checksum(files: Files) -> str:
    lines = [f"{hashlib.sha256(files[name]).hexdigest()}  {name}\n" for name in sorted(files)]
    return hashlib.sha256("".join(lines).encode(errors="replace")).hexdigest()


def _verified(archive: Path, origin: object) -> Files:
    try:
        files = read_archive(archive)
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise UserError(f"{origin} is cut short or is not a tar or zip archive") from error
    if checksum(files) != _CHECKSUM:
        raise UserError(f"{origin} does not hold the unchanged source of Caffe at commit {COMMIT[:7]}. Get {URL}")
    return files


def fetch_source() -> Files:
    """From the archive that D2C_CAFFE_SOURCE names, or else from Caffe's own repository."""
    if local := os.environ.get("D2C_CAFFE_SOURCE"):
        archive = Path(local).expanduser()
        if not archive.is_file():
            raise UserError(f"D2C_CAFFE_SOURCE={local} is not a file. It names a copy of {URL}")
        return _verified(archive, archive)
    with tempfile.TemporaryDirectory() as scratch:
        archive = Path(scratch, "source")
        try:
            with urllib.request.urlopen(URL, timeout=60) as response, archive.open("wb") as file:
                shutil.copyfileobj(response, file)
        except (OSError, HTTPException) as error:
            raise UserError(
                f"could not download {URL} ({error}). Fetch it another way and name the file in D2C_CAFFE_SOURCE."
            ) from error
        return _verified(archive, URL)


def write_source(files: Files, folder: Path) -> None:
    """Leaves a file that is already right untouched, so that make does not compile it again."""
    for name, content in files.items():
        path = folder / name
        if not path.is_file() or path.read_bytes() != content:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
