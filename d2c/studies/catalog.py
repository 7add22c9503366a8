"""Every table, figure and claim of both papers, as data. The papers' own numbers are in data/published.json."""

from dataclasses import dataclass, field
from itertools import combinations

ROLES = {"morph2": "MORPH II", "webface": "WebFace", "imdb_wiki": "IMDB-WIKI"}
BETAS = (0, 0.25, 0.5, 1)
MISSING = (6, 5, 4)
ITO_TRUNKS = {"alexnet64": "AlexNet", "vgg16": "VGG-16", "resnet152": "ResNet-152", "wrn16_8": "WRN-16-8"}
ITO_RATES = (0.03, 0.01, 0.003, 0.001)
# Fixed before any run: about the least gain that either paper presents as one (0.08 to 0.11 years).
MARGIN = 0.1


@dataclass(frozen=True)
class Arm:
    """One configuration, trained once per split and seed."""

    net: str
    trunk: str | None = None  # Ito's nets only
    beta: float | None = None
    missing: int | None = None
    validated: bool = False  # hold out the validation faces, and use the first split only

    @property
    def name(self) -> str:
        beta = None if self.beta is None else f"beta{self.beta:g}"
        return "-".join(
            filter(
                None, [self.net, self.trunk, beta, f"T{self.missing}" if self.missing else "", "val" * self.validated]
            )
        )


@dataclass(frozen=True)
class Cell:
    arms: tuple[Arm, ...]  # several only for times, which add up
    metric: str = "mae"


@dataclass(frozen=True)
class Table:
    title: str
    role: str
    rows: dict[str, dict[str, Cell]] = field(default_factory=dict)
    per_split: bool = False  # a column for each split goes before "Average"
    twin: bool = False  # the same experiment as another, on the paper's second dataset


@dataclass(frozen=True)
class Figure:
    title: str
    role: str | None
    kind: str
    arms: dict[str, Arm] = field(default_factory=dict)
    twin: bool = False


@dataclass(frozen=True)
class Claim:
    """The first of each pair is better; or, with a margin, the two differ by less than it."""

    text: str
    role: str
    pairs: tuple[tuple[Arm, Arm], ...]
    metric: str = "mae"
    margin: float | None = None
    twin: bool = False


_NETS = {"base": "Net_base", "base_aug": "Net_base^Aug", "chl": "Net_CHL", "chl_l2": "Net_CHL^L2"}
_NETS |= {"clc": "Net_CLC", "ldl": "Net_LDL", "d2c": "Net_D2C"}
_BETA_ARMS = {beta: Arm("d2c", beta=beta, validated=True) for beta in BETAS}
_CHL_AND_D2C = {_NETS[net]: Arm(net) for net in ("chl", "d2c")}


def _averages(*nets: str) -> dict[str, dict[str, Cell]]:
    return {_NETS[net]: {"Average": Cell((Arm(net),))} for net in nets}


def _on_both(
    names: tuple[str, str], title: str, rows: dict[str, dict[str, Cell]], per_split: bool = False
) -> dict[str, Table]:
    return {
        name: Table(title, role, rows, per_split, role == "webface") for name, role in zip(names, ROLES, strict=False)
    }


def _ito_row(age: Arm, gender: Arm, timed: tuple[Arm, ...]) -> dict[str, Cell]:
    return {
        "Gender accuracy (%)": Cell((gender,), "gender_accuracy"),
        "Age MAE": Cell((age,)),
        "Time (s)": Cell(timed, "seconds"),
    }


_WRN_AGE, _WRN_GENDER, _DMTL = (Arm(net, "wrn16_8") for net in ("age_reg", "gender_cls", "dmtl"))

TABLES = {
    "1": Table("images in S1, S2 and S3", "morph2"),
    **_on_both(("2", "3"), "the cumulative hidden layer (MAE)", _averages("base", "chl"), per_split=True),
    **_on_both(
        ("4", "5"),
        "missing ages (MAE)",
        {_NETS[net]: {f"T = {t}": Cell((Arm(net, missing=t),)) for t in MISSING} for net in ("base", "chl")},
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
        {f"beta = {beta:g}": {"Validation": Cell((arm,), "validation_mae")} for beta, arm in _BETA_ARMS.items()},
    ),
    "I": Table(
        "four trunks, by classification and by regression",
        "imdb_wiki",
        {
            f"{label}, {analysis}": _ito_row(
                Arm(f"age_{kind}", trunk), Arm(f"gender_{kind}", trunk), (Arm(f"age_{kind}", trunk),)
            )
            for trunk, label in ITO_TRUNKS.items()
            for analysis, kind in (("classification", "cls"), ("regression", "reg"))
        },
    ),
    "II": Table(
        "single-task against multi-task learning",
        "imdb_wiki",
        {
            "WRN + STL": _ito_row(_WRN_AGE, _WRN_GENDER, (_WRN_AGE, _WRN_GENDER)),
            "WRN + DMTL": _ito_row(_DMTL, _DMTL, (_DMTL,)),
        },
    ),
}

_BY_BETA = {f"{beta:g}": arm for beta, arm in _BETA_ARMS.items()}
FIGURES = {
    "fig5": Figure("D2C Figure 5: the rank loss for each target", None, "rank_loss"),
    "fig7": Figure("D2C Figure 7: faces before and after framing", "morph2", "sheet"),
    "fig7-webface": Figure("D2C Figure 7: faces before and after framing", "webface", "sheet", twin=True),
    "fig8": Figure(
        "D2C Figure 8: validation MAE with L1 and L2 losses",
        "webface",
        "validation",
        {_NETS[net]: Arm(net, validated=True) for net in ("chl", "chl_l2")},
    ),
    "fig9": Figure("D2C Figure 9: training age loss", "morph2", "training", _CHL_AND_D2C),
    "fig10": Figure("D2C Figure 10: training age loss", "webface", "training", _CHL_AND_D2C, twin=True),
    "fig11": Figure(
        "D2C Figure 11: pairs that Net_CHL orders wrongly and Net_D2C rightly", "morph2", "pairs", _CHL_AND_D2C
    ),
    "fig12": Figure("D2C Figure 12: validation MAE by beta", "morph2", "beta", _BY_BETA),
    "fig13": Figure("D2C Figure 13: validation MAE by beta", "webface", "beta", _BY_BETA, twin=True),
    "ito-fig4": Figure(
        "Ito Figure 4: right and wrong estimates", "imdb_wiki", "examples", {"age": _WRN_AGE, "gender": _WRN_GENDER}
    ),
}


def _d2c_claims(role: str) -> list[Claim]:
    def claim(text: str, *pairs: tuple[Arm, Arm], metric: str = "mae", margin: float | None = None) -> Claim:
        return Claim(text, role, pairs, metric, margin, twin=role == "webface")

    chl, base = Arm("chl"), Arm("base")
    without, *with_rank = _BETA_ARMS.values()
    return [
        claim("CHL beats base", (chl, base)),
        claim("CHL beats base at every T", *((Arm("chl", missing=t), Arm("base", missing=t)) for t in MISSING)),
        claim("The gain is not from parameters: CHL beats Aug", (chl, Arm("base_aug"))),
        claim("The extra layer alone changes little", (Arm("base_aug"), base), margin=MARGIN),
        claim("L1 beats L2", (chl, Arm("chl_l2"))),
        claim("CHL beats LDL, which beats CLC", (chl, Arm("ldl")), (Arm("ldl"), Arm("clc"))),
        claim("D2C beats CHL", (Arm("d2c"), chl)),
        claim(
            "Every beta above 0 beats 0 on validation", *((arm, without) for arm in with_rank), metric="validation_mae"
        ),
        claim("Above 0, beta matters little", *combinations(with_rank, 2), metric="validation_mae", margin=MARGIN),
    ]


_OTHER_TRUNKS = [trunk for trunk in ITO_TRUNKS if trunk != "wrn16_8"]
CLAIMS = [
    *_d2c_claims("morph2"),
    *_d2c_claims("webface"),
    Claim(
        "Regression beats classification for age",
        "imdb_wiki",
        tuple((Arm("age_reg", t), Arm("age_cls", t)) for t in ITO_TRUNKS),
    ),
    Claim("WRN is best for age", "imdb_wiki", tuple((_WRN_AGE, Arm("age_reg", t)) for t in _OTHER_TRUNKS)),
    Claim(
        "WRN is best for gender",
        "imdb_wiki",
        tuple((_WRN_GENDER, Arm("gender_cls", t)) for t in _OTHER_TRUNKS),
        "gender_error",
    ),
    Claim("DMTL helps age", "imdb_wiki", ((_DMTL, _WRN_AGE),)),
]


def arms_of(exhibit: Table | Figure) -> list[Arm]:
    if isinstance(exhibit, Figure):
        return list(exhibit.arms.values())
    return [arm for row in exhibit.rows.values() for cell in row.values() for arm in cell.arms]
