"""Train a net into a run folder. The same command again resumes."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from d2c.cli.options import add_bf16, add_engine, add_net, announce, given_net_options, train_settings
from d2c.errors import UserError


def add_arguments(parser: ArgumentParser) -> None:
    add_net(parser)
    parser.add_argument("--solver", type=Path, metavar="FILE", help="run your own prototxts, as they are written")
    parser.add_argument("--out", type=Path, required=True, metavar="RUN")
    add_engine(parser)
    add_bf16(parser)


def run(options: Namespace) -> None:
    from d2c.caffe.prototxt import read_solver
    from d2c.engines import open_engine
    from d2c.runs.driver import Driver
    from d2c.runs.prepare import Preparation
    from d2c.runs.run import open_edited, open_generated

    own_solver = read_solver(options.solver) if options.solver else None
    engine = open_engine(options.engine, options.device, options.bf16, own_solver)
    announce(engine)
    if options.solver:
        ignored = [
            *given_net_options(options),
            *(n for n in ("data", "split", "whole", "pairs") if getattr(options, n)),
        ]
        if ignored:
            raise UserError(f"with --solver, set --{ignored[0].replace('_', '-')} in the prototxts instead")
        opened = open_edited(options.out, options.solver, options.weights)
    else:
        opened = open_generated(options.out, Preparation(train_settings(options)))
    with opened as folder:
        driver = Driver(folder, engine)
        model = driver.train()
    print(f"Trained {folder.record['iterations']} iterations; the model is {model}")
    if driver.predicts_constant():
        print("THIS MODEL DOES NO BETTER THAN A CONSTANT GUESS. Train it for longer, or at another rate.")
    print(f"Score it with: d2c evaluate {options.out}")
