"""A dataset is built beside its folder and takes its place only when whole."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from d2c.datasets.table import Dataset, aside_folder
from d2c.errors import UserError
from d2c.files import exclusively

_OUR_FILES = re.compile(
    r"dataset\.json|faces\.csv|hashes\.bin|skipped\.csv|report\.html|mean\.binaryproto|lmdb/(data|lock)\.mdb"
    r"|samples/\d+_(before|after)\.jpg"
    r"|splits/[^/]+/(split\.json|seen\.bin|(train|validation|test)\.txt|pairs/(pairs\.json|stage_\d+\.txt))"
)
_OUR_FOLDERS = re.compile(r"lmdb|samples|splits(/[^/]+(/pairs)?)?")


def _carry_over(old: Path, new: Path) -> None:
    """Whatever else the user kept in a dataset's folder stays at its path."""
    for path in sorted(old.rglob("*"), reverse=True):
        name = path.relative_to(old).as_posix()
        target = new / name
        if path.is_dir() and not path.is_symlink():
            if not _OUR_FOLDERS.fullmatch(name):
                target.mkdir(parents=True, exist_ok=True)
                path.rmdir()
        elif not _OUR_FILES.fullmatch(name):
            target.parent.mkdir(parents=True, exist_ok=True)
            path.rename(target.with_name(f"{target.name}.kept") if target.exists() else target)


def _dataset_in(folder: Path) -> Dataset | None:
    """None for an empty place. Anything that we did not make is refused."""
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return None
    advice = "choose a new or empty folder for --out"
    if not (folder / "dataset.json").is_file():
        raise UserError(f"{folder} exists and is not a dataset; {advice}")
    try:
        return Dataset(folder)
    except UserError as error:
        raise UserError(f"{folder} exists and is not a dataset that can be replaced; {advice}. {error}") from error


class Stage:
    def __init__(self, out: Path) -> None:
        self.out = out
        self.building, self._leaving = (out.with_name(f".{out.name}.{word}") for word in ("building", "replaced"))
        self.earlier: Dataset | None = None
        self.moved_aside: Path | None = None

    def _retire(self, discard: bool) -> None:
        """Runs may depend on the earlier dataset, so it is deleted only if asked, or if its equal is at hand."""
        _carry_over(self._leaving, self.out)
        if not discard and (self._leaving / "dataset.json").exists():
            fingerprint = Dataset(self._leaving).fingerprint
            aside = aside_folder(self.out, fingerprint)
            if fingerprint != Dataset(self.out).fingerprint:
                self.moved_aside = aside
                if _dataset_in(aside) is None:
                    self._leaving.replace(aside)
                    return
        (self._leaving / "dataset.json").unlink(missing_ok=True)  # first, so that half a dataset is never kept
        shutil.rmtree(self._leaving)

    def open(self) -> None:
        if self._leaving.exists() and self.out.exists():  # an earlier build died while changing places
            self._retire(discard=False)
        elif self._leaving.exists():
            self._leaving.rename(self.out)
        self.earlier = _dataset_in(self.out)
        if self.out in (Path.cwd(), *Path.cwd().parents):
            raise UserError(f"{self.out} holds the working folder and cannot be replaced; run this from outside it")
        self.building.mkdir(exist_ok=True)

    def change_places(self, discard: bool) -> None:
        if self.out.exists():
            self.out.rename(self._leaving)
        self.building.rename(self.out)
        if self._leaving.exists():
            self._retire(discard)


@contextmanager
def staged(out: Path, discard_earlier: bool = False) -> Iterator[Stage]:
    """Build in `Stage.building`. After a crash that folder is still there, for the build to resume."""
    stage = Stage(out.resolve())
    stage.out.parent.mkdir(parents=True, exist_ok=True)
    with exclusively(stage.out.with_name(f".{stage.out.name}.lock"), stage.out):
        stage.open()
        yield stage
        stage.change_places(discard_earlier)


def start_afresh(building: Path) -> None:
    shutil.rmtree(building)
    building.mkdir()
