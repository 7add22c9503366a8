"""Say which Caffe is in use, train one step on it, and say how to mend what is missing."""

from argparse import ArgumentParser, Namespace

from d2c.errors import UserError, require_extra

# Python 2 must be able to say what it is.
_PROBE = "import sys; print(sys.version_info[0]); sys.stdout.flush(); import numpy, lmdb, caffe, caffe.proto.caffe_pb2"


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "CAFFE_ROOT names your own build, and D2C_CAFFE_PREFIX one in a container."


def _check_caffe() -> None:
    import subprocess
    from pathlib import Path

    from d2c.caffe.runtime import find_runtime

    runtime = find_runtime()
    print(f"Caffe: {runtime.description}")
    command = runtime.command([runtime.python, "-c", _PROBE], folder=Path("/"))
    probe = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, cwd="/")
    if probe.stdout.startswith("2"):
        raise UserError("this Caffe uses Python 2, which is unsupported. Build it with -Dpython_version=3.")
    if probe.returncode:
        cause = probe.stderr.strip().rpartition("\n")[2]
        raise UserError(
            f"Caffe's Python ({runtime.python}) failed: {cause}. It needs pycaffe, numpy, scipy, "
            "scikit-image, protobuf, six and lmdb. If Caffe was built for another Python, "
            "name that one in D2C_CAFFE_PYTHON."
        )
    print(f"Its Python: {runtime.python}, with pycaffe, numpy and lmdb")
    print(*runtime.gpu_report() or ["No NVIDIA GPU is visible on this machine."], sep="\n")


def run(options: Namespace) -> None:
    import tempfile
    from pathlib import Path

    from d2c.api import make_spec, train
    from d2c.caffe.runtime import default_engine
    from d2c.datasets.build import build_synthetic
    from d2c.engines import open_engine

    if default_engine() == "caffe":
        _check_caffe()
    engine = open_engine()
    with tempfile.TemporaryDirectory() as scratch:
        spec = make_spec(data=build_synthetic(Path(scratch), 40), max_iter=1, batch_size=4)
        try:
            train(spec, Path(scratch, "run"), engine=engine, quiet=True)
        except UserError as error:
            raise UserError(str(error).partition(" (log:")[0]) from error
    print(f"One training step on {engine.version()}: ok")
    for extra, purpose in (
        ("torch", "--engine torch or export"),
        ("pretrained", "--net best"),
        ("slurm", "--slurm"),
    ):
        try:
            require_extra(extra, purpose)
            print(f"Extra '{extra}': installed")
        except UserError as absent:
            print(f"Optional: {absent}")
