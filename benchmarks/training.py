"""Whole training steps, data included, on each engine: python benchmarks/training.py DATASET [--trunks ...]"""

import argparse
import multiprocessing
import resource
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from d2c.datasets.table import Dataset
from d2c.devices import CPU, Device
from d2c.engines import open_engine
from d2c.gpu_check.short_run import ShortRun
from d2c.gpu_check.speed import engine_speed, peer_speed
from d2c.nets.trunks import TRUNKS

PEER = "script"
_HEADS = {"alexnet": "d2c", "clip_resnet50": "best", "resnet18": "best", "resnet50": "best"}  # the others are Ito's


def measure(side: str, net: str, trunk: str, options: argparse.Namespace) -> tuple[float, float]:
    """Images a second, and peak memory in GB. Call it in a process of its own."""
    device: Device = CPU if options.gpu is None else options.gpu
    if side == PEER:
        speed = peer_speed(options.data, options.batch_size, device, options.bf16, options.seconds)
    else:
        with tempfile.TemporaryDirectory() as folder:
            run = ShortRun(Path(folder), options.data, net=net, trunk=trunk, batch_size=options.batch_size)
            run.solver.base_lr = 1e-4
            speed = engine_speed(run, open_engine(side, device, options.bf16 and side == "torch"), options.seconds)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN if side == "caffe" else resource.RUSAGE_SELF).ru_maxrss
    return speed, peak / 1e6


def compare(trunk: str, options: argparse.Namespace) -> str:
    net, profile = _HEADS.get(trunk, "dmtl"), Dataset(options.data).profile
    sides = [side for side in options.sides if side != PEER or (trunk, profile) == ("alexnet", "paper")]
    results: dict[str, list[tuple[float, float]]] = {side: [] for side in sides}
    for _ in range(options.rounds):
        for side in sides:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                results[side].append(pool.submit(measure, side, net, trunk, options).result())
    speeds = {side: statistics.median(speed for speed, _ in rounds) for side, rounds in results.items()}
    cells = [
        f"{side} {speed:.1f} img/s, {results[side][0][1]:.1f} GB ({speeds[sides[0]] / speed:.2f}x)"
        for side, speed in speeds.items()
    ]
    return f"{net} on {trunk}, {profile}, batch {options.batch_size}: {'; '.join(cells)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--trunks", nargs="+", default=list(TRUNKS))
    parser.add_argument("--sides", nargs="+", choices=("torch", "caffe", PEER), default=["torch", "caffe", PEER])
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--seconds", type=float, default=5, help="timed for each side, after its warm-up")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--gpu", type=int, help="default: the CPU")
    parser.add_argument("--bf16", action="store_true", help="for the PyTorch engine and the script")
    options = parser.parse_args()
    for trunk in options.trunks:
        print(compare(trunk, options), flush=True)


if __name__ == "__main__":
    main()
