"""Train every run behind both papers' tables and figures, and write a report with a verdict on each claim."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from d2c.cli.options import PROFILES, add_landmarks, at_least, given_settings
from d2c.cli.studies import add_running, raise_failures, run_study, study_engines
from d2c.errors import UserError

if TYPE_CHECKING:
    from d2c.studies.study import Study

_ROLES = ("morph2", "webface", "imdb_wiki")


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    for role in _ROLES:
        add(f"--{role.replace('_', '-')}", type=Path, metavar="SOURCE", help="its source, or a dataset built from it")
    add("--on", type=Path, metavar="DIR", help="run the same experiments on this built dataset instead")
    add(
        "--tables",
        nargs="+",
        metavar="NAME",
        help="1-11, aug, l2, beta, I, II, fig5, fig7-fig13, ito-fig4; default: all",
    )
    add("--seeds", type=at_least(int, 1), default=3, metavar="N", help="how many seeds (3)")
    add("--profile", choices=PROFILES, help="default: paper, or a built dataset's own")
    add("--allow-missing", action="store_true", help="accept partial downloads")
    add_landmarks(parser)
    add_running(parser)


def _gather_datasets(study: Study, options: Namespace) -> None:
    from d2c.datasets.table import Dataset
    from d2c.studies import sources
    from d2c.studies.study import ON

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
    study.adopt(described or study.datasets, study.settings if options.report_only else given_settings(options))


def run(options: Namespace) -> None:
    from d2c.studies.paper_report import asked_so_far, check_names, methods_of, paper_report, possible_exhibits
    from d2c.studies.report import write_report
    from d2c.studies.study import Study

    study = Study(options.out)
    names = [name for word in options.tables or [] for name in word.split(",") if name]
    check_names(names)
    engines = [] if options.report_only else study_engines(study, options)
    _gather_datasets(study, options)
    asked, shown, failures = possible_exhibits(study, names), asked_so_far(study), []
    if lacking := [name for name in names if name not in asked]:
        print(f"Left out, as their dataset was not given: {', '.join(lacking)}", file=sys.stderr)
    if names or not options.report_only:
        shown = study.exhibits = list(dict.fromkeys(shown + asked))
    if not options.report_only:
        methods = [(key, method) for key, method in methods_of(study, asked) if key in study.paths or options.dry_run]
        failures = run_study(study, study.trials(methods, options.seeds), methods_of(study, shown), engines, options)
    elif not study.file.exists():
        study.save()
    if not options.dry_run:
        print(f"Report: {write_report(study, paper_report(study, shown))}")
    raise_failures(failures)
