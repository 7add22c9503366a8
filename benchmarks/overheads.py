"""PairData beside the Data layer, train beside the bare binary: python benchmarks/overheads.py PAPER SMALL"""

import argparse
import json
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from common import D2C, median_seconds, report, run

from d2c.caffe.runtime import find_runtime


def batch_seconds(layer: str, scratch: Path) -> float:
    """`caffe time` on a net of that layer alone, so that the C++ layer's prefetching hides nothing."""
    runtime = find_runtime()
    (scratch / "net.prototxt").write_text(f'layer {{ name: "d" top: "data" top: "age" {layer} }}')
    command = runtime.command(
        [runtime.program("caffe"), "time", "-model", str(scratch / "net.prototxt"), "-iterations", "100"]
    )
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return float(re.findall(r"Average Forward pass: ([\d.]+)", log)[0]) / 1000


def data_layers(data: Path, scratch: Path) -> None:
    settings = {"data": str(data), "ages": [0, 122], "input": {"size": 256, "crop": 227}, "batch": 256, "augment": True}
    layers = {
        "PairData": 'top: "gender" type: "Python" python_param { module: "python_layers.pair_data" layer: "PairData" '
        f"param_str: {json.dumps(json.dumps(settings))} }}",
        "Data": f'type: "Data" data_param {{ source: {json.dumps(str(data / "lmdb"))} backend: LMDB batch_size: 256 }} '
        "transform_param { crop_size: 227 mirror: true mean_value: [104, 117, 123] }",
    }
    report(
        "a batch of 256", {name: min(batch_seconds(layer, scratch) for _ in range(2)) for name, layer in layers.items()}
    )


def driver(data: Path, scratch: Path, iterations: int, rounds: int) -> None:
    runtime, folder = find_runtime(), scratch / "run"

    def train() -> None:
        shutil.rmtree(folder, ignore_errors=True)
        run([D2C, "train", "--data", data, "--out", folder, "--max-iter", iterations])
        (folder / "replay").mkdir()

    bare = runtime.command([runtime.program("caffe"), "train", "-solver", "solver.prototxt"])
    report(
        f"{iterations} small iterations",
        median_seconds({"train": train, "caffe train": lambda: run(bare, folder)}, rounds),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paper", type=Path)
    parser.add_argument("small", type=Path)
    parser.add_argument("--iterations", type=int, default=500)
    parser.add_argument("--rounds", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        data_layers(options.paper.absolute(), Path(name))
        driver(options.small.absolute(), Path(name), options.iterations, options.rounds)


if __name__ == "__main__":
    main()
