"""A sheet as a LaTeX table. It needs the booktabs and graphicx packages."""

import textwrap
from collections import Counter
from itertools import groupby

from d2c.studies.sheets import Cell, Change, Number, Sheet, with_scripts

_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}", "\n": " "}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
    | {"±": r"$\pm$", "†": r"\dag{}", "β": r"$\beta$", "\N{GREEK SMALL LETTER ALPHA}": r"$\alpha$"}
)
_HEADING_WIDTH = 14  # characters


def _text(text: str) -> str:
    escaped = with_scripts(text, lambda part: part.translate(_ESCAPES), r"$_{\mathrm{%s}}$", r"$^{\mathrm{%s}}$")
    return escaped.replace("}}$$^", "}}^")  # so that a superscript stands above its subscript


def _number(number: Number, column: list[Number], usual_seeds: int | None) -> str:
    """Padded so that the decimal points of a right-aligned column line up."""
    mean = number.mean_text.replace("-", "$-$").replace("+", "$+$")
    if number.best:  # this bold is no wider than the roman
        mean = rf"{{\fontseries{{b}}\selectfont {mean}}}"
    if missing := max(one.digits for one in column) - number.digits:
        mean += rf"\phantom{{{'0' * missing}}}"
    widest = max((one.spread_text for one in column), key=len)
    padding = widest[len(number.spread_text) :]
    spread = _text(number.spread_text) + (rf"\phantom{{{_text(padding)}}}" if padding else "")
    marks = number.marks + (f"({number.seeds})" if number.seeds not in (None, usual_seeds) else "")
    return mean + spread + (rf"\rlap{{\textsuperscript{{{_text(marks)}}}}}" if marks else "")


def _cell(cell: Cell, column: list[Number], usual_seeds: int | None) -> str:
    if isinstance(cell, Number):
        return _number(cell, column, usual_seeds)
    if isinstance(cell, Change):
        mean, _, interval = str(cell).partition(" ")
        return f"${mean}$ ${interval}$" if interval.startswith("[") else f"${mean}$ {interval}"
    return _text(cell)


def _headings(sheet: Sheet) -> list[str]:
    titles = []
    for column in sheet.columns:
        lines = textwrap.wrap(column.title, _HEADING_WIDTH, break_long_words=False)
        joined = r"\\".join(map(_text, lines))
        titles.append(rf"\shortstack[r]{{{joined}}}" if len(lines) > 1 else joined)
    groups, rules, first = [], [], 1
    for group, members in groupby(column.group for column in sheet.columns):
        width = len(list(members))
        groups.append(rf"\multicolumn{{{width}}}{{c}}{{{_text(group[:1].upper() + group[1:])}}}")
        if group:
            rules.append(rf"\cmidrule(lr){{{first}-{first + width - 1}}}")
        first += width
    above = [" & ".join(groups) + r" \\", " ".join(rules)] if rules else []
    return [*above, " & ".join(titles) + r" \\"]


def _alignment(cells: list[Cell]) -> str:
    return "l" if all(isinstance(cell, str) for cell in cells) else "r"


def _caption(sheet: Sheet, usual_seeds: int | None) -> str:
    sentences = [f"{sheet.title}.", sheet.full_caption]
    if usual_seeds:
        sentences.append(f"Mean ± standard deviation over {usual_seeds} seeds." if usual_seeds > 1 else "One seed.")
    if any(number.seeds not in (None, usual_seeds) for number in sheet.numbers()):
        sentences.append("Another number of seeds is given in brackets.")
    return _text(" ".join(sentences))


def latex(sheet: Sheet) -> str:
    seeds = Counter(number.seeds for number in sheet.numbers() if number.seeds)
    usual_seeds = seeds.most_common(1)[0][0] if seeds else None
    columns = [[row[index] for row in sheet.rows] for index in range(len(sheet.columns))]
    numbers = [[cell for cell in column if isinstance(cell, Number)] for column in columns]
    rows = [
        " & ".join(_cell(cell, column, usual_seeds) for cell, column in zip(row, numbers, strict=True)) + r" \\"
        for row in sheet.rows
    ]
    lines = [
        r"% Needs \usepackage{booktabs,graphicx}",
        r"\begin{table}",
        r"\centering",
        rf"\caption[{_text(sheet.title)}]{{{_caption(sheet, usual_seeds)}}}",
        rf"\label{{tab:{sheet.name.removeprefix('table_')}}}",
        r"\smallskip",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",  # shrinks it only if it must
        rf"\begin{{tabular}}{{{''.join(map(_alignment, columns))}}}",
        r"\toprule",
        *_headings(sheet),
        r"\midrule",
        *rows,
        r"\bottomrule",
        r"\end{tabular}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"
