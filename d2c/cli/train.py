"""Train a net into a run folder. The same command again resumes."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from d2c.cli.options import add_bf16, add_engine, add_net, announce, given_settings
from d2c.errors import UserError
from d2c.spec.settings import format_settings

if TYPE_CHECKING:
    from d2c.runs.folder import RunFolder


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add_net(parser)
    add("--solver", type=Path, metavar="FILE", help="run your own prototxts, as they are written")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--out", type=Path, metavar="RUN")
    where.add_argument(
        "--resume", type=Path, metavar="RUN", help="go on from a run's stored spec; --max-iter raises its cap"
    )
    add("--print-spec", action="store_true", help="print every field of the spec, and train nothing")
    add("--tensorboard", action="store_true", help="log the curves to RUN/tensorboard")
    add_engine(parser)
    add_bf16(parser)


def _refuse_others(settings: dict[str, Any], allowed: tuple[str, ...], reason: str) -> None:
    if others := [key for key in settings if key not in allowed]:
        raise UserError(f"{others[0]} cannot be set: {reason}")


def _print_spec(options: Namespace, settings: dict[str, Any]) -> None:
    from d2c.api import make_spec
    from d2c.runs.folder import RunFolder

    spec = RunFolder(options.resume).spec if options.resume else make_spec(**settings)
    if spec is None or options.solver:
        raise UserError("a run of your own prototxts has no spec; they are all of its settings")
    print(format_settings(spec.to_dict()))


def _train(options: Namespace, settings: dict[str, Any]) -> RunFolder:
    from d2c import api
    from d2c.caffe.prototxt import read_solver
    from d2c.engines import open_engine
    from d2c.runs.folder import RunFolder

    if options.resume:
        engine = RunFolder(options.resume).open_engine(options.engine, options.device, options.bf16)
    else:
        own_solver = read_solver(options.solver) if options.solver else None
        engine = open_engine(options.engine, options.device, options.bf16, own_solver)
    announce(engine)
    how = {"engine": engine, "tensorboard": options.tensorboard}
    if options.resume:
        return api.resume(options.resume, max_iter=options.max_iter, data=options.data, **how)
    if options.solver:
        return api.train_prototxts(options.solver, options.out, weights=options.weights, **how)
    return api.train(api.make_spec(**settings), options.out, **how)


def run(options: Namespace) -> None:
    from d2c.runs.driver import predicts_constant

    settings = given_settings(options)
    if options.resume:
        if options.solver or options.set:
            raise UserError("--resume goes by the run's own spec; it takes neither --set nor --solver")
        _refuse_others(settings, ("data", "schedule.max_iter"), "--resume goes by the run's own spec")
    elif options.solver:
        _refuse_others(settings, ("weights",) if options.weights else (), "with --solver, edit the prototxts instead")
    if options.print_spec:
        _print_spec(options, settings)
        return
    if not (folder := options.out or options.resume):
        raise UserError("name the run's folder with --out, or a run to go on with with --resume")
    trained = _train(options, settings)
    print(f"Trained {trained.record.iterations} iterations; the model is {trained.final_model()}")
    if predicts_constant(trained):
        print("THIS MODEL DOES NO BETTER THAN A CONSTANT GUESS. Train it for longer, or at another lr.")
    print(f"Score it with: d2c evaluate {folder}")
