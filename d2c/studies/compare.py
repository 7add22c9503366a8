"""Two sets of runs, one for each seed, compared on the same faces. A study's runs count by their stored results."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from d2c.errors import UserError
from d2c.runs.identity import Identity
from d2c.runs.weights import run_of
from d2c.scoring.evaluation import evaluate
from d2c.scoring.model import Model
from d2c.studies.results import VALIDATION, Result, with_scores
from d2c.studies.statistics import Difference, paired_difference
from d2c.studies.study import Study


@dataclass(frozen=True)
class Scored:
    path: Path
    result: Result
    identity: Identity  # empty where it is unknown
    seed: int | None


@dataclass(frozen=True)
class Outcome:
    difference: Difference
    faces: int
    setting: str  # the dataset and the profiles, as far as the results name them
    unlike: list[str]  # how the two sides differ
    collapsed: list[Path]  # the runs that predict a constant


def _stored_result(path: Path, purpose: str) -> Result | None:
    if path.suffix == ".json":
        return Result.read(path)
    result = Study.result_beside(path)
    return result if result and result.purpose == purpose else None


def _score(path: Path, purpose: str) -> Scored:
    if result := _stored_result(path, purpose):
        return Scored(path, result, result.identity, result.seed)
    model = Model(path)
    run = run_of(model.weights)
    identity = run.identity if run else Identity({}, {})
    if run and run.record.model and run.final_model() != model.weights.absolute():
        identity = Identity({**identity.settings, "iteration": model.iteration}, identity.files)
    elif run and not run.record.model:
        raise UserError(f"{run.path} has not finished")
    seed = identity.settings.get("seed")
    unscored = Result(purpose, seed or 0, run.record.engines if run else {})
    return Scored(model.weights.resolve(), with_scores(unscored, evaluate(model, part=purpose)), identity, seed)


def _unlike(first: Scored, second: Scored) -> list[str]:
    """How two runs differ, other than in their seeds, as far as both say."""
    found = []
    if first.identity.settings and second.identity.settings:
        a, b = first.identity.without_seed(), second.identity.without_seed()
        found = a.differences(b) or b.differences(a)
    engines = [" and ".join(one.result.engines) for one in (first, second)]
    if all(engines) and engines[0] != engines[1]:
        found.append(f"the engine was {engines[0]}, now {engines[1]}")
    return [text.replace(" was ", " is ", 1).replace(", now ", " against ", 1) for text in found]


def _side(paths: Sequence[Path], purpose: str) -> list[Scored]:
    side = sorted((_score(path, purpose) for path in paths), key=lambda one: one.seed or 0)
    if len({one.path if one.seed is None else one.seed for one in side}) < len(side):
        raise UserError(f"{', '.join(map(str, paths))} repeat a seed, which would hide the variation between seeds")
    for other in side[1:]:
        if unlike := _unlike(side[0], other):
            raise UserError(f"{side[0].path} and {other.path} differ in more than the seed: {'; '.join(unlike)}")
    return side


def compare(first: Sequence[Path], second: Sequence[Path], metric: str, purpose: str) -> Outcome:
    """`metric` is "mae" or "gender_error", and `purpose` names the faces."""
    if len(first) != len(second):
        raise UserError(f"give as many runs after --against as before it, not {len(first)} and {len(second)}")
    sides = [_side(paths, purpose) for paths in (first, second)]
    name, every = f"validation_{metric}" if purpose == VALIDATION else metric, sides[0] + sides[1]
    for one in every:
        if name not in one.result.buckets:
            raise UserError(f"{one.path} has no {purpose} score for {'age' if metric == 'mae' else 'gender'}")
        # The counts of the buckets tell sets of faces apart too, for results that have no digest of theirs.
        digests = {one.result.faces, every[0].result.faces} - {None}
        if len(digests) > 1 or one.result.buckets[name]["count"] != every[0].result.buckets[name]["count"]:
            raise UserError(f"{one.path} and {every[0].path} have different {purpose} faces")
    a, b = ([[one.result.buckets[name]] for one in side] for side in sides)
    profiles = sorted({one.result.profile for one in every if one.result.profile})
    dataset = next((one.result.dataset for one in every if one.result.dataset), None)
    setting = ", ".join(filter(None, [dataset, *(f"{profile} profile" for profile in profiles)]))
    unlike = _unlike(sides[0][0], sides[1][0])
    collapsed = [one.path for one in every if one.result.has_collapsed(metric)]
    return Outcome(paired_difference(a, b), int(sum(a[0][0]["count"])), setting, unlike, collapsed)
