"""Check a GPU on drawn faces: agreement with the CPU, resume and speed. Writes a report that you can send us."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from d2c.cli.options import one_gpu
from d2c.errors import UserError, require_extra


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--gpu", type=one_gpu, default=0, metavar="N", help="default: %(default)s")
    parser.add_argument("--out", type=Path, metavar="FILE", help="default: gpu-check-DATE-TIME.json")


def run(options: Namespace) -> None:
    require_extra("torch", "check-gpu")
    import time

    from d2c.gpu_check.report import check_gpu

    out = options.out or Path(time.strftime("gpu-check-%Y%m%d-%H%M%S.json"))
    failed = [finding for finding in check_gpu(options.gpu, out) if not finding.passed]
    print(f"Wrote {out}")
    if failed:
        raise UserError(f"{len(failed)} checks failed, the first being {failed[0].check}. Please send us {out}.")
