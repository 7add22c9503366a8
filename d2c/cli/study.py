"""Train the methods of a study file, and compare each with a baseline."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from d2c.cli.options import at_least, given_settings
from d2c.cli.studies import add_running, raise_failures, run_study, study_engines
from d2c.errors import UserError


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("file", type=Path, metavar="FILE", help="a study in TOML, such as examples/study.toml")
    add("--data", dest="dataset", type=Path, metavar="DIR", help="default: the file's, or else data/default")
    add("--seeds", type=at_least(int, 1), metavar="N", help="how many seeds; default: the file's, or else 3")
    add_running(parser)


def run(options: Namespace) -> None:
    from d2c.datasets.table import Dataset
    from d2c.spec.resolve import DEFAULT_DATA
    from d2c.studies.definition import read_definition
    from d2c.studies.formats import terminal
    from d2c.studies.own_report import own_report
    from d2c.studies.report import write_report
    from d2c.studies.sources import describe
    from d2c.studies.study import ON, OWN, Study

    definition, study = read_definition(options.file), Study(options.out, OWN)
    file, failures = definition.file, []
    if options.report_only:
        if not study.datasets:
            raise UserError(f"{options.out} holds no study to report on")
        study.check_methods(definition.methods.values())
    else:
        if options.engine is None:
            options.engine, options.bf16 = file.engine, options.bf16 or file.bf16
        options.reuse += [definition.folder / folder for folder in file.reuse]
        engines = study_engines(study, options)
        study.paths[ON] = options.dataset or (definition.folder / file.data if file.data else Path(DEFAULT_DATA))
        study.adopt({ON: describe(Dataset(study.paths[ON]))}, given_settings(options))
        study.adopt_methods(definition.methods.values())
        methods = [(ON, method) for method in definition.methods.values()]
        failures = run_study(study, study.trials(methods, options.seeds or file.seeds), methods, engines, options)
    if not options.dry_run:
        report = own_report(study, definition)
        print(terminal(report.sheets[0]), f"Report: {write_report(study, report)}", sep="\n")
    raise_failures(failures)
