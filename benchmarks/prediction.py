"""The ONNX export beside pycaffe, and whole commands: python benchmarks/prediction.py RUN PHOTOS"""

import argparse
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
from common import D2C, median_seconds, report, run

from d2c.engines.caffe_engine import CaffeEngine
from d2c.faces.folders import find_images
from d2c.scoring.model import Model
from d2c.serving.onnx_model import OnnxForward


def forward_passes(model: Model, exported: Path) -> None:
    side, ours = model.metadata["input"]["crop"], OnnxForward(exported)
    with closing(CaffeEngine().load(model.net, model.weights)) as theirs:
        for count, repeats in ((1, 30), (32, 4)):
            images = np.random.default_rng(0).normal(size=(count, 3, side, side)).astype(np.float32)
            times: dict[str, list[float]] = {"ONNX": [], "pycaffe": []}
            for _ in range(3):
                # Each side's idle threads spin for a while, so they take turns in blocks.
                time.sleep(0.3)
                times["ONNX"].append(median_seconds({"": lambda: ours(images)}, repeats)[""])  # noqa: B023
                time.sleep(0.3)
                for _ in range(repeats):
                    theirs(images)
                    times["pycaffe"].append(theirs.seconds)  # timed inside pycaffe, without our pipe
            report(f"{model.net.name}, {count} at a time", {name: statistics.median(t) for name, t in times.items()})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("photos", type=Path)
    options = parser.parse_args()
    photos = find_images(options.photos)
    with tempfile.TemporaryDirectory() as name:
        exported = Path(name, "model.onnx")
        report("export", median_seconds({"d2c": lambda: run([D2C, "export", options.run, "--out", exported])}, 1))
        forward_passes(Model(options.run), exported)
        for title, given, rounds in (
            ("one photo", options.photos / photos[0], 3),
            (f"{len(photos)} photos", options.photos, 1),
        ):
            commands = {"from the export": exported, "from the run, on Caffe": options.run}
            sides = {
                side: lambda m=model, p=given: run([D2C, "predict", "--engine", "caffe", m, p])
                for side, model in commands.items()
            }
            report(f"predict, {title}", median_seconds(sides, rounds))
    report("--help", median_seconds({"d2c": lambda: run([D2C, "--help"])}, 5))


if __name__ == "__main__":
    main()
