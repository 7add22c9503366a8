"""The command line. Each command is a module with `add_arguments` and `run`; heavy imports wait for `run`."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module

from d2c import __version__
from d2c.errors import reporting_errors

COMMANDS = (
    *("demo", "setup", "doctor", "python", "check-gpu", "make-lmdb", "make-pairs", "make-prototxt"),
    *("train", "evaluate", "study", "reproduce", "compare", "predict", "export"),
)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="d2c", description="Age estimation after D2C and Ito et al., on Caffe.")
    parser.add_argument("--version", action="version", version=f"d2c {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in COMMANDS:
        module = import_module(f"d2c.cli.{name.replace('-', '_')}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__, allow_abbrev=False)
        module.add_arguments(command)
        command.set_defaults(command=module.run)
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    options = build_parser().parse_args(arguments)
    with reporting_errors():
        options.command(options)


def run_tool(command: str) -> None:
    main([command, *sys.argv[1:]])
