"""Say whether some runs beat others, with an interval that includes seed variation."""

from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from d2c.cli.options import at_least
from d2c.errors import UserError

_SHARED_SETTINGS = ("schedule.max_iter", "solver.batch_size", "whole")


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("runs", type=Path, nargs="+", metavar="RUN", help="one run a seed")
    add("--against", type=Path, nargs="+", required=True, metavar="RUN", help="as many others, on the same faces")
    add("--margin", type=at_least(float, 1e-9), metavar="YEARS", help="test that they differ by less than this instead")
    add("--gender", action="store_true", help="compare the gender error, in percent, not the age MAE")
    add("--validation", action="store_true", help="use the validation faces, as when choosing a model")


def run(options: Namespace) -> None:
    from d2c.scoring.evaluation import evaluate
    from d2c.scoring.model import Model
    from d2c.studies.statistics import paired_difference, verdict
    from d2c.studies.trial import error_buckets

    def _settings(model: Model) -> Mapping[str, Any]:
        return model.run.identity.settings if model.run else {}

    count, metric = len(options.runs), "gender_error" if options.gender else "mae"
    if count != len(options.against):
        raise UserError(f"give as many runs after --against as before it, not {count} and {len(options.against)}")
    models = []
    for paths in (options.runs, options.against):
        side = sorted(map(Model, paths), key=lambda model: _settings(model).get("seed", 0))
        seeds = [_settings(model).get("seed", model.weights.resolve()) for model in side]
        if len(set(seeds)) < count:
            raise UserError(f"{', '.join(map(str, paths))} repeat a seed, which would hide the variation between seeds")
        models += side
    part = "validation" if options.validation else "test"
    evaluations, buckets = [evaluate(model, part=part) for model in models], []
    for model, evaluation in zip(models, evaluations, strict=True):
        if [(f.digest, f.age) for f in evaluation.faces] != [(f.digest, f.age) for f in evaluations[0].faces]:
            raise UserError(f"{model.weights} and {models[0].weights} have different {part} faces")
        if metric not in (found := error_buckets(evaluation)):
            raise UserError(f"{model.weights} does not predict {'gender' if options.gender else 'age'}")
        buckets.append([found[metric]])
    scores, difference = evaluations[0].scores, paired_difference(buckets[:count], buckets[count:])
    print(
        f"{scores['dataset']}, split {scores['split']}, {scores['profile']} profile: {scores['count']:,} {part} faces"
    )
    print(f"{metric}, the first less the second [95% interval]: {difference}")
    claim = f"They differ by less than {options.margin:g}" if options.margin else "The first is better"
    print(f"{claim}: {verdict([difference], options.margin)}")
    for name in _SHARED_SETTINGS:
        if len({_settings(model).get(name) for model in models}) > 1:
            print(f"The runs differ in {name}, so this compares budgets as well as nets.")
