"""Matches the paths that people write to the files that exist."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from d2c.errors import UserError


def _folded(path: str) -> list[str]:
    """Windows ignores case, macOS decomposes accents, and pasted spaces may be unbreakable ones."""
    return unicodedata.normalize("NFKC", path).casefold().split("/")


def _name(parts: list[str]) -> str:
    """MORPH II pads its picture numbers in some releases and lists, and not in others."""
    return re.sub(r"^0*(\d+)_0*(\d+[mf]\d\d\.)", r"\1_\2", parts[-1])


class Locator:
    def __init__(self, root: Path, files: Iterable[str]) -> None:
        self.root = root
        self._files = set(files)
        self._by_name: dict[str, list[str]] = defaultdict(list)
        for file in sorted(self._files):
            name = _name(_folded(file))
            for written in (name, name.rpartition(".")[0]):  # file managers hide suffixes, so people leave them out
                self._by_name[written].append(file)

    def locate(self, written: str, part: str = "") -> str:
        """The file whose path ends as `written` does, or the reverse; else `written` itself."""
        path = re.sub(r"^(\./)+", "", written.replace("\\", "/"))
        if path in self._files or os.path.isfile(self.root / path):
            inside = os.path.relpath(self.root / path, self.root).replace(os.sep, "/")
            return inside if inside in self._files else path
        wanted = _folded(path)
        fitting = [
            file
            for file in self._by_name.get(_name(wanted), ())
            if all(a == b for a, b in zip(_folded(file)[-2::-1], wanted[-2::-1], strict=False))
        ]
        if len(fitting) > 1 and part:
            fitting = [file for file in fitting if any(f.startswith(part[:3]) for f in _folded(file)[:-1])] or fitting
        if len(fitting) > 1:
            raise UserError(f"{written} could be {fitting[0]} or {fitting[1]}; write its folder and suffix too")
        return fitting[0] if fitting else path
