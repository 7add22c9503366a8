"""Writing files so that a crash leaves the old one or the new one, never half of either."""

import csv
import errno
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from d2c.errors import UserError

MAX_TEXT_BYTES = 200_000_000
_SCRATCH = ".partial"
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` once the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # Each writer has its own, as a study's workers may all fill one cache file at once.
    scratch = path.with_name(f"{_SCRATCH}.{os.urandom(4).hex()}.{path.name}")
    try:
        yield scratch
        scratch.replace(path)
    except OSError as error:
        error.filename = error.filename or str(path)
        raise
    finally:
        scratch.unlink(missing_ok=True)


def scratch_files(folder: Path) -> list[Path]:
    """In a folder that nobody is writing to, these were left by a killed process."""
    return list(folder.glob(f"{_SCRATCH}.*"))


def write_file(path: Path, content: str | bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content.encode(errors="replace") if isinstance(content, str) else content)


def read_user_text(path: Path) -> str:
    """Text as editors and spreadsheets save it."""
    from charset_normalizer import from_bytes  # slow to import, and predicting does without it

    if path.stat().st_size > MAX_TEXT_BYTES:
        raise UserError(f"{path} is over the limit of {MAX_TEXT_BYTES // 10**6} MB for a text file")
    text = from_bytes(path.read_bytes(), threshold=1, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if text is None:
        raise UserError(f"{path} is not text; save it as UTF-8")
    return str(text)


def print_csv(file: IO[str], header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    writer = csv.writer(file)
    writer.writerow(header)
    for row in rows:
        writer.writerow([f"'{c}" if isinstance(c, str) and c.startswith(_FORMULA_STARTS) else c for c in row])


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with (
        replacing(path) as scratch,
        scratch.open("w", encoding="utf-8", errors="replace", newline="") as file,
    ):
        print_csv(file, header, rows)


def unescaped(cell: str) -> str:
    return cell.removeprefix("'")


def read_csv(path: Path) -> Iterator[dict[str, str]]:
    """Rows of a file that `write_csv` wrote."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        for row in csv.DictReader(file):
            yield {name: unescaped(cell) for name, cell in row.items()}


@contextmanager
def exclusively(lock_path: Path, what: object) -> Iterator[None]:
    """The kernel drops this lock when its holder dies, so none is ever left stale.

    Some cluster file systems have no locks. There the work goes on without one.
    """
    from filelock import FileLock, Timeout  # slow to import, and predicting does without it

    lock = FileLock(lock_path)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise UserError(f"another process is writing {what}") from None
    except (OSError, NotImplementedError) as error:
        if isinstance(error, OSError) and error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):
            raise
        print(f"This file system has no locks; let no other process write {what}", file=sys.stderr)
    try:
        yield
    finally:
        lock.release()


def relative_name(path: Path, root: Path) -> str:
    return os.path.relpath(path, root).replace(os.sep, "/")
