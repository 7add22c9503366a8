"""Export a model as one ONNX file, which `predict` runs with neither Caffe nor PyTorch, or as a caffemodel."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from d2c.cli.options import add_model
from d2c.errors import UserError


def add_arguments(parser: ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument(
        "--out", type=Path, default=Path("model.onnx"), metavar="FILE", help=".onnx or .caffemodel; default: model.onnx"
    )
    parser.add_argument("--compact", action="store_true", help="ONNX with 8-bit weights: a quarter of the size")
    parser.add_argument("--replace", action="store_true", help="write over another model's file")
    parser.add_argument("--no-interval", action="store_true", help="for a model whose validation faces are gone")


def run(options: Namespace) -> None:
    from d2c.scoring.calibration import UncalibratedError
    from d2c.scoring.export import export
    from d2c.scoring.model import Model

    try:
        written = export(Model(options.run), options.out, options.replace, not options.no_interval, options.compact)
    except UncalibratedError as error:
        raise UserError(f"{error}\nTo export it without an interval, add --no-interval.") from error
    print(f"Wrote {' and '.join(map(str, written))}")
