"""Every command on a folder of aligned faces, and on ten times as many: python benchmarks/commands.py UTKFACE"""

import argparse
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from common import D2C, linked, run

_API = "import sys, d2c\nwith d2c.Predictor(sys.argv[1]) as p: p.predict(sys.argv[2], aligned=True)"


def commands(faces: Path) -> Iterator[tuple[str | None, Sequence[object]]]:
    """In the order in which they feed each other. Those without a name are not reported."""
    yield "make-lmdb", [D2C, "make-lmdb", faces, "--profile", "small", "--out", "data"]
    yield "make-pairs", [D2C, "make-pairs", "data"]
    yield "make-prototxt", [D2C, "make-prototxt", "--data", "data", "--out", "net"]
    for name, net, engine in (("caffe", "d2c", "caffe"), ("torch", "d2c", "torch"), ("rival", "chl", "torch")):
        train = [D2C, "train", "--data", "data", "--net", net, "--engine", engine, "--max-iter", "100", "--out", name]
        yield f"train, 100 iterations on {engine}" if name == engine else None, train
    for engine in ("caffe", "torch"):
        yield f"evaluate on {engine}", [D2C, "evaluate", engine]
    yield "compare, two runs on torch", [D2C, "compare", "torch", "--against", "rival"]
    yield "export", [D2C, "export", "torch", "--out", "model.onnx"]
    yield "predict --aligned, from the export", [D2C, "predict", "model.onnx", faces, "--aligned", "--csv"]
    yield "the same through Predictor", [sys.executable, "-c", _API, "model.onnx", faces]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("faces", type=Path)
    parser.add_argument("--copies", type=int, nargs="+", default=[1, 10])
    options = parser.parse_args()
    for copies in options.copies:
        with tempfile.TemporaryDirectory() as folder:
            for name, command in commands(linked(options.faces, Path(folder, "faces"), copies)):
                started = time.perf_counter()
                peak = run(command, Path(folder))
                if name:
                    print(f"{copies} x, {name}: {time.perf_counter() - started:.1f} s, {peak:.2f} GB", flush=True)


if __name__ == "__main__":
    main()
