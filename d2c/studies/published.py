"""The papers' own figures, and when ours may be compared with them."""

import json
from functools import cache
from pathlib import Path
from typing import Any

from d2c.studies.catalog import TABLES, Source
from d2c.studies.sheets import plain
from d2c.studies.study import Study

# Each paper's protocol, and about how many images it has.
_PAPERS = {
    "morph2": (["s1", "s2"], 55_132),
    "webface": ([f"fold{n}" for n in (1, 2, 3, 4)], 59_930),
    "imdb_wiki": (["imdb-wiki"], 209_990),
}


@cache
def published() -> dict[str, Any]:
    """By table, row and column."""
    packaged = Path(__file__).with_name("published.json")  # where a wheel has it
    path = packaged if packaged.exists() else Path(__file__).parents[2] / "data" / "published.json"
    return dict(json.loads(path.read_text()))


def is_comparable(study: Study, role: str) -> bool:
    dataset, (splits, count) = study.datasets.get(role), _PAPERS[role]
    if dataset is None or study.settings:
        return False
    return bool(
        dataset["profile"] == "paper" and dataset["splits"] == splits and abs(dataset["count"] / count - 1) < 0.02
    )


def published_change(role: str, first: Source, second: Source) -> float | None:
    """The first's error or time less the second's, as a share of the second's, in a table that has both."""
    for name, table in TABLES.items():
        if table.role != role or name not in published():
            continue
        figures = {
            cell: published()[name][plain(label)][column]
            for label, row in table.rows.items()
            for column, cell in row.items()
        }
        if first in figures and second in figures:
            a, b = (100 - figures[one] if one.metric == "gender_accuracy" else figures[one] for one in (first, second))
            return float(a / b - 1)
    return None
