"""The papers' tables, with our results beside the published figures."""

import numpy as np

from d2c.studies.catalog import ROLES, SECONDS, Source, Table
from d2c.studies.published import is_comparable, published
from d2c.studies.scores import score_cell, setting, total_seconds
from d2c.studies.sheets import NOT_RUN, SIGNIFICANT, Cell, Column, Number, Sheet, marked, plain, with_best
from d2c.studies.statistics import LEVEL, holm
from d2c.studies.study import Study
from d2c.studies.verdicts import is_confounded, source_difference

Columns = dict[str, dict[str, Cell]]  # by title, and then by the row's label
_AVERAGE = "Average"
_SPLIT_TITLES = {"s1": "S2+S3", "s2": "S1+S3"}


def _cell(study: Study, key: str, source: Source, split: int | None = None) -> Cell:
    if source.metric == SECONDS:
        times = total_seconds(study, key, source.methods)
        return Number(float(np.median(times)), 4) if times else NOT_RUN
    return score_cell(study, key, source.methods[0], source.metric, split)


def _subset_counts(study: Study, key: str) -> Columns:
    """D2C's Table 1."""
    counts = study.datasets[key]["subsets"] or {}
    rows = [*published()["1"], *counts] if counts else []
    return {name: {row: Number(counts.get(row, {}).get(name, 0), 0) for row in rows} for name in ("S1", "S2", "S3")}


def _our_columns(study: Study, key: str, table: Table) -> Columns:
    columns: Columns = {}
    splits = study.datasets[key]["splits"]
    for label, row in table.rows.items():
        for index, split in enumerate(splits if table.per_split and len(splits) > 1 else []):
            title = _SPLIT_TITLES.get(split, split.replace("fold", "Fold "))
            columns.setdefault(title, {})[label] = _cell(study, key, row[_AVERAGE], index)
        for title, source in row.items():
            columns.setdefault(title, {})[label] = _cell(study, key, source)
    for title, cells in columns.items():
        columns[title] = dict(zip(cells, with_best(list(cells.values()), "accuracy" in title), strict=True))
    # The papers' classifiers predict their likeliest age. The mean of their distribution is worth knowing too.
    expectations = {
        label: cell
        for label, row in table.rows.items()
        for source in row.values()
        if source.metric == "mae"
        and isinstance(cell := score_cell(study, key, source.methods[0], "expected_mae"), Number)
    }
    return columns | ({"MAE by expectation": dict(expectations)} if expectations else {})


def _mark_significant(study: Study, key: str, table: Table, columns: Columns) -> bool:
    """Test each row against the first. Returns whether any test could be made."""
    (_, baseline), *others = table.rows.items()
    tests = {
        (title, label): found.p_value()
        for label, row in others
        for title, source in row.items()
        if (found := source_difference(study, key, source, baseline[title]))
        and found.has_interval
        and not is_confounded(study, key, source, baseline[title])
    }
    for (title, label), p in zip(tests, holm(list(tests.values())), strict=True):
        if p < LEVEL:
            columns[title][label] = marked(columns[title][label], SIGNIFICANT)
    return bool(tests)


def _quoted(figure: float) -> Number:
    """With the paper's own digits."""
    if isinstance(figure, int):
        return Number(figure, 0)
    return Number(figure, 2 if round(figure, 2) == figure else 3)


def table_sheet(study: Study, key: str, name: str, table: Table) -> Sheet:
    ours = _our_columns(study, key, table) if table.rows else _subset_counts(study, key)
    paper, comparable = published().get(name, {}), is_comparable(study, table.role)
    caption = f"Ours: {setting(study, key, table.methods)}"
    if paper:
        caption += " The paper's figures are quoted" + ("." if comparable else " and are NOT comparable with ours.")
    if table.rows and table.has_baseline and _mark_significant(study, key, table, ours):
        caption += f" A {SIGNIFICANT} marks a difference from the first row with p < {LEVEL} after Holm's correction."

    # Unless the two can be compared, the paper's numbers stand apart, and only its summary columns.
    paper_titles = [
        title for title in next(iter(paper.values()), {}) if comparable or not table.per_split or title == _AVERAGE
    ]
    our_labels = {plain(label): label for label in next(iter(ours.values()))}
    rows: list[list[Cell]] = []
    for row in dict.fromkeys([*paper, *our_labels]):
        label = our_labels.get(row, f"{row} (quoted)")
        figures = (_quoted(paper[row][title]) if row in paper else "" for title in paper_titles)
        rows.append([label, *(cells.get(label, "") for cells in ours.values()), *figures])
    group = "paper" if comparable else f"paper, on {ROLES[table.role]}"
    columns = [
        Column(""),
        *(Column(title, "ours") for title in ours),
        *(Column(title, group) for title in paper_titles),
    ]
    authors = "Ito" if table.role == "imdb_wiki" else "D2C"
    place = f"Table {name}" if name.isdigit() or name.isupper() else "section 4"
    return Sheet(f"table_{name}", f"{authors} {place}: {table.title}", caption, columns, rows)
