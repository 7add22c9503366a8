"""Every table and figure of both papers, as data.

The methods are those of the study files in papers/. The papers' own numbers are in data/published.json.
"""

from dataclasses import dataclass, field
from pathlib import Path

from d2c.studies.definition import Method, read_definition

ROLES = {"morph2": "MORPH II", "webface": "WebFace", "imdb_wiki": "IMDB-WIKI"}
BETAS = (0, 0.25, 0.5, 1)
MISSING = (6, 5, 4)
ITO_TRUNKS = {"alexnet64": "AlexNet", "vgg16": "VGG-16", "resnet152": "ResNet-152", "wrn16_8": "WRN-16-8"}
SECONDS = "seconds"

_FOLDER = Path(__file__).with_name("papers")
METHODS = read_definition(_FOLDER / "d2c.toml").methods | read_definition(_FOLDER / "ito.toml").methods


@dataclass(frozen=True)
class Source:
    """Where a cell's number comes from."""

    methods: tuple[Method, ...]  # several only for times, which add up
    metric: str = "mae"


def source(*names: str, metric: str = "mae") -> Source:
    return Source(tuple(METHODS[name] for name in names), metric)


@dataclass(frozen=True)
class Table:
    title: str
    role: str
    rows: dict[str, dict[str, Source]] = field(default_factory=dict)
    per_split: bool = False  # a column for each split goes before "Average"
    has_baseline: bool = True  # the other rows are tested against the first

    @property
    def methods(self) -> list[Method]:
        cells = (cell for row in self.rows.values() for cell in row.values())
        return list(dict.fromkeys(method for cell in cells for method in cell.methods))


@dataclass(frozen=True)
class Figure:
    title: str
    role: str | None
    kind: str
    methods: tuple[Method, ...] = ()


def _averages(*names: str) -> dict[str, dict[str, Source]]:
    return {METHODS[name].label: {"Average": source(name)} for name in names}


def _on_both(
    names: tuple[str, str], title: str, rows: dict[str, dict[str, Source]], per_split: bool = False
) -> dict[str, Table]:
    return {name: Table(title, role, rows, per_split) for name, role in zip(names, ("morph2", "webface"), strict=True)}


def _ito_row(age: str, gender: str, *timed: str) -> dict[str, Source]:
    return {
        "Gender accuracy (%)": source(gender, metric="gender_accuracy"),
        "Age MAE": source(age),
        "Time (s)": source(*timed, metric=SECONDS),
    }


BETA_METHODS = {beta: f"d2c-beta{beta:g}-val" for beta in BETAS}
WRN_AGE, WRN_GENDER, DMTL = "age_reg-wrn16_8", "gender_cls-wrn16_8", "dmtl-wrn16_8"

TABLES = {
    "1": Table("images in S1, S2 and S3", "morph2"),
    **_on_both(("2", "3"), "the cumulative hidden layer (MAE)", _averages("base", "chl"), per_split=True),
    **_on_both(
        ("4", "5"),
        "missing ages (MAE)",
        {METHODS[net].label: {f"T = {t}": source(f"{net}-T{t}") for t in MISSING} for net in ("base", "chl")},
    ),
    **_on_both(
        ("6", "7"), "classification and label distributions (MAE)", _averages("clc", "ldl", "chl"), per_split=True
    ),
    **_on_both(("8", "9"), "the comparative ranking layer (MAE)", _averages("chl", "d2c"), per_split=True),
    **_on_both(("10", "11"), "other authors' methods (MAE)", _averages("d2c")),
    **_on_both(("aug", "aug-webface"), "more parameters alone (MAE)", _averages("base", "base_aug", "chl")),
    **_on_both(("l2", "l2-webface"), "L1 against L2 (MAE)", _averages("chl", "chl_l2")),
    **_on_both(
        ("beta", "beta-webface"),
        "the rank loss's weight (validation MAE)",
        {METHODS[name].label: {"Validation": source(name)} for name in BETA_METHODS.values()},
    ),
    "I": Table(
        "four trunks, by classification and by regression",
        "imdb_wiki",
        {
            f"{label}, {analysis}": _ito_row(f"age_{kind}-{trunk}", f"gender_{kind}-{trunk}", f"age_{kind}-{trunk}")
            for trunk, label in ITO_TRUNKS.items()
            for analysis, kind in (("classification", "cls"), ("regression", "reg"))
        },
        has_baseline=False,
    ),
    "II": Table(
        "single-task against multi-task learning",
        "imdb_wiki",
        {"WRN + STL": _ito_row(WRN_AGE, WRN_GENDER, WRN_AGE, WRN_GENDER), "WRN + DMTL": _ito_row(DMTL, DMTL, DMTL)},
    ),
}


def _figure(title: str, role: str | None, kind: str, *names: str) -> Figure:
    return Figure(title, role, kind, tuple(METHODS[name] for name in names))


FIGURES = {
    "fig5": _figure("D2C Figure 5: the rank loss for each target", None, "rank_loss"),
    "fig7": _figure("D2C Figure 7: faces before and after framing", "morph2", "framing"),
    "fig7-webface": _figure("D2C Figure 7: faces before and after framing", "webface", "framing"),
    "fig8": _figure(
        "D2C Figure 8: validation MAE with L1 and L2 losses", "webface", "validation", "chl-val", "chl_l2-val"
    ),
    "fig9": _figure("D2C Figure 9: training age loss", "morph2", "training", "chl", "d2c"),
    "fig10": _figure("D2C Figure 10: training age loss", "webface", "training", "chl", "d2c"),
    "fig11": _figure(
        "D2C Figure 11: pairs that Net_{CHL} orders wrongly and Net_{D2C} rightly", "morph2", "pairs", "chl", "d2c"
    ),
    "fig12": _figure("D2C Figure 12: validation MAE by β", "morph2", "beta", *BETA_METHODS.values()),
    "fig13": _figure("D2C Figure 13: validation MAE by β", "webface", "beta", *BETA_METHODS.values()),
    "ito-fig4": _figure("Ito Figure 4: right and wrong estimates", "imdb_wiki", "examples", WRN_AGE, WRN_GENDER),
}

EXHIBITS: dict[str, Table | Figure] = {**TABLES, **FIGURES}
# The same experiments as others, on the paper's second dataset.
REPEATS = {name for name, exhibit in EXHIBITS.items() if exhibit.role == "webface"} - {"fig8"}
