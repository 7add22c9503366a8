"""Export a model as one ONNX file, which `predict` runs with neither Caffe nor PyTorch."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from d2c.errors import UserError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "run", type=Path, metavar="RUN", help="a run, the folder that `caffe train` wrote to, or a caffemodel"
    )
    parser.add_argument("--out", type=Path, default=Path("model.onnx"), metavar="FILE", help="default: %(default)s")
    parser.add_argument("--replace", action="store_true", help="write over another model's file")
    parser.add_argument("--no-interval", action="store_true", help="for a model whose validation faces are gone")


def run(options: Namespace) -> None:
    from d2c.scoring.calibration import UncalibratedError
    from d2c.scoring.export import export_onnx
    from d2c.scoring.model import Model

    try:
        export_onnx(Model(options.run), options.out, options.replace, not options.no_interval)
    except UncalibratedError as error:
        raise UserError(f"{error}\nTo export it without an interval, add --no-interval.") from error
    print(f"Wrote {options.out}")
