"""Export a model as one ONNX file, which `predict` runs with neither Caffe nor PyTorch."""

from argparse import ArgumentParser, Namespace
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "run", type=Path, metavar="RUN", help="a run, the folder that `caffe train` wrote to, or a caffemodel"
    )
    parser.add_argument("--out", type=Path, default=Path("model.onnx"), metavar="FILE", help="default: %(default)s")


def run(options: Namespace) -> None:
    from d2c.scoring.model import Model
    from d2c.serving.export import export_onnx

    export_onnx(Model(options.run), options.out)
    print(f"Wrote {options.out}")
