"""The report of a study file."""

import json

from d2c.studies.comparison import JUDGED, Comparison, compare_methods, comparison_data, comparison_sheet
from d2c.studies.definition import Definition, Method, short_key
from d2c.studies.plots import BAND_NOTE, Drawing, Effect, curve_plot, effect_plot, sweep_plot
from d2c.studies.report import Report
from d2c.studies.scores import setting
from d2c.studies.study import ON, Study, describe_settings
from d2c.studies.verdicts import COLLAPSED


def _effect(one: Comparison) -> Effect | None:
    if one.difference is None:
        return None
    if one.collapsed:
        return Effect(one.method.label, one.difference, COLLAPSED)
    outcome = "better" if one.difference.mean < 0 else "worse"
    return Effect(one.method.label, one.difference, outcome if one.significant else "not significant")


def _sweep_lines(methods: list[Method]) -> dict[str, dict[str, dict[float, Method]]]:
    """For each swept setting with numbers for values: a line for each method and each value of the other settings."""
    sweeps: dict[str, dict[str, dict[float, Method]]] = {}
    for method in methods:
        point = {**method.shared_point, **method.own_point}
        for key, value in point.items():
            if isinstance(value, int | float) and not isinstance(value, bool):
                others = describe_settings({short_key(name): point[name] for name in point if name != key})
                label = ", ".join(filter(None, [method.options.label or method.family, others]))
                sweeps.setdefault(key, {}).setdefault(label, {})[value] = method
    return sweeps


def _drawings(study: Study, definition: Definition, comparisons: list[Comparison]) -> list[Drawing]:
    methods = list(definition.methods.values())
    score, error_name = JUDGED[definition.file.metric]
    where = setting(study, ON, methods)
    effects = effect_plot(list(filter(None, map(_effect, comparisons))), error_name)
    drawings = [Drawing("differences", "Differences from the baseline", where, effects)]
    for key, lines in _sweep_lines(methods).items():
        y_label = "MAE" if score == "mae" else "gender accuracy (%)"
        plot = sweep_plot(study, ON, lines, score, short_key(key), y_label)
        drawings.append(Drawing(f"sweep_{key}", f"The sweep of {short_key(key)}", f"{where} {BAND_NOTE}", plot))
    for kind in ("training", "validation"):
        plot = curve_plot(study, ON, methods, kind)
        drawings.append(Drawing(kind, f"{kind.capitalize()} MAE", f"{where} {BAND_NOTE}", plot))
    return [drawing for drawing in drawings if drawing.figure]


def own_report(study: Study, definition: Definition) -> Report:
    comparisons = compare_methods(study, definition)
    return Report(
        definition.title,
        [(ON, method) for method in definition.methods.values()],
        [comparison_sheet(study, definition, comparisons)],
        _drawings(study, definition, comparisons),
        {"tables/comparison.json": json.dumps(comparison_data(study, definition, comparisons), indent=1) + "\n"},
    )
