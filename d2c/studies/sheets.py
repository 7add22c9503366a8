"""A table of results before it takes a format. In its text, x_{a} and x^{b} are a subscript and a superscript."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from d2c.studies.statistics import Difference

NOT_RUN = "not run"
SIGNIFICANT, CONSTANT = "*", "†"
_SCRIPT = re.compile(r"([_^])\{([A-Za-z0-9.+-]+)\}")


def with_scripts(text: str, escape: Callable[[str], str], subscript: str, superscript: str) -> str:
    """`subscript` and `superscript` are the format's own, with %s for their content."""
    pieces = _SCRIPT.split(text)
    parts = [escape(pieces[0])]
    for kind, content, after in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
        parts += [(subscript if kind == "_" else superscript) % content, escape(after)]
    return "".join(parts)


def plain(text: str) -> str:
    return with_scripts(text, str, "_%s", "^%s")


@dataclass(frozen=True)
class Number:
    value: float
    digits: int = 2
    spread: float | None = None  # the standard deviation over seeds
    seeds: int | None = None
    best: bool = False
    marks: str = ""
    signed: bool = False

    @staticmethod
    def over_seeds(values: Sequence[float], digits: int = 2) -> Number:
        spread = float(np.std(values, ddof=1)) if len(values) > 1 else None
        return Number(float(np.mean(values)), digits, spread, len(values))

    @property
    def mean_text(self) -> str:
        return f"{self.value:{'+' if self.signed else ''}.{self.digits}f}"

    @property
    def spread_text(self) -> str:
        return "" if self.spread is None else f" ± {self.spread:.{self.digits}f}"

    def __str__(self) -> str:
        seeds = {None: "", 1: " (1 seed)"}.get(self.seeds, f" ({self.seeds} seeds)")
        return f"{self.mean_text}{self.spread_text}{seeds} {self.marks}".rstrip()


@dataclass(frozen=True)
class Change:
    """A difference with its 95% interval."""

    difference: Difference
    digits: int = 2

    def __str__(self) -> str:
        low, high = self.difference.interval()
        mean, low_text, high_text = (f"{value:+.{self.digits}f}" for value in (self.difference.mean, low, high))
        return f"{mean} [{low_text}, {high_text}]" if np.isfinite(low) else f"{mean} (no interval)"


Cell = str | Number | Change


@dataclass(frozen=True)
class Column:
    title: str
    group: str = ""  # whose figures it has: "ours", or the paper's

    def __str__(self) -> str:
        return f"{self.title} ({self.group})" if self.group else self.title


@dataclass(frozen=True)
class Sheet:
    name: str
    title: str
    caption: str  # dataset, protocol and profile: no number leaves without them
    columns: list[Column]
    rows: list[list[Cell]]

    def numbers(self) -> list[Number]:
        return [cell for row in self.rows for cell in row if isinstance(cell, Number)]

    @property
    def full_caption(self) -> str:
        if any(CONSTANT in number.marks for number in self.numbers()):
            return f"{self.caption} A {CONSTANT} marks a method of which a run predicts a constant."
        return self.caption


def with_best(cells: Sequence[Cell], highest: bool = False) -> list[Cell]:
    """A column with its best number marked, if there is a choice."""
    values = [cell.value for cell in cells if isinstance(cell, Number)]
    if len(values) < 2:
        return list(cells)
    best = max(values) if highest else min(values)
    return [replace(cell, best=True) if isinstance(cell, Number) and cell.value == best else cell for cell in cells]


def marked(cell: Cell, mark: str) -> Cell:
    return replace(cell, marks=cell.marks + mark) if isinstance(cell, Number) else cell
