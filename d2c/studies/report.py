"""One self-contained HTML report, with each table as Markdown, CSV and LaTeX beside it."""

from pathlib import Path

from d2c.files import write_file
from d2c.pages import data_uri, render
from d2c.studies.catalog import Figure, Table
from d2c.studies.figures import Drawing, draw_figure
from d2c.studies.formats import markdown, write_sheet
from d2c.studies.study import Study
from d2c.studies.tables import Sheet, setting, table_sheet
from d2c.studies.verdicts import Judgement, judge_claims, verdict_plot, verdict_sheet
from python_layers.common import read_stored


def report_sheets(study: Study, judged: dict[str, list[Judgement]], names: list[str] | None = None) -> list[Sheet]:
    tables = [table_sheet(study, name, one) for name, one in study.exhibits(names).items() if isinstance(one, Table)]
    return [verdict_sheet(study, key, judgements) for key, judgements in judged.items()] + tables


def report_markdown(sheets: list[Sheet]) -> str:
    return "\n".join(["# Results\n\nScores are the mean ± standard deviation over seeds.\n", *map(markdown, sheets)])


def write_report(study: Study, names: list[str] | None = None) -> Path:
    judged = judge_claims(study)
    sheets = report_sheets(study, judged, names)
    for sheet in sheets:
        write_sheet(sheet, study.folder / "tables")
    drawings: dict[str, tuple[str, str | None, Drawing]] = {
        f"verdicts_{key}": ("The claimed gains", key, Drawing(png))
        for key, judgements in judged.items()
        if (png := verdict_plot(study, key, judgements))
    }
    for name, figure in study.exhibits(names).items():
        if isinstance(figure, Figure):
            drawings[name] = (figure.title, figure.role, draw_figure(study, figure))
    figures = []
    for name, (title, role, drawing) in drawings.items():
        if drawing.png:
            write_file(study.folder / "figures" / f"{name}.png", drawing.png)
        where = setting(study, role) if role else ""
        figures.append((title, where, drawing, drawing.png and data_uri(drawing.png, "png")))
    results = {path.stem: read_stored(path) for path in sorted(study.folder.glob("results/*.json"))}
    page = render(
        "report.html",
        synthetic=any(about["synthetic"] for about in study.datasets.values()),
        sheets=sheets,
        figures=figures,
        runs={name: result for name, result in results.items() if "command" in result},
    )
    write_file(study.folder / "report.md", report_markdown(sheets))
    write_file(study.folder / "report.html", page)
    return study.folder / "report.html"
