"""Estimate the age of each face in photos."""

import json
import sys
import warnings
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from d2c import ready
from d2c.cli.options import add_engine, add_landmarks, announce
from d2c.devices import CPU
from d2c.errors import UserError

if TYPE_CHECKING:
    from d2c.serving.predictor import Prediction

_COLUMNS = ("file", "left", "top", "right", "bottom", "age", "age_low", "age_high", "gender", "error", "note")


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    parser.usage = "%(prog)s [options] [MODEL] PHOTO [PHOTO ...]"
    add("first", metavar="MODEL", help="a run, a caffemodel or an exported .onnx file; default: the ready model")
    # With nargs="*", argparse would refuse photos that an option parts from the model.
    add("others", nargs="+", default=[], metavar="PHOTO", help="files or folders").required = False
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true")
    form.add_argument("--csv", action="store_true")
    add("--aligned", action="store_true", help="each image is one face, cut as the training faces were")
    add("--annotate", type=Path, metavar="DIR", help="also write copies with the boxes and ages drawn on")
    add_landmarks(parser)
    add_engine(parser)


def _is_photos(path: Path) -> bool:
    """Whatever is not plainly a photo or a folder of photos is taken for a model, so a slip is an error."""
    from d2c.faces.folders import find_images, is_image

    if not path.is_dir():
        return is_image(path)
    is_ours = any((path / name).exists() for name in ("run.json", "study.json", "dataset.json"))
    return not is_ours and not any(path.rglob("*.caffemodel")) and bool(find_images(path))


def _model_and_photos(options: Namespace) -> tuple[str, list[str]]:
    first, others = options.first, options.others
    if _is_photos(Path(first)):
        return ready.NAME, [first, *others]
    if not ready.model_path(first).exists():
        raise UserError(f"{first} does not exist")
    if not others:
        raise UserError(
            f"{first} is not a photo, or a folder of photos alone. If it is a model, name the photos after it; "
            f"if not, name a model before it, such as `{ready.NAME}`."
        )
    return first, others


def _cells(row: Prediction, digits: int) -> list[object]:
    ages = [None if age is None else round(age, digits) for age in (row.age, row.age_low, row.age_high)]
    return [row.file, *(row.box or (None,) * 4), *ages, row.gender, row.error, row.note]


def _print_table(rows: Sequence[Prediction]) -> None:
    table = [_COLUMNS, *(["" if cell is None else str(cell) for cell in _cells(row, 1)] for row in rows)]
    columns = [
        [cell.ljust(max(map(len, cells))) for cell in cells] for cells in zip(*table, strict=True) if any(cells[1:])
    ]
    for line in zip(*columns, strict=True):
        print("  ".join(line).rstrip())


def run(options: Namespace) -> None:
    from dataclasses import asdict

    from tqdm import tqdm

    from d2c.files import print_csv
    from d2c.serving.annotate import annotate
    from d2c.serving.photos import NO_FACE
    from d2c.serving.predictor import Predictor

    model, photos = _model_and_photos(options)
    on_cpu = options.device == CPU
    with warnings.catch_warnings(record=True) as problems:
        predictor = Predictor(model, options.landmarks, options.engine, None if on_cpu else options.device, on_cpu)
    with predictor:
        announce(predictor)
        print(predictor.describe(), file=sys.stderr)
        for problem in problems:
            print(problem.message, file=sys.stderr)
        rows = list(tqdm(predictor.stream(photos, options.aligned), unit=" faces", delay=2, disable=None))
    if options.json:
        print(json.dumps([asdict(row) for row in rows], indent=1))
    elif options.csv:
        print_csv(sys.stdout, _COLUMNS, (_cells(row, 4) for row in rows))
    else:
        _print_table(rows)
    if options.annotate:
        annotate(rows, options.annotate)
    if unread := [row for row in rows if row.error and row.error != NO_FACE]:
        raise UserError(f"{len(unread)} could not be read, such as {unread[0].file}: {unread[0].error}")
