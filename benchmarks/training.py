"""Whole training steps, data included, on each engine: python benchmarks/training.py DATASET [--trunks ...]"""

import argparse
import multiprocessing
import resource
import statistics
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from itertools import islice, pairwise
from pathlib import Path

from d2c.datasets.table import Dataset
from d2c.engines import Job, Step, open_engine
from d2c.nets.design import NetSettings
from d2c.nets.trunks import TRUNKS
from d2c.runs.prepare import Preparation, TrainSettings


def _engine_steps(name: str, folder: Path, gpu: int | None, bf16: bool) -> Iterator[float]:
    with closing(open_engine(name, gpu, bf16).train(Job(folder / "solver.prototxt", folder, folder / "log"))) as events:
        yield from (time.perf_counter() for event in events if isinstance(event, Step))


def measure(side: str, folder: Path, batch: int, options: argparse.Namespace) -> tuple[float, float]:
    """Images a second after the warm-up, and peak memory in GB. Call it in a process of its own."""
    if side == "plain PyTorch":
        from plain_torch import steps

        ticks = steps(str(options.data), batch, "cpu" if options.gpu is None else f"cuda:{options.gpu}")
    else:
        ticks = _engine_steps(side, folder, options.gpu, options.bf16 and side == "torch")
    # A GPU reports its steps fifty at a time.
    stride = 1 if options.gpu is None or side != "torch" else 50
    times = list(islice(ticks, 2 * stride - 1, (2 + options.steps) * stride, stride))
    del ticks
    peak = resource.getrusage(resource.RUSAGE_CHILDREN if side == "caffe" else resource.RUSAGE_SELF).ru_maxrss
    return batch * stride / statistics.median(b - a for a, b in pairwise(times)), peak / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--trunks", nargs="+", default=list(TRUNKS))
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--steps", type=int, default=5)
    parser.add_argument("--gpu", type=int)
    parser.add_argument("--bf16", action="store_true")
    options = parser.parse_args()
    dataset = Dataset(options.data)
    for trunk in options.trunks:
        net = "d2c" if trunk == "alexnet" else "best" if TRUNKS[trunk]["paper"].pretrained else "dmtl"
        settings = NetSettings(net, trunk, rate=1e-4, batch_size=options.batch_size, max_iter=10**6, window=10**6)
        sides = (
            ["torch"]
            + ["caffe"] * (options.gpu is None)
            + ["plain PyTorch"] * ((trunk, dataset.profile) == ("alexnet", "paper"))
        )
        with tempfile.TemporaryDirectory() as name:
            folder, preparation = Path(name), Preparation(TrainSettings(options.data, settings), dataset)
            preparation.write_lists(folder / "lists")
            preparation.design.write(folder, "net")
            solver = folder / "solver.prototxt"
            solver.write_text(solver.read_text().replace("display: 20", "display: 1"))
            results = {}
            for side in sides:
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                    results[side] = pool.submit(measure, side, folder, options.batch_size, options).result()
        cells = (
            f"{side} {rate:.1f} img/s, {peak:.1f} GB ({results['torch'][0] / rate:.2f}x)"
            for side, (rate, peak) in results.items()
        )
        print(f"{net} on {trunk}, {dataset.profile}, batch {options.batch_size}: {'; '.join(cells)}", flush=True)


if __name__ == "__main__":
    main()
