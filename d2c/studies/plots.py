"""The kinds of plot that every study shares."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from d2c.studies.definition import Method
from d2c.studies.scores import seed_values
from d2c.studies.sheets import with_scripts
from d2c.studies.statistics import Difference
from d2c.studies.study import Study

BAND_NOTE = "A line is the mean over seeds, and its band their range."
_CURVE_POINTS = 120
_COLOURS = {"holds": "C2", "better": "C2", "contradicted": "C3", "worse": "C3", "smaller than published": "C1"}
_COLOURS |= {"confounded": "lightgrey", "collapsed": "C4"}


@dataclass(frozen=True)
class Drawing:
    name: str
    title: str
    caption: str
    figure: Figure | None  # if None, the caption says why

    def image(self, kind: str) -> bytes:
        """As "png" or "pdf"."""
        assert self.figure
        # TrueType fonts, as publishers ask; and no date, so that equal results give equal files.
        with matplotlib.rc_context({"pdf.fonttype": 42}):
            metadata = {"CreationDate": None} if kind == "pdf" else None
            self.figure.savefig(content := io.BytesIO(), format=kind, dpi=110, metadata=metadata)
        return content.getvalue()


def plot_text(text: str) -> str:
    escaped = with_scripts(text, lambda part: part.replace("$", r"\$"), r"$_{\mathrm{%s}}$", r"$^{\mathrm{%s}}$")
    return escaped.replace("}}$$^", "}}^")


def new_plot(x_label: str, y_label: str, size: tuple[float, float] = (5, 3.2)) -> tuple[Figure, Any]:
    figure = Figure(figsize=size, layout="constrained")
    axes = figure.subplots()
    axes.set(xlabel=plot_text(x_label), ylabel=plot_text(y_label))
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _band(axes: Any, x: Sequence[float], by_x: Sequence[Sequence[float]], label: str, style: str = "-") -> None:
    (line,) = axes.plot(x, [np.mean(seeds) for seeds in by_x], style, label=plot_text(label))
    axes.fill_between(x, list(map(min, by_x)), list(map(max, by_x)), color=line.get_color(), alpha=0.2, linewidth=0)


def curve_plot(study: Study, key: str, methods: Sequence[Method], kind: str) -> Figure | None:
    """The "training" or "validation" MAE on the first split, as far as all of a method's seeds went."""
    figure, axes = new_plot("iteration", f"{kind} MAE")
    for method in methods:
        curves = [results[0].curves[kind] for results in study.results(key, method).values()]
        if curves and all(iterations for iterations, _ in curves):
            x = np.linspace(max(at[0] for at, _ in curves), min(at[-1] for at, _ in curves), _CURVE_POINTS)
            _band(axes, x.tolist(), np.transpose([np.interp(x, at, y) for at, y in curves]).tolist(), method.label)
    if not axes.lines:
        return None
    axes.legend(frameon=False, fontsize="small")
    return figure


def sweep_plot(
    study: Study, key: str, lines: Mapping[str, Mapping[float, Method]], metric: str, x_label: str, y_label: str
) -> Figure | None:
    """`lines` has, for each label, the method at each swept value."""
    figure, axes = new_plot(x_label, y_label)
    for label, methods in lines.items():
        values = {x: seed_values(study, key, method, method.metric(metric)) for x, method in sorted(methods.items())}
        if found := {x: list(seeds.values()) for x, seeds in values.items() if seeds}:
            _band(axes, list(found), list(found.values()), label, "o-")
    if not axes.lines:
        return None
    swept = [x for methods in lines.values() for x in methods]
    if min(swept) > 0 and max(swept) / min(swept) > 20:
        axes.set_xscale("log")
    axes.legend(frameon=False, fontsize="small")
    return figure


@dataclass(frozen=True)
class Effect:
    """A row of a plot of intervals."""

    label: str
    difference: Difference
    outcome: str  # for the legend
    published: float | None = None  # a relative difference


def effect_plot(effects: Sequence[Effect], error_name: str) -> Figure | None:
    """Relative differences with their intervals. Those that have none are left out."""
    if not (effects := [effect for effect in effects if effect.difference.has_interval]):
        return None
    width = 4.5 + 0.07 * max(len(effect.label) for effect in effects)
    figure, axes = new_plot(
        f"change in {error_name} (%), with its 95% interval", "", (width, 1.5 + 0.27 * len(effects))
    )
    for row, effect in enumerate(effects):
        found = effect.difference
        half = 100 * (found.interval()[1] - found.mean) / (found.reference or 1)
        axes.errorbar(
            100 * found.relative,
            row,
            xerr=half,
            fmt="o",
            color=_COLOURS.get(effect.outcome, "grey"),
            label=effect.outcome,
        )
    if quoted := [(100 * effect.published, row) for row, effect in enumerate(effects) if effect.published is not None]:
        axes.plot(*zip(*quoted, strict=True), "kx", label="published")
    handles, labels = axes.get_legend_handles_labels()
    legend = dict(zip(labels, handles, strict=True))
    figure.legend(legend.values(), legend, loc="outside lower center", ncols=len(legend), fontsize="small")
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_yticks(range(len(effects)), [plot_text(effect.label) for effect in effects])
    axes.set_ylim(len(effects) - 0.5, -0.5)
    return figure
