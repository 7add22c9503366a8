"""Matches the paths that people write to the files that exist."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path

from d2c.datasets.readers.values import comparable
from d2c.errors import UserError
from d2c.faces.folders import find_images
from d2c.files import relative_name

_ABSOLUTE = re.compile(r"[/~]|[A-Za-z]:/")


def _folded(path: str) -> list[str]:
    return comparable(path).split("/")


def _name(parts: list[str]) -> str:
    """MORPH II pads its picture numbers in some releases and lists, and not in others."""
    return re.sub(r"^0*(\d+)_0*(\d+[mf]\d\d\.)", r"\1_\2", parts[-1])


class Locator:
    def __init__(self, root: Path, files: Collection[str] | None = None) -> None:
        """Without `files`, the folder is searched only if some path does not lead straight to a file."""
        self.root, self._known = root, files

    @cached_property
    def _files(self) -> list[str]:
        return find_images(self.root) if self._known is None else sorted(self._known)

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        by_name = defaultdict(list)
        for file in self._files:
            name = _name(_folded(file))
            for written in {name, name.rpartition(".")[0]}:  # file managers hide suffixes, so people leave them out
                by_name[written].append(file)
        return by_name

    @cached_property
    def _folders(self) -> set[tuple[str, ...]]:
        return {tuple(_folded(folder)) for folder in {posixpath.dirname(file) for file in self._files} if folder}

    def _exact(self, path: str) -> str | None:
        if self._known is not None and path in self._known:
            return path
        if not os.path.isfile(os.path.join(self.root, path)):
            return None
        if _ABSOLUTE.match(path) and not (inside := relative_name(Path(path), self.root)).startswith("../"):
            return inside
        return path

    def _search(self, path: str, part: str, place: str) -> str | None:
        """The file whose path ends as `path` does, or the reverse."""
        wanted = _folded(path)
        # Where a folder that it names exists, the file is there or nowhere.
        endings = (tuple(wanted[start:-1]) for start in range(len(wanted) - 1))
        folder = next((ending for ending in endings if ending in self._folders), None)
        fitting = []
        for file in self._by_name.get(_name(wanted), ()):
            folders = _folded(file)[:-1]
            ends_alike = all(a == b for a, b in zip(folders[::-1], wanted[-2::-1], strict=False))
            if ends_alike and folder in (None, tuple(folders)):
                fitting.append(file)
        if len(fitting) > 1 and part:
            fitting = [file for file in fitting if any(f.startswith(part[:3]) for f in _folded(file)[:-1])] or fitting
        if len(fitting) > 1:
            raise UserError(f"{place}: {path} could be {fitting[0]} or {fitting[1]}; write its folder and suffix too")
        return fitting[0] if fitting else None

    def _loses_a_folder(self, path: str, file: str) -> bool:
        lost = _folded(path)[: -len(file.split("/"))]
        return bool(lost) and not _ABSOLUTE.match(path) and lost[-1] != _folded(self.root.resolve().name)[0]

    def locate(self, written: Sequence[tuple[str, str]], place: str) -> list[str]:
        """The file for each (path, part) of one table, or the path itself if it has none.

        A missing photo must not pass for its namesake, so a path that leads nowhere is judged beside the others.
        """
        paths = [(posixpath.normpath(path.strip("\"'").replace("\\", "/")), part) for path, part in written]
        exact = {row: file for row in set(paths) if (file := self._exact(row[0]))}
        taken = set(exact.values())
        searched = {row: file for row in sorted(set(paths) - exact.keys()) if (file := self._search(*row, place))}
        # Photos may have been moved out of their folders, but then most of them have.
        moved = {row for row, file in searched.items() if self._loses_a_folder(row[0], file)}
        doubted = moved if 2 * len(moved) < len(exact) + len(searched) else set()
        found, claimed = dict(exact), dict[str, str]()
        for row, file in searched.items():
            if row in doubted or (file in taken and _folded(row[0]) != _folded(file)):
                continue
            if _folded(rival := claimed.setdefault(file, row[0])) != _folded(row[0]):
                raise UserError(f"{place}: {rival} and {row[0]} could both be {file}; write the paths as they are")
            found[row] = file
        return [found.get(row, row[0]) for row in paths]
