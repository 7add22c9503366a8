"""Caffe's list files: on each line an image's path, then any labels."""

import re
from dataclasses import replace
from pathlib import Path

from d2c.datasets.readers.columns import NO_COLUMN
from d2c.datasets.readers.sheets import Sheet
from d2c.datasets.records import TableOptions
from d2c.errors import UserError
from d2c.faces.folders import IMAGE_SUFFIXES
from d2c.files import read_user_text

IMAGE_NAME = rf".+(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES))})"
# A path may hold spaces and dots. It ends with the last image suffix, or else before the numbers that end the line.
_LINES = (
    re.compile(rf"(?P<path>{IMAGE_NAME})[\"']?(?P<labels>[\s,;|].*)?", re.IGNORECASE),
    re.compile(r"(?P<path>[^,;]+?)[\"']?(?P<labels>(?:[\s,;]+-?\d[\d.]*)*)"),
)


def _split_labels(text: str) -> list[str]:
    """By the separator that follows the path, so that a decimal comma stays in its number."""
    first = text.strip()[:1]
    return [label.strip(" \t\"'") for label in (text.split(first)[1:] if first in (",", ";", "|") else text.split())]


def read_list(path: Path) -> Sheet:
    """As a table whose columns are called path, 1, 2 and so on."""
    rows = []
    for number, line in enumerate(read_user_text(path).splitlines(), 1):
        text = line.strip().strip(",;").lstrip("\"'")
        if not text or text.startswith("#"):
            continue
        if not (match := _LINES[0].fullmatch(text) or _LINES[1].fullmatch(text)):
            raise UserError(f"{path}, line {number}: expected an image path, then any labels, not {text[:60]!r}")
        rows.append((number, [match["path"], *_split_labels(match["labels"] or "")]))
    width = max((len(cells) for _, cells in rows), default=1)
    return Sheet(path, "", ["path", *map(str, range(1, width))], rows)


def list_options(sheet: Sheet, options: TableOptions) -> TableOptions:
    """The first label is the age, unless the user says otherwise."""
    if len(sheet.header) == 1:
        raise UserError(f"{sheet.path} has no ages: expected an image path and then an age on each line")
    given = {role: name for role, name in options.columns.items() if name != NO_COLUMN}
    return replace(options, columns={"age": "1"} | given)
