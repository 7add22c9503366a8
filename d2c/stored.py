"""Reading and writing the JSON descriptions that we store. Each kind has a version of its own."""

import json
from pathlib import Path
from typing import Any

from d2c.errors import UserError
from d2c.files import write_file
from d2c.old_formats import UPGRADES
from python_layers.common import FORMAT

VERSIONS = {
    **dict.fromkeys(("dataset", "lists", "model"), FORMAT),  # Caffe's layers read these too
    "export": 2,
    "scores": 2,
    "interval": 2,
    "run": 2,
    "study": 2,
    "result": 2,
    "timing": 2,
    "source": 2,  # of a dataset that a study built
}


def parse(kind: str, text: str, path: Path) -> dict[str, Any]:
    """A description in today's format, whichever release wrote it. `path` is the file that holds it."""
    try:
        content: dict[str, Any] = json.loads(text)
        version = int(content.pop("format"))
        if version > VERSIONS[kind]:
            raise UserError(f"{path} has format {version}; this release reads up to {VERSIONS[kind]}. Upgrade d2c.")
        for older in range(version, VERSIONS[kind]):
            content = UPGRADES[kind, older](content, path)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{path} is damaged or was not written by d2c ({error})") from error
    return content


def dump(kind: str, content: dict[str, Any]) -> str:
    return json.dumps({"format": VERSIONS[kind], **content}, indent=1) + "\n"


def read(kind: str, path: Path) -> dict[str, Any]:
    return parse(kind, path.read_text(encoding="utf-8", errors="replace"), path)


def write(kind: str, path: Path, content: dict[str, Any]) -> None:
    write_file(path, dump(kind, content))
