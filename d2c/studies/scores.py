"""The numbers of a study's methods: each one's scores, and the difference between two."""

from collections.abc import Iterable, Sequence

import numpy as np

from d2c.studies.definition import Method
from d2c.studies.lr_search import best_lr
from d2c.studies.results import Result
from d2c.studies.sheets import CONSTANT, NOT_RUN, Cell, Number, marked
from d2c.studies.statistics import Difference, difference_of_values, paired_difference
from d2c.studies.study import Study, describe_settings

TRAINING_MAE = "training_mae"  # at the end of training
_ENGINE_NAMES = {"caffe": "Caffe", "torch": "PyTorch", "torch bf16": "PyTorch in bf16"}


def _score(result: Result, metric: str) -> float | None:
    if metric == TRAINING_MAE:
        errors = result.curves["training"][1]
        return errors[-1] if errors else None
    return result.scores.get(metric)


def seed_values(study: Study, key: str, method: Method, metric: str, split: int | None = None) -> dict[int, float]:
    """For each seed, the score on that split or the mean over the splits."""
    values = {}
    for seed, results in study.results(key, method).items():
        scores = [_score(result, metric) for result in (results if split is None else [results[split]])]
        if None not in scores:
            values[seed] = float(np.mean(np.array(scores)))
    return values


def all_results(study: Study, key: str, methods: Iterable[Method]) -> list[Result]:
    return [result for method in methods for results in study.results(key, method).values() for result in results]


def any_collapsed(study: Study, key: str, methods: Iterable[Method], metric: str) -> bool:
    return any(result.has_collapsed(metric) for result in all_results(study, key, methods))


def score_cell(study: Study, key: str, method: Method, metric: str, split: int | None = None, digits: int = 2) -> Cell:
    if not (values := seed_values(study, key, method, method.metric(metric), split)):
        return "" if study.results(key, method) else NOT_RUN
    number = Number.over_seeds(list(values.values()), digits)
    return marked(number, CONSTANT) if any_collapsed(study, key, [method], metric) else number


def total_seconds(study: Study, key: str, methods: Sequence[Method]) -> list[float]:
    """The times of running the methods one after another on a face."""
    return [sum(times) for times in zip(*(study.seconds(key, method) for method in methods), strict=False)]


def engines_of(study: Study, key: str, methods: Iterable[Method]) -> list[str]:
    return sorted({label for result in all_results(study, key, methods) for label in result.engines})


def difference(study: Study, key: str, first: Method, second: Method, metric: str) -> Difference | None:
    """First less second, over the seeds that both have. None unless both were scored on the same faces."""
    if metric == TRAINING_MAE:
        a, b = (seed_values(study, key, method, metric) for method in (first, second))
        seeds = sorted(a.keys() & b.keys())
        return difference_of_values([a[seed] for seed in seeds], [b[seed] for seed in seeds]) if seeds else None
    name = first.metric(metric)
    if name != second.metric(metric) or study.splits(key, first) != study.splits(key, second):
        return None
    sides = [study.results(key, method) for method in (first, second)]
    seeds = sorted(sides[0].keys() & sides[1].keys())
    if not seeds or any(name not in side[seeds[0]][0].buckets for side in sides):
        return None
    a_sums, b_sums = ([[result.buckets[name] for result in side[seed]] for seed in seeds] for side in sides)
    if [split["count"] for split in a_sums[0]] != [split["count"] for split in b_sums[0]]:
        return None
    return paired_difference(a_sums, b_sums)


def _lr_notes(study: Study, key: str, methods: Sequence[Method]) -> list[str]:
    """A reader must see where the compared nets had different rates, and where a better one may lie untried."""
    chosen = {}
    for method in methods:
        results = study.tuning_results(key, method)
        if len(results) > 1 and (runs := all_results(study, key, [method])):
            lr = best_lr(results)
            remark = " (at the edge of those tried)" if lr in (min(results), max(results)) else ""
            # A search that is widened later can prefer another rate than the stored runs had.
            if others := {run.spec["solver"]["lr"] for run in runs if run.spec} - {lr}:
                remark += f" (but the runs shown had {' and '.join(f'{other:g}' for other in sorted(others))})"
            chosen[study.tuning_trials(key, method)[0].method.label] = f"{lr:g}{remark}"
    rates = "; ".join(f"{lr} for {label}" for label, lr in chosen.items())
    return [f"The lr was chosen on validation faces: {rates}."] if chosen else []


def unfinished_notes(study: Study, key: str, methods: Iterable[Method]) -> list[str]:
    """Seeds may be missing because their runs failed, and verdicts that are read early are more often wrong."""
    shortfalls = []
    for method in methods:
        asked = study.seeds_asked(key, method)
        finished = sum(seed < asked for seed in study.results(key, method))
        if 0 < finished < asked:
            shortfalls.append((finished, asked))
    if not shortfalls:
        return []
    finished, asked = min(shortfalls)
    return [f"Provisional: a method has finished only {finished} of the {asked} seeds that were asked for."]


def _length(results: Sequence[Result]) -> str:
    lengths = [result.iterations for result in results if result.iterations]
    if not lengths:
        return ""
    if min(lengths) == max(lengths):
        return f"{lengths[0]:,} iterations"
    return f"{min(lengths):,} to {max(lengths):,} iterations"


def setting(study: Study, key: str, methods: Sequence[Method] = ()) -> str:
    """In words, what the methods' numbers were measured on."""
    dataset, results = study.datasets[key], all_results(study, key, methods)
    profiles = sorted({result.profile or dataset["profile"] for result in results}) or [dataset["profile"]]
    parts = [
        f"{dataset['name']} ({dataset['count']:,} faces, ages {dataset['youngest']}-{dataset['oldest']})",
        f"protocol {dataset['protocol']} ({dataset['split_description']})",
        f"{' and '.join(profiles)} profile",
        _length(results),
        describe_settings(study.settings),
    ]
    if engines := engines_of(study, key, methods):
        parts.append("trained on " + " and ".join(_ENGINE_NAMES.get(label, label) for label in engines))
    notes = _lr_notes(study, key, methods) + unfinished_notes(study, key, methods)
    if study.timed_apart((key, method) for method in methods):
        notes.append("The times were not all taken together, and may be from different machines.")
    return " ".join([", ".join(filter(None, parts)) + ".", *notes])
