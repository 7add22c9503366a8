"""One self-contained HTML report. Beside it, each table as Markdown, CSV and LaTeX, and each figure as PNG and PDF."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from d2c.files import write_file
from d2c.pages import data_uri, render
from d2c.studies.definition import Method
from d2c.studies.formats import csv, html_cell, markdown, markdown_cell
from d2c.studies.latex import latex
from d2c.studies.plots import Drawing
from d2c.studies.results import Result
from d2c.studies.sheets import Sheet, plain
from d2c.studies.study import Study

_LIST = ".report-files"  # what the last report wrote


@dataclass(frozen=True)
class Report:
    title: str
    methods: Sequence[tuple[str, Method]]  # those that it shows, with their datasets' keys
    sheets: Sequence[Sheet]
    drawings: Sequence[Drawing] = ()
    other_files: Mapping[str, str] = field(default_factory=dict)


def _anchor(title: str) -> str:
    """As GitHub derives it from a heading."""
    return re.sub(r"[^\w -]", "", plain(title).lower()).replace(" ", "-")


def report_markdown(report: Report) -> str:
    contents = "".join(f"- [{markdown_cell(sheet.title)}](#{_anchor(sheet.title)})\n" for sheet in report.sheets)
    opening = f"# {markdown_cell(report.title)}\n\nScores are the mean ± standard deviation over seeds.\n\n{contents}"
    return "\n".join([opening, *map(markdown, report.sheets)])


def _runs(study: Study, report: Report) -> dict[str, Result]:
    trials = [
        trial
        for key, method in report.methods
        for trial in study.tuning_trials(key, method) + study.stored_trials(key, method)
    ]
    return {trial.name: result for trial in trials if (result := study.result(trial))}


def _remove_outdated(folder: Path, names: Sequence[str]) -> None:
    """What an earlier report wrote and this one does not would pass for current."""
    listed = folder / _LIST
    for name in listed.read_text(encoding="utf-8").splitlines() if listed.exists() else []:
        if name not in names and Path(name).parent.name in ("tables", "figures"):
            (folder / Path(name).parent.name / Path(name).name).unlink(missing_ok=True)
    write_file(listed, "\n".join(names))


def write_report(study: Study, report: Report) -> Path:
    files: dict[str, str | bytes] = dict(report.other_files)
    for sheet in report.sheets:
        for suffix, write in (("md", markdown), ("csv", csv), ("tex", latex)):
            files[f"tables/{sheet.name}.{suffix}"] = write(sheet)
    images = {}
    for drawing in report.drawings:
        if drawing.figure:
            files[f"figures/{drawing.name}.png"] = png = drawing.image("png")
            files[f"figures/{drawing.name}.pdf"] = drawing.image("pdf")
            images[drawing.name] = data_uri(png, "png")
    files["report.md"] = report_markdown(report)
    files["report.html"] = render(
        "report.html",
        report=report,
        images=images,
        text=html_cell,
        synthetic=any(dataset["synthetic"] for dataset in study.datasets.values()),
        runs=_runs(study, report),
    )
    _remove_outdated(study.folder, list(files))
    for name, content in files.items():
        write_file(study.folder / name, content)
    return study.folder / "report.html"
