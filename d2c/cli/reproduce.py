"""Train every run behind both papers' tables and figures, and write a report with a verdict on each claim."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from d2c.cli.options import PROFILES, add_bf16, add_engine, add_landmarks, announce, at_least, one_gpu
from d2c.devices import CPU, Device
from d2c.errors import UserError

if TYPE_CHECKING:
    from d2c.engines import Engine
    from d2c.studies.study import Study, Trial

_ROLES = ("morph2", "webface", "imdb_wiki")


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    for role in _ROLES:
        add(
            f"--{role.replace('_', '-')}",
            type=Path,
            metavar="SOURCE",
            help="the set's source, or a dataset built from it",
        )
    add("--on", type=Path, metavar="DIR", help="run the same experiments on this built dataset instead")
    add("--out", type=Path, required=True, metavar="DIR")
    add(
        "--tables",
        nargs="+",
        metavar="NAME",
        help="1-11, aug, l2, beta, I, II, fig5, fig7-fig13, ito-fig4; default: all",
    )
    add("--seeds", type=at_least(int, 1), default=3, metavar="N", help="how many seeds (3)")
    add("--profile", choices=PROFILES, help="default: paper, or a built dataset's own")
    add_engine(parser, gpu=False)
    add_bf16(parser)
    add("--max-iter", type=at_least(int, 1), metavar="N", help="cap every run, for a quick trial")
    add("--batch-size", type=at_least(int, 2), metavar="N")
    add("--allow-missing", action="store_true", help="accept partial downloads")
    add_landmarks(parser)
    where = parser.add_mutually_exclusive_group()
    where.add_argument(
        "--jobs", type=at_least(int, 1), metavar="N", help="runs side by side, on the CPU or on each GPU"
    )
    where.add_argument("--gpus", type=one_gpu, nargs="+", default=[], metavar="N", help="default: every GPU that works")
    where.add_argument("--slurm", metavar="OPTIONS", help="sbatch options: partition=...,time=...[,gres=gpu:1]")
    only = parser.add_mutually_exclusive_group()
    only.add_argument("--dry-run", action="store_true", help="list the runs, with their time and disk")
    only.add_argument("--report-only", action="store_true", help="write the report from the results so far")


def _gather_datasets(study: "Study", options: Namespace) -> None:
    from d2c.datasets.table import Dataset
    from d2c.studies import sources
    from d2c.studies.study import ON, Budget

    given = {role: source for role in _ROLES if (source := getattr(options, role))}
    if options.on and given:
        raise UserError("--on stands in for all of the papers' datasets; give it alone")
    if not given and not options.on and not (options.report_only and study.datasets):
        raise UserError("give at least one of --morph2, --webface and --imdb-wiki, or any built dataset with --on")
    if options.on:
        Dataset(options.on)  # says how to build one
    described: dict[str, Any] = {}
    for key, source in ({ON: options.on} if options.on else given).items():
        dataset, profile = sources.find_built(key, source, options.out, options.profile), options.profile or "paper"
        if dataset is None and options.dry_run:
            described[key] = sources.foresee(key, source, profile)
            continue
        dataset = dataset or sources.build(key, source, options.out, profile, options.allow_missing, options.landmarks)
        study.paths[key], described[key] = dataset.folder, sources.describe(dataset)
    study.adopt(
        described or study.datasets,
        study.budget if options.report_only else Budget(options.max_iter, options.batch_size),
    )


def _print_plan(study: "Study", trials: list["Trial"], engine: "Engine") -> None:
    from d2c.studies.measure import estimate
    from d2c.studies.runner import unfinished

    tuning, left = unfinished(study, trials)
    estimates = estimate(study, tuning + left, engine)
    for trial, cost in estimates.items():
        print(
            f"{trial.name:48} {cost.seconds / 60:9.1f} min {cost.memory / 1e9:6.1f} GB of memory "
            f"{cost.snapshot / 1e6:7.0f} MB a snapshot"
        )
    models = {(trial.key, trial.arm): cost.snapshot / 2 for trial, cost in estimates.items() if not trial.rate}
    hours = sum(cost.seconds for cost in estimates.values()) / 3600
    largest = max((cost.snapshot for cost in estimates.values()), default=0)
    print(
        f"{len(estimates)} runs to do, {len(trials) - len(left)} finished. One after another on {engine.version()}, "
        f"they take about {hours:.1f} hours if each reaches its cap.\n"
        f"Disk: {sum(models.values()) / 1e9:.1f} GB of models kept, "
        f"and up to {2.5 * largest / 1e9:.1f} GB for each run under way."
    )


def run(options: Namespace) -> None:
    from functools import partial

    from d2c.studies.report import write_report
    from d2c.studies.runner import run_trials
    from d2c.studies.slurm import parse_slurm, run_on_slurm
    from d2c.studies.study import Study
    from d2c.studies.workers import open_engines, run_here

    study = Study(options.out)
    if not (options.out / "study.json").exists() and any(options.out.glob("report.*")):
        raise UserError(f"{options.out} has a report that is not ours; choose another folder for --out")
    names = options.tables and [name for word in options.tables for name in word.split(",") if name]
    study.exhibits(names)
    slurm = options.slurm and parse_slurm(options.slurm)
    if options.gpus and options.device == CPU:
        raise UserError("give --gpus or --cpu, not both")
    devices: list[Device] = [CPU] if options.device == CPU else options.gpus
    engines = [] if options.report_only else open_engines(options.engine, devices, options.bf16)
    if not slurm:
        for engine in engines:
            announce(engine)
    _gather_datasets(study, options)
    trials = [
        trial
        for trial in study.trials(names, list(range(options.seeds)))
        if trial.key in study.paths or options.dry_run
    ]
    if options.dry_run:
        _print_plan(study, trials, engines[0])
        return
    study.save()
    failures = []
    if engines:
        execute = (
            partial(run_on_slurm, options=slurm, logs=options.out / "slurm", cpu=options.device == CPU)
            if slurm
            else partial(run_here, devices=[engine.device for engine in engines], jobs=options.jobs)
        )
        failures = run_trials(study, trials, engines[0], execute)
    print(f"Report: {write_report(study)}")
    if failures:
        raise UserError(f"{len(failures)} runs failed; the same command tries them again. The first: {failures[0]}")
