"""The table of a study file: every method against its baseline, corrected for the number of comparisons."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from d2c.studies.definition import Definition, Method
from d2c.studies.scores import any_collapsed, difference, engines_of, score_cell, seed_values, setting, total_seconds
from d2c.studies.sheets import SIGNIFICANT, Cell, Change, Column, Number, Sheet, marked, with_best
from d2c.studies.statistics import LEVEL, Difference, holm
from d2c.studies.study import ON, Study

# By metric: the title, the digits, and whether more is better.
_SCORES = {"mae": ("MAE", 2, False), "cs5": ("CS@5 (%)", 1, True), "gender_accuracy": ("Gender accuracy (%)", 1, True)}
JUDGED = {"mae": ("mae", "MAE"), "gender_error": ("gender_accuracy", "gender error")}  # its score, and its name


@dataclass(frozen=True)
class Comparison:
    method: Method
    difference: Difference | None  # from its baseline
    p: float | None  # after Holm's correction
    collapsed: bool  # a run of this method or of its baseline predicts a constant

    @property
    def significant(self) -> bool:
        return self.p is not None and self.p < LEVEL


def compare_methods(study: Study, definition: Definition) -> list[Comparison]:
    methods, metric = definition.methods, definition.file.metric
    differences = {
        name: difference(study, ON, method, methods[method.baseline], metric)
        for name, method in methods.items()
        if method.baseline != name
    }
    tested = {name: found.p_value() for name, found in differences.items() if found and found.has_interval}
    corrected = dict(zip(tested, holm(list(tested.values())), strict=True))
    comparisons = []
    for name, method in methods.items():
        collapsed = any_collapsed(study, ON, [method, methods[method.baseline]], metric)
        comparisons.append(Comparison(method, differences.get(name), corrected.get(name), collapsed))
    return comparisons


def _score_columns(study: Study, definition: Definition, comparisons: list[Comparison]) -> dict[str, list[Cell]]:
    columns: dict[str, list[Cell]] = {}
    for metric, (title, digits, highest) in _SCORES.items():
        for validation in (False, True):
            cells: list[Cell] = []
            for one in comparisons:
                applies = one.method.options.validation == validation
                cell = score_cell(study, ON, one.method, metric, digits=digits) if applies else ""
                is_judged = metric == JUDGED[definition.file.metric][0]
                cells.append(marked(cell, SIGNIFICANT) if one.significant and is_judged else cell)
            if any(isinstance(cell, Number) for cell in cells):
                columns[f"Validation {title}" if validation else title] = with_best(cells, highest)
    times = [total_seconds(study, ON, [one.method]) for one in comparisons]
    if any(times):
        columns["Time (s)"] = with_best([Number(float(np.median(one)), 4) if one else "" for one in times])
    return columns


def _difference_columns(definition: Definition, comparisons: list[Comparison]) -> dict[str, list[Cell]]:
    def change(one: Comparison) -> Cell:
        if one.method.baseline == one.method.name:
            return "baseline"
        return Change(one.difference) if one.difference else ""

    columns: dict[str, list[Cell]] = {}
    if len({one.method.baseline for one in comparisons}) > 1 and not definition.file.sweep:
        columns["Against"] = [definition.methods[one.method.baseline].label for one in comparisons]
    return columns | {
        "Difference [95% interval]": list(map(change, comparisons)),
        "Change (%)": [
            Number(100 * one.difference.relative, 1, signed=True) if one.difference else "" for one in comparisons
        ],
        # Rounded up, so that no p is shown as 0 or as smaller than it is.
        "p": ["" if one.p is None else Number(max(1, math.ceil(1000 * one.p)) / 1000, 3) for one in comparisons],
    }


def comparison_sheet(study: Study, definition: Definition, comparisons: list[Comparison]) -> Sheet:
    methods = [one.method for one in comparisons]
    columns: dict[str, list[Cell]] = {"Method": [method.label for method in methods]}
    columns |= _score_columns(study, definition, comparisons) | _difference_columns(definition, comparisons)
    tests = sum(one.p is not None for one in comparisons)
    caption = f"{setting(study, ON, methods)} Differences are in {JUDGED[definition.file.metric][1]}, from the baseline"
    caption += " under the same swept settings." if definition.file.sweep else "."
    if tests:
        caption += f" A {SIGNIFICANT} marks p < {LEVEL} after Holm's correction for {tests} comparison(s)."
    if study.datasets[ON]["synthetic"]:
        caption += " These faces are synthetic: the scores say nothing about real ones."
    rows = [list(row) for row in zip(*columns.values(), strict=True)]
    return Sheet("comparison", definition.title, caption, list(map(Column, columns)), rows)


def comparison_data(study: Study, definition: Definition, comparisons: list[Comparison]) -> dict[str, Any]:
    """The same table for programs, unrounded and with each seed's score."""

    def entry(one: Comparison) -> dict[str, Any]:
        method, found = one.method, one.difference
        scores = {name: seed_values(study, ON, method, name) for name in map(method.metric, _SCORES)}
        return {
            "name": method.name,
            "label": method.label,
            "swept": {**method.shared_point, **method.own_point},
            "baseline": method.baseline,
            "seeds_asked": study.seeds_asked(ON, method) or None,
            "scores_by_seed": {name: values for name, values in scores.items() if values},
            "difference": found and found.mean,
            "interval": found.interval() if found and found.has_interval else None,
            "relative_difference": found and found.relative,
            "p_holm": one.p,
            "significant": one.significant,
            "collapsed": one.collapsed,
        }

    return {
        "title": definition.title,
        "dataset": study.datasets[ON],
        "engines": engines_of(study, ON, definition.methods.values()),
        "metric": definition.file.metric,
        "methods": list(map(entry, comparisons)),
    }
