"""A sheet as Markdown, LaTeX and CSV."""

from pathlib import Path

from d2c.files import write_csv, write_file
from d2c.pages import markdown_text
from d2c.studies.tables import Sheet

_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}", "±": r"$\pm$"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\n": " "}
)


def markdown(sheet: Sheet) -> str:
    lines = [
        list(map(markdown_text, sheet.header)),
        ["---"] * len(sheet.header),
        *(list(map(markdown_text, row)) for row in sheet.rows),
    ]
    table = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    return f"## {markdown_text(sheet.title)}\n\n{markdown_text(sheet.caption)}\n\n{table}"


def latex(sheet: Sheet) -> str:
    header, *rows = (" & ".join(cell.translate(_LATEX) for cell in row) + r" \\" for row in [sheet.header, *sheet.rows])
    caption = f"{sheet.title}. {sheet.caption}".translate(_LATEX)
    columns = "p{.3\\linewidth}lp{.45\\linewidth}" if sheet.name.startswith("verdicts") else "l" * len(sheet.header)
    lines = [
        r"\begin{table}",
        rf"\caption{{{caption}}}",
        rf"\begin{{tabular}}{{{columns}}}",
        r"\hline",
        header,
        r"\hline",
    ]
    return "\n".join([*lines, *rows, r"\hline", r"\end{tabular}", r"\end{table}", ""])


def write_sheet(sheet: Sheet, folder: Path) -> None:
    write_file(folder / f"{sheet.name}.md", markdown(sheet))
    write_file(folder / f"{sheet.name}.tex", latex(sheet))
    write_csv(folder / f"{sheet.name}.csv", [*sheet.header, "setting"], ([*row, sheet.caption] for row in sheet.rows))
