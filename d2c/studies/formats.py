"""A sheet as Markdown, HTML and CSV."""

import html
import io
from collections.abc import Callable

from markupsafe import Markup

from d2c.files import print_csv
from d2c.pages import markdown_text
from d2c.studies.sheets import Cell, Number, Sheet, plain, with_scripts


def _with_bold(cell: Cell, escape: Callable[[str], str], bold: str) -> str:
    text = escape(str(cell))
    if isinstance(cell, Number) and cell.best:
        return text.replace(cell.mean_text, bold % cell.mean_text, 1)
    return text


def markdown_cell(cell: Cell) -> str:
    return _with_bold(cell, lambda text: markdown_text(plain(text)), "**%s**")


def html_cell(cell: Cell) -> Markup:
    def escape(text: str) -> str:
        return with_scripts(text, html.escape, "<sub>%s</sub>", "<sup>%s</sup>")

    return Markup(_with_bold(cell, escape, "<b>%s</b>"))


def markdown(sheet: Sheet) -> str:
    lines = [
        [markdown_cell(str(column)) for column in sheet.columns],
        ["---"] * len(sheet.columns),
        *(list(map(markdown_cell, row)) for row in sheet.rows),
    ]
    table = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    return f"## {markdown_cell(sheet.title)}\n\n{markdown_cell(sheet.full_caption)}\n\n{table}"


def csv(sheet: Sheet) -> str:
    header = [*(plain(str(column)) for column in sheet.columns), "setting"]
    rows = ([plain(str(cell)) for cell in (*row, sheet.full_caption)] for row in sheet.rows)
    print_csv(text := io.StringIO(newline=""), header, rows)
    return text.getvalue()


def terminal(sheet: Sheet) -> str:
    rows = [[plain(str(column)) for column in sheet.columns]]
    rows += [[plain(str(cell)) for cell in row] for row in sheet.rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows)
    return "\n".join([*lines, plain(sheet.full_caption)])
