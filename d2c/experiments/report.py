"""One self-contained HTML report, with each table as Markdown, CSV and LaTeX beside it."""

from pathlib import Path

from d2c.experiments.catalog import Figure, Table
from d2c.experiments.figures import draw_figure
from d2c.experiments.formats import markdown, write_sheet
from d2c.experiments.study import Study
from d2c.experiments.tables import setting, table_sheet, verdict_sheets
from d2c.files import write_file
from d2c.pages import data_uri, render
from python_layers.common import read_stored


def report_markdown(study: Study, names: list[str] | None = None) -> str:
    tables = [table_sheet(study, name, one) for name, one in study.exhibits(names).items() if isinstance(one, Table)]
    return "\n".join(["# Results\n", *map(markdown, verdict_sheets(study) + tables)])


def write_report(study: Study, names: list[str] | None = None) -> Path:
    exhibits, verdicts = study.exhibits(names), verdict_sheets(study)
    tables = [table_sheet(study, name, one) for name, one in exhibits.items() if isinstance(one, Table)]
    for sheet in verdicts + tables:
        write_sheet(sheet, study.folder / "tables")
    figures = []
    for name, figure in exhibits.items():
        if isinstance(figure, Figure):
            drawing = draw_figure(study, figure)
            if drawing.png:
                write_file(study.folder / "figures" / f"{name}.png", drawing.png)
            where = setting(study, figure.role) if figure.role else ""
            figures.append((figure.title, where, drawing, drawing.png and data_uri(drawing.png, "png")))
    results = {path.stem: read_stored(path) for path in sorted(study.folder.glob("results/*.json"))}
    page = render(
        "report.html",
        synthetic=any(about["synthetic"] for about in study.datasets.values()),
        sheets=verdicts + tables,
        figures=figures,
        runs={name: result for name, result in results.items() if "command" in result},
    )
    write_file(study.folder / "report.md", report_markdown(study, names))
    write_file(study.folder / "report.html", page)
    return study.folder / "report.html"
