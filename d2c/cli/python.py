"""Run Caffe's own Python, in which `import caffe` and this project's layers work."""

import argparse
import os
import sys
from argparse import ArgumentParser, Namespace

from d2c.cli.options import one_gpu
from d2c.devices import CPU


def add_arguments(parser: ArgumentParser) -> None:
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--gpu", dest="device", type=one_gpu, metavar="N", help="default: the first that works")
    where.add_argument("--cpu", dest="device", action="store_const", const=CPU, help="use no GPU")
    parser.add_argument("-i", dest="inspect", action="store_true", help="as for python")
    parser.add_argument("-c", dest="code", nargs=argparse.REMAINDER, help="as for python")
    parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="as for python")
    parser.add_argument("script", nargs=argparse.REMAINDER, help="a script and its arguments; with none, a prompt")


def _python_arguments(options: Namespace) -> list[str]:
    arguments = ["-i"] if options.inspect else []
    if options.code is not None:
        arguments += ["-c", *options.code]
    if options.module is not None:
        arguments += ["-m", *options.module]
    return [*arguments, *options.script]


def run(options: Namespace) -> None:
    from d2c.caffe.runtime import LAYERS, find_runtime

    runtime = find_runtime()
    device = runtime.choose_device(options.device)
    print(f"Using {runtime.describe(device)}", file=sys.stderr, flush=True)
    # python_layers/pycaffe.py reads these.
    variables = {"D2C_PYCAFFE_DEVICE": str(device), "D2C_PYCAFFE_ASKED": "" if options.device is None else "1"}
    arguments = [runtime.python, *_python_arguments(options)]
    command = runtime.command(arguments, [LAYERS / "pycaffe-path"], variables=variables)
    os.execvp(command[0], command)
