"""Draw synthetic faces, then build, train, score and report as with real ones."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from d2c.cli.options import add_engine
from d2c.errors import UserError

_FACES = 1500
_SETTINGS = {"schedule.max_iter": 300, "solver.batch_size": 32}
_EXHIBITS = ["8", "fig5", "fig7", "fig9", "fig11"]


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, default=Path("demo"), metavar="DIR", help="default: %(default)s")
    add_engine(parser, gpu=False)


def run(options: Namespace) -> None:
    from d2c.caffe.runtime import default_engine
    from d2c.cli import setup
    from d2c.datasets.build import build_synthetic
    from d2c.datasets.table import Dataset
    from d2c.engines import open_engine
    from d2c.runs.folder import engine_label
    from d2c.studies.paper_report import methods_of, paper_report
    from d2c.studies.planner import Planner
    from d2c.studies.report import write_report
    from d2c.studies.runner import run_trials
    from d2c.studies.sources import describe
    from d2c.studies.study import ON, Study
    from d2c.studies.workers import run_here

    if options.engine in (None, default_engine()):
        setup.set_up_default()
    engine = open_engine(options.engine, options.device)
    print(
        f"Drawing {_FACES} SYNTHETIC faces; training small Net_CHL and Net_D2C on them with {engine.name}", flush=True
    )
    study = Study(options.out)
    study.paths[ON] = build_synthetic(options.out, _FACES)
    study.adopt({ON: describe(Dataset(study.paths[ON]))}, _SETTINGS)
    study.exhibits = _EXHIBITS
    study.schedules = {}  # a study's schedules are for long runs
    methods = methods_of(study, _EXHIBITS)
    trials, planner = study.trials(methods, seeds=1), Planner(study, engine_label(engine))
    if failures := run_trials(planner, trials, methods, lambda works: run_here(works, [engine.device]), retrain=True):
        raise UserError(failures[0])
    for trial in trials:
        if result := study.result(trial):
            mae, constant_mae = result.scores["mae"], result.scores["constant_mae"]
            print(f"{trial.method.name}: test MAE {mae:.2f}; a constant guess has MAE {constant_mae:.2f}")
    print("These faces are synthetic: the scores say nothing about real ones.")
    print(f"Model: {study.run_folder(trials[-1].name)}")
    print(f"Report: {write_report(study, paper_report(study, _EXHIBITS))}")
