"""Say whether some runs beat others, with an interval that includes seed variation."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from d2c.cli.options import at_least


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("runs", type=Path, nargs="+", metavar="RUN", help="one run a seed, or a study's result files")
    add("--against", type=Path, nargs="+", required=True, metavar="RUN", help="as many others, on the same faces")
    add("--margin", type=at_least(float, 1e-9), metavar="YEARS", help="test that they differ by less than this instead")
    add("--gender", action="store_true", help="compare the gender error, in percent, not the age MAE")
    add("--validation", action="store_true", help="use the validation faces, as when choosing a model")


def run(options: Namespace) -> None:
    from d2c.studies.compare import compare
    from d2c.studies.sheets import Change
    from d2c.studies.statistics import verdict

    metric, part = "gender_error" if options.gender else "mae", "validation" if options.validation else "test"
    outcome = compare(options.runs, options.against, metric, part)
    difference = outcome.difference
    print(", ".join(filter(None, [outcome.setting, f"{outcome.faces:,} {part} faces", f"{difference.seeds} seed(s)"])))
    if outcome.unlike:
        print(f"The first against the second: {'; '.join(outcome.unlike)}")
    for path in outcome.collapsed:
        print(f"{path} PREDICTS A CONSTANT, so this difference measures a failed training")
    print(f"{metric}, the first less the second [95% interval]: {Change(difference)}, or {difference.relative:+.1%}")
    claim = f"They differ by less than {options.margin:g}" if options.margin else "The first is better"
    print(f"{claim}: {verdict(difference, options.margin)}")
