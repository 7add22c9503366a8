"""Each claim of the papers, judged on a study's results."""

from dataclasses import dataclass
from typing import Any

from d2c.studies.catalog import CLAIMS, Arm, Claim
from d2c.studies.figures import plot
from d2c.studies.statistics import Difference, paired_difference, verdict
from d2c.studies.study import ON, Study
from d2c.studies.tables import NOT_RUN, Sheet, is_comparable, setting


@dataclass(frozen=True)
class Judgement:
    claim: Claim
    differences: dict[str, Difference | None]  # by the names of the two arms

    @property
    def outcome(self) -> str:
        found = list(filter(None, self.differences.values()))
        if len(found) < len(self.differences):
            return "unresolved" if found else NOT_RUN
        return verdict(found, self.claim.margin)


def _difference(study: Study, claim: Claim, pair: tuple[Arm, Arm]) -> Difference | None:
    first, second = (study.results(claim.role, arm) for arm in pair)
    seeds = sorted(first.keys() & second.keys())
    sides = ([[result["buckets"][claim.metric] for result in side[seed]] for seed in seeds] for side in (first, second))
    return paired_difference(*sides) if seeds else None


def judge_claims(study: Study) -> dict[str, list[Judgement]]:
    """By dataset, for those of real faces."""
    judged: dict[str, list[Judgement]] = {}
    for claim in CLAIMS:
        key = study.key_of(claim.role)
        if key and not study.datasets[key]["synthetic"] and not (claim.twin and key == ON):
            differences = {f"{a.name} less {b.name}": _difference(study, claim, (a, b)) for a, b in claim.pairs}
            judged.setdefault(key, []).append(Judgement(claim, differences))
    return judged


def verdict_sheet(study: Study, key: str, judgements: list[Judgement]) -> Sheet:
    rows = [
        [
            one.claim.text + (f" (margin {one.claim.margin} years)" if one.claim.margin else ""),
            one.outcome,
            "; ".join(f"{pair}: {found or NOT_RUN}" for pair, found in one.differences.items())
            * (one.outcome != NOT_RUN),
        ]
        for one in judgements
    ]
    caption = f"{setting(study, key)}."
    if key == ON or not is_comparable(study, key):
        caption += " They judge the claims in this setting, not the papers' own."
    header = ["Claim", "Verdict", "Difference in error [95% interval]"]
    return Sheet(f"verdicts_{key}", f"Verdicts on {study.datasets[key]['name']}", caption, header, rows)


def verdict_plot(study: Study, key: str, judgements: list[Judgement]) -> bytes | None:
    """The claimed gains in age error that have an interval."""
    rows = {
        pair: found
        for one in judgements
        if not one.claim.margin and one.claim.metric != "gender_error"
        for pair, found in one.differences.items()
        if found and found.seeds > 1
    }

    def draw(axes: Any) -> None:
        for row, found in enumerate(rows.values()):
            colour = {"holds": "C2", "contradicted": "C3"}.get(verdict([found]), "grey")
            axes.errorbar(found.mean, row, xerr=found.interval()[1] - found.mean, fmt="o", color=colour)
        axes.axvline(0, color="black", linewidth=0.8)
        axes.set_yticks(range(len(rows)), list(rows))
        axes.set_ylim(len(rows) - 0.5, -0.5)
        about = study.datasets[key]
        axes.set_title(f"{about['name']}, {about['protocol']} split, {about['profile']} profile", parse_math=False)

    label = "difference in MAE, with its 95% interval; the papers claim below 0"
    return plot(draw, label, "", (8.5, 1.2 + 0.25 * len(rows))) if rows else None
