"""A dataset is built beside its folder and takes its place only when whole."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from d2c.errors import UserError
from d2c.files import exclusively

_OURS = re.compile(
    r"dataset\.json|faces\.csv|skipped\.csv|report\.html|mean\.binaryproto|lmdb/(data|lock)\.mdb"
    r"|splits/[^/]+/(split\.json|(train|validation|test)\.txt|pairs/(pairs\.json|stage_\d+\.txt))"
)


def _retire(old: Path, new: Path) -> None:
    """Delete the replaced dataset, and carry over whatever else the user kept in its folder."""
    for path in sorted(old.rglob("*"), reverse=True):
        name = path.relative_to(old).as_posix()
        if path.is_dir() and not path.is_symlink():
            if not re.fullmatch(r"lmdb|splits(/[^/]+(/pairs)?)?", name):
                (new / name).mkdir(parents=True, exist_ok=True)
            path.rmdir()
        elif _OURS.fullmatch(name):
            path.unlink()
        else:
            target = new / name
            target.parent.mkdir(parents=True, exist_ok=True)
            path.rename(target.with_name(f"{target.name}.kept") if target.exists() else target)
    old.rmdir()


@contextmanager
def staged(out: Path) -> Iterator[Path]:
    """Yield the folder to build in. After a crash it is still there, for the build to resume."""
    out = out.resolve()
    building, replaced, lock = (out.with_name(f".{out.name}.{word}") for word in ("building", "replaced", "lock"))
    out.parent.mkdir(parents=True, exist_ok=True)
    with exclusively(lock, out):
        if replaced.exists():  # an earlier build died while changing places
            _retire(replaced, out) if out.exists() else replaced.rename(out)
        if out.exists() and not (out / "dataset.json").exists() and (out.is_file() or any(out.iterdir())):
            raise UserError(f"{out} exists and is not a dataset; choose a new or empty folder for --out")
        if out in (Path.cwd(), *Path.cwd().parents):
            raise UserError(f"{out} holds the working folder and cannot be replaced; run this from outside it")
        building.mkdir(exist_ok=True)
        yield building
        if out.exists():
            out.rename(replaced)
        building.rename(out)
        if replaced.exists():
            _retire(replaced, out)


def start_afresh(building: Path) -> None:
    shutil.rmtree(building)
    building.mkdir()
