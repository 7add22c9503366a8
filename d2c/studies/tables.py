"""A study's results as tables, in plain text cells."""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from d2c.studies.catalog import ROLES, Cell, Table
from d2c.studies.study import Budget, Study
from python_layers.common import read_stored

NOT_RUN = "not run"
# Each paper's protocol, and about how many images it has.
_PAPERS = {
    "morph2": (["s1", "s2"], 55_132),
    "webface": ([f"fold{n}" for n in (1, 2, 3, 4)], 59_930),
    "imdb_wiki": (["imdb-wiki"], 209_990),
}
_SPLIT_COLUMNS = {"s1": "S2+S3", "s2": "S1+S3"} | {f"fold{n}": f"Fold {n}" for n in range(1, 100)}


@dataclass(frozen=True)
class Sheet:
    name: str
    title: str
    caption: str  # dataset, protocol and profile: no number leaves without them
    header: list[str]
    rows: list[list[str]]


@cache
def published() -> dict[str, Any]:
    packaged = Path(__file__).with_name("published.json")  # where a wheel has it
    path = packaged if packaged.exists() else Path(__file__).parents[2] / "data" / "published.json"
    return dict(json.loads(path.read_text()))


def is_comparable(study: Study, role: str) -> bool:
    about, (splits, count) = study.datasets.get(role), _PAPERS[role]
    if about is None or study.budget != Budget():
        return False
    return bool(about["profile"] == "paper" and about["splits"] == splits and abs(about["count"] / count - 1) < 0.02)


def setting(study: Study, role: str | None) -> str:
    if (key := study.key_of(role)) is None:
        return f"{ROLES[role]} was not given" if role else ""
    about, budget = study.datasets[key], study.budget
    parts = [
        f"{about['name']} ({about['count']:,} faces, ages {about['youngest']}-{about['oldest']})",
        f"protocol {about['protocol']} ({about['split_description']})",
        f"{about['profile']} profile",
        f"capped at {budget.max_iter} iterations" if budget.max_iter else "",
        f"batch {budget.batch_size}" if budget.batch_size else "",
    ]
    return ", ".join(filter(None, parts))


def cell_values(study: Study, role: str, cell: Cell, split: int | None = None) -> list[float]:
    """One value a seed: of that split, or the mean over splits."""
    by_seed = study.results(role, cell.arms[0]).values()
    chosen = [results if split is None else [results[split]] for results in by_seed]
    return [
        float(np.mean([r["scores"][cell.metric] for r in results]))
        for results in chosen
        if cell.metric in results[0]["scores"]
    ]


def _spread(values: list[float]) -> str:
    if len(values) < 2:
        return f"{values[0]:.2f} (1 seed)" if values else NOT_RUN
    return f"{np.mean(values):.2f} ± {np.std(values, ddof=1):.2f} ({len(values)} seeds)"


def _ours(study: Study, role: str, cell: Cell, split: int | None = None) -> str:
    if cell.metric == "seconds":
        paths = [study.timing_path(study.key_of(role) or role, arm) for arm in cell.arms]
        times = [read_stored(path) for path in paths if path.exists()]
        engines = "+".join(sorted({engine for time in times for engine in time["engines"]}))
        return f"{sum(time['seconds'] for time in times):.4f} ({engines})" if len(times) == len(paths) else NOT_RUN
    text = _spread(cell_values(study, role, cell, split))
    if (
        cell.metric == "mae"
        and split is None
        and (expected := cell_values(study, role, Cell(cell.arms, "expected_mae")))
    ):
        text += f"; by expectation {np.mean(expected):.2f}"
    results = [result for seed in study.results(role, cell.arms[0]).values() for result in seed]
    return text + "; predicts a constant" * any(result["scores"].get("predicts_constant", False) for result in results)


def _our_rows(study: Study, name: str, table: Table) -> dict[str, dict[str, str]]:
    about = study.datasets.get(study.key_of(table.role) or "", {})
    if name == "1":
        counts = about.get("subsets") or {}
        return {
            row: {subset: str(counts.get(row, {}).get(subset, 0)) for subset in ("S1", "S2", "S3")}
            for row in ([*published()[name], *counts] if counts else [])
        }
    rows = {}
    for label, cells in table.rows.items():
        splits = about.get("splits", []) if table.per_split and len(about.get("splits", [])) > 1 else []
        rows[label] = {
            _SPLIT_COLUMNS.get(split, split): _ours(study, table.role, cells["Average"], n)
            for n, split in enumerate(splits)
        }
        rows[label] |= {column: _ours(study, table.role, cell) for column, cell in cells.items()}
    return rows


def table_sheet(study: Study, name: str, table: Table) -> Sheet:
    ours, paper = _our_rows(study, name, table), published().get(name, {})
    comparable = is_comparable(study, table.role)
    our_columns = list(next(iter(ours.values()), {"Count": ""}))
    # Unless the two can be compared, the paper's numbers stand apart, and only its summary columns.
    paper_columns = [c for c in next(iter(paper.values()), {}) if comparable or not table.per_split or c == "Average"]
    label = "paper" if comparable else f"paper, on {ROLES[table.role]}"
    rows = []
    for row in dict.fromkeys([*paper, *ours]):
        quoted = bool(table.rows) and row not in table.rows
        cells = ["quoted only" if quoted else ours.get(row, {}).get(column, NOT_RUN) for column in our_columns]
        figures = [paper.get(row, {}).get(column, "") for column in paper_columns]
        rows.append(
            [
                f"{row} (quoted)" if quoted else row,
                *cells,
                *(f"{f:.2f}" if isinstance(f, float) and round(f, 2) == f else str(f) for f in figures),
            ]
        )
    caption = f"Ours: {setting(study, table.role)}."
    if paper:
        caption += " The paper's figures are quoted" + ("." if comparable else " and are NOT comparable with ours.")
    paper_name = "Ito" if table.role == "imdb_wiki" else "D2C"
    number = f"Table {name}" if name.isdigit() or name.isupper() else "section 4"
    header = ["", *(f"{column} (ours)" for column in our_columns), *(f"{column} ({label})" for column in paper_columns)]
    return Sheet(f"table_{name}", f"{paper_name} {number}: {table.title}", caption, header, rows)
