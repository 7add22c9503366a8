"""Estimate the age of each face in photos."""

import json
import sys
import warnings
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from d2c.cli.options import add_engine, add_landmarks, announce
from d2c.devices import CPU
from d2c.errors import UserError

if TYPE_CHECKING:
    from d2c.serving.predictor import Prediction

_COLUMNS = ("file", "left", "top", "right", "bottom", "age", "age_low", "age_high", "gender", "error")


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="a run, a caffemodel or an exported .onnx file")
    add("photos", nargs="+", metavar="PHOTO", help="files or folders")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true")
    form.add_argument("--csv", action="store_true")
    add("--aligned", action="store_true", help="each image is one face, cut as the training faces were")
    add("--annotate", type=Path, metavar="DIR", help="also write copies with the boxes and ages drawn on")
    add_landmarks(parser)
    add_engine(parser)


def _cells(row: "Prediction", digits: int) -> list[object]:
    ages = [None if age is None else round(age, digits) for age in (row.age, row.age_low, row.age_high)]
    return [row.file, *(row.box or (None,) * 4), *ages, row.gender, row.error]


def _print_table(rows: Sequence["Prediction"]) -> None:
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
    from d2c.serving.predictor import NO_FACE, Predictor

    on_cpu = options.device == CPU
    with warnings.catch_warnings(record=True) as problems:
        predictor = Predictor(
            options.model, options.landmarks, options.engine, None if on_cpu else options.device, on_cpu
        )
    with predictor:
        announce(predictor)
        for problem in problems:
            print(problem.message, file=sys.stderr)
        rows = list(tqdm(predictor.stream(options.photos, options.aligned), unit=" faces", delay=2, disable=None))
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
