"""The papers' claims, as data. Each is one comparison."""

from dataclasses import dataclass
from itertools import combinations

from d2c.studies.catalog import BETA_METHODS, DMTL, ITO_TRUNKS, MISSING, SECONDS, WRN_AGE, WRN_GENDER, Source, source
from d2c.studies.definition import Method
from d2c.studies.scores import TRAINING_MAE

# Fixed before any run: about the least gain that either paper presents as one (0.08 to 0.11 years).
MARGIN = 0.1
# In points of accuracy: about three times the loss that Ito et al. accept for DMTL (0.32).
GENDER_MARGIN = 1.0


@dataclass(frozen=True)
class Claim:
    """The first errs less, or takes less time; or, with a margin, the two differ by less than it."""

    text: str
    role: str
    first: Source
    second: Source
    margin: float | None = None

    @property
    def methods(self) -> tuple[Method, ...]:
        return self.first.methods + self.second.methods


def _claim(role: str, text: str, first: str, second: str, metric: str = "mae", margin: float | None = None) -> Claim:
    return Claim(text, role, source(first, metric=metric), source(second, metric=metric), margin)


def _d2c_claims(role: str) -> list[Claim]:
    fewest, most = min(MISSING), max(MISSING)
    with_rank = [beta for beta in BETA_METHODS if beta]
    return [
        _claim(role, "CHL beats base", "chl", "base"),
        *(_claim(role, f"CHL beats base at T = {t}", f"chl-T{t}", f"base-T{t}") for t in MISSING),
        *(
            _claim(role, f"{name} errs less at T = {most} than at T = {fewest}", f"{net}-T{most}", f"{net}-T{fewest}")
            for net, name in (("base", "Base"), ("chl", "CHL"))
        ),
        _claim(role, "The gain is not from parameters: CHL beats Aug", "chl", "base_aug"),
        _claim(role, f"Aug is within {MARGIN} years of base", "base_aug", "base", margin=MARGIN),
        _claim(role, "L1 beats L2", "chl", "chl_l2"),
        _claim(role, "CHL beats LDL", "chl", "ldl"),
        _claim(role, "LDL beats CLC", "ldl", "clc"),
        _claim(role, "D2C beats CHL", "d2c", "chl"),
        _claim(role, "D2C ends at a lower training loss than CHL", "d2c", "chl", TRAINING_MAE),
        *(_claim(role, f"β = {beta:g} beats β = 0", BETA_METHODS[beta], BETA_METHODS[0]) for beta in with_rank),
        *(
            _claim(
                role,
                f"β = {a:g} is within {MARGIN} years of β = {b:g}",
                BETA_METHODS[a],
                BETA_METHODS[b],
                "mae",
                MARGIN,
            )
            for a, b in combinations(with_rank, 2)
        ),
    ]


def _ito_claims(role: str) -> list[Claim]:
    others = {trunk: name for trunk, name in ITO_TRUNKS.items() if trunk != "wrn16_8"}
    return [
        *(
            _claim(role, f"Regression beats classification for age on {name}", f"age_reg-{trunk}", f"age_cls-{trunk}")
            for trunk, name in ITO_TRUNKS.items()
        ),
        *(_claim(role, f"WRN beats {name} for age", WRN_AGE, f"age_reg-{trunk}") for trunk, name in others.items()),
        *(
            _claim(role, f"WRN beats {name} for gender", WRN_GENDER, f"gender_cls-{trunk}", "gender_accuracy")
            for trunk, name in others.items()
        ),
        _claim(role, "DMTL helps age", DMTL, WRN_AGE),
        _claim(
            role,
            f"DMTL keeps gender accuracy within {GENDER_MARGIN:g} point",
            DMTL,
            WRN_GENDER,
            "gender_accuracy",
            GENDER_MARGIN,
        ),
        Claim(
            "DMTL is faster than two nets",
            role,
            source(DMTL, metric=SECONDS),
            source(WRN_AGE, WRN_GENDER, metric=SECONDS),
        ),
    ]


CLAIMS = [*_d2c_claims("morph2"), *_d2c_claims("webface"), *_ito_claims("imdb_wiki")]
