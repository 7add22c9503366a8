"""Whole training steps of Caffe on OpenBLAS and on MKL: python benchmarks/blas.py DATASET [--trunks ...]

It installs whichever of the two builds is missing, and leaves the one in use as it is.
"""

import argparse
import os
import statistics
import tempfile
from pathlib import Path

from d2c.caffe.builds import MKL, OPENBLAS, Build
from d2c.caffe.install import install_prebuilt
from d2c.caffe.runtime import managed_runtime
from d2c.devices import CPU
from d2c.engines.caffe_engine import CaffeEngine
from d2c.gpu_check.short_run import ShortRun
from d2c.gpu_check.speed import engine_speed
from d2c.nets.trunks import TRUNKS

_HEADS = {"alexnet": "d2c", "resnet18": "best", "resnet50": "best"}  # the others are Ito's


def compare(trunk: str, options: argparse.Namespace) -> str:
    net, engine = _HEADS.get(trunk, "dmtl"), CaffeEngine(CPU)
    speeds: dict[Build, list[float]] = {OPENBLAS: [], MKL: []}
    with tempfile.TemporaryDirectory() as folder:
        run = ShortRun(Path(folder), options.data, net=net, trunk=trunk, batch_size=options.batch_size)
        run.solver.base_lr = 1e-4
        for _ in range(options.rounds):
            for build in speeds:
                engine.runtime = managed_runtime(build)
                speeds[build].append(engine_speed(run, engine, options.seconds))
    openblas, mkl = (statistics.median(rounds) for rounds in speeds.values())
    return (
        f"{net} on {trunk}, batch {options.batch_size}: "
        f"OpenBLAS {openblas:.1f} img/s; MKL {mkl:.1f} img/s ({openblas / mkl:.2f}x)"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--trunks", nargs="+", default=list(TRUNKS))
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--seconds", type=float, default=5, help="timed for each side, after its warm-up")
    parser.add_argument("--rounds", type=int, default=1)
    options = parser.parse_args()
    # Caffe links OpenCV, which otherwise lets MKL drop to one thread whenever another program runs.
    os.environ["OPENCV_FOR_OPENMP_DYNAMIC_DISABLE"] = "1"
    for build in (OPENBLAS, MKL):
        install_prebuilt(build)
    for trunk in options.trunks:
        print(compare(trunk, options), flush=True)


if __name__ == "__main__":
    main()
