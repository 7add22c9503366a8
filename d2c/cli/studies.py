"""What `study` and `reproduce` share: where the runs go, and what is printed about them."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from d2c.cli.options import add_bf16, add_engine, add_set, announce, at_least, one_gpu
from d2c.devices import CPU, Device
from d2c.errors import UserError

if TYPE_CHECKING:
    from d2c.engines import Engine
    from d2c.studies.definition import Method
    from d2c.studies.planner import Planner
    from d2c.studies.study import Study, Trial


def add_running(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="DIR")
    add("--max-iter", type=at_least(int, 1), metavar="N", help="cap every run, for a quick trial")
    add("--batch-size", type=at_least(int, 2), metavar="N")
    add_set(parser, "a field of every run's spec, such as schedule.policy=steps")
    add_engine(parser, gpu=False)
    add_bf16(parser)
    add("--reuse", type=Path, nargs="+", default=[], metavar="DIR", help="take results from these other studies")
    add("--retrain", action="store_true", help="move stale results aside and train their runs again")
    add("--no-test", action="store_true", help="train only the runs that are scored on validation faces, as a pilot")
    where = parser.add_mutually_exclusive_group().add_argument
    where("--jobs", type=at_least(int, 1), metavar="N", help="runs side by side, on the CPU or on each GPU")
    where("--gpus", type=one_gpu, nargs="+", default=[], metavar="N", help="default: every GPU that works")
    where("--slurm", metavar="OPTIONS", help="sbatch options: partition=...,time=...[,gres=gpu:1]")
    only = parser.add_mutually_exclusive_group().add_argument
    only("--dry-run", action="store_true", help="list the runs, with their time and disk")
    only("--report-only", action="store_true", help="write the report from the results so far")


def study_engines(study: Study, options: Namespace) -> list[Engine]:
    """One for each device. Unless an engine is named, a study goes on with its own."""
    from d2c.runs.folder import parse_engine_label
    from d2c.studies.slurm import parse_slurm
    from d2c.studies.workers import open_engines

    if options.slurm:
        parse_slurm(options.slurm)  # a mistake shows before any dataset is built
    if options.gpus and options.device == CPU:
        raise UserError("give --gpus or --cpu, not both")
    name, bf16 = options.engine, options.bf16
    if name is None and not bf16 and len(labels := study.engine_labels()) == 1:
        name, bf16 = parse_engine_label(labels[0])
    devices: list[Device] = [CPU] if options.device == CPU else options.gpus
    engines = open_engines(name, devices, bf16)
    for engine in [] if options.slurm else engines:
        announce(engine)
    return engines


def _print_plan(planner: Planner, trials: Sequence[Trial], engine: Engine, no_test: bool) -> None:
    from d2c.studies.measure import estimate
    from d2c.studies.runner import unfinished

    tuning, left = unfinished(planner.study, trials, no_test)
    costs = estimate({trial: planner.spec(trial) for trial in tuning + left}, engine)
    for trial, cost in costs.items():
        print(
            f"{trial.name:48} {cost.seconds / 60:9.1f} min {cost.memory / 1e9:6.1f} GB of memory "
            f"{cost.snapshot / 1e6:7.0f} MB a snapshot"
        )
    models = {(trial.key, trial.method): cost.snapshot / 2 for trial, cost in costs.items() if not trial.lr}
    hours = sum(cost.seconds for cost in costs.values()) / 3600
    largest = max((cost.snapshot for cost in costs.values()), default=0)
    finished = sum(planner.study.result(trial) is not None for trial in trials)
    print(
        f"{len(costs)} runs to do, {finished} finished. One after another on {engine.version()}, "
        f"they take about {hours:.1f} hours if each reaches its cap.\n"
        f"Disk: {sum(models.values()) / 1e9:.1f} GB of models kept, "
        f"and up to {2.5 * largest / 1e9:.1f} GB for each run under way."
    )


def _print_searches(study: Study, trials: Sequence[Trial]) -> None:
    from d2c.studies.lr_search import describe_search

    for key, method in dict.fromkeys((trial.key, trial.method) for trial in trials):
        if lr := study.chosen_lr(key, method):
            search = describe_search(study.tuning_results(key, method))
            print(f"{method.name} on {study.datasets[key]['name']} takes lr {lr:g}: {search}")


def run_study(
    study: Study,
    trials: Sequence[Trial],
    reported: Sequence[tuple[str, Method]],
    engines: Sequence[Engine],
    options: Namespace,
) -> list[str]:
    """Train the trials, or in a dry run list them. Returns a line for each failure."""
    from d2c.runs.folder import engine_label
    from d2c.studies.planner import Planner
    from d2c.studies.runner import Executor, run_trials
    from d2c.studies.slurm import parse_slurm, run_on_slurm
    from d2c.studies.timings import time_single_images
    from d2c.studies.workers import run_here

    planner = Planner(study, engine_label(engines[0]), options.reuse)
    if options.dry_run:
        for trial, differences in planner.stale(trials, reported).items():
            print(f"{trial.name} is stale and needs --retrain: {'; '.join(differences)}")
        _print_plan(planner, trials, engines[0], options.no_test)
        return []
    execute: Executor = partial(run_here, devices=[engine.device for engine in engines], jobs=options.jobs)
    if options.slurm:
        sbatch = parse_slurm(options.slurm)
        execute = partial(run_on_slurm, options=sbatch, logs=study.folder / "slurm", cpu=options.device == CPU)
    failures = run_trials(planner, trials, reported, execute, options.retrain, options.no_test)
    if options.no_test:
        _print_searches(study, trials)
    time_single_images(study, reported, engines[0])
    return failures


def raise_failures(failures: Sequence[str]) -> None:
    if failures:
        raise UserError(f"{len(failures)} runs failed; the same command tries them again. The first: {failures[0]}")
