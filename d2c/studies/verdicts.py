"""Each claim of the papers, judged on a study's results."""

from collections.abc import Collection
from dataclasses import dataclass

from d2c.studies.catalog import ROLES, SECONDS, Source
from d2c.studies.claims import CLAIMS, Claim
from d2c.studies.definition import Method
from d2c.studies.published import is_comparable, published_change
from d2c.studies.scores import any_collapsed, difference, engines_of, setting, total_seconds
from d2c.studies.sheets import Cell, Change, Column, Number, Sheet
from d2c.studies.statistics import Difference, difference_of_values, verdict
from d2c.studies.study import ON, Study

CONFOUNDED, COLLAPSED = "confounded", "collapsed"
# Why a difference says nothing about its claim.
_REASONS = {
    CONFOUNDED: "Confounded: the two sides were trained on different engines or precisions, or timed apart.",
    COLLAPSED: "Collapsed: a run predicts a constant, so the difference measures a failed training.",
}


@dataclass(frozen=True)
class Judgement:
    claim: Claim
    difference: Difference
    published: float | None  # the paper's relative difference
    outcome: str


def source_difference(study: Study, key: str, first: Source, second: Source) -> Difference | None:
    """In error or in time, so that less is better."""
    if first.metric == SECONDS:
        a, b = (total_seconds(study, key, one.methods) for one in (first, second))
        count = min(len(a), len(b))
        return difference_of_values(a[:count], b[:count]) if count else None
    metric = "gender_error" if first.metric == "gender_accuracy" else first.metric
    return difference(study, key, first.methods[0], second.methods[0], metric)


def is_confounded(study: Study, key: str, first: Source, second: Source) -> bool:
    methods = first.methods + second.methods
    if first.metric == SECONDS:
        return study.timed_apart((key, method) for method in methods)
    # No study can come to mix engines or precisions, but a stored one may.
    return len(engines_of(study, key, methods)) > 1


def _judge(study: Study, key: str, claim: Claim) -> Judgement | None:
    if (found := source_difference(study, key, claim.first, claim.second)) is None:
        return None
    paper = published_change(claim.role, claim.first, claim.second)
    metric = claim.first.metric
    if is_confounded(study, key, claim.first, claim.second):
        outcome = CONFOUNDED
    elif metric != SECONDS and any_collapsed(study, key, claim.methods, metric):
        outcome = COLLAPSED
    else:
        outcome = verdict(found, claim.margin, paper)
    return Judgement(claim, found, paper, outcome)


def judge_claims(study: Study, shown: Collection[tuple[str, Method]]) -> dict[str, list[Judgement]]:
    """By dataset, for those of real faces: the claims about the methods that are shown."""
    judged: dict[str, list[Judgement]] = {}
    for claim in CLAIMS:
        key = study.key_of(claim.role)
        if key is None or study.datasets[key]["synthetic"] or (key == ON and claim.role == "webface"):
            continue
        is_shown = all((key, method) in shown for method in claim.methods)
        if is_shown and (judgement := _judge(study, key, claim)):
            judged.setdefault(key, []).append(judgement)
    return judged


def judged_methods(judgements: list[Judgement]) -> list[Method]:
    return list(dict.fromkeys(method for one in judgements for method in one.claim.methods))


def _row(one: Judgement) -> list[Cell]:
    is_time = one.claim.first.metric == SECONDS
    return [
        one.claim.text,
        one.outcome,
        Change(one.difference, 4 if is_time else 2),
        "" if is_time else Number(one.difference.seeds, 0),
        Number(100 * one.difference.relative, 1, signed=True),
        "" if one.published is None else Number(100 * one.published, 1, signed=True),
    ]


def verdict_sheet(study: Study, key: str, judgements: list[Judgement]) -> Sheet:
    sentences = [
        setting(study, key, judged_methods(judgements)),
        "Differences are in error (years of age, points of gender) or seconds, so a gain is below 0.",
    ]
    if key == ON or not is_comparable(study, key):
        papers = " and ".join(dict.fromkeys(ROLES[one.claim.role] for one in judgements))
        sentences.append(f"The verdicts are for this setting. The published changes are quoted, from {papers}.")
    outcomes = {one.outcome for one in judgements}
    sentences += [reason for outcome, reason in _REASONS.items() if outcome in outcomes]
    titles = ("Claim", "Verdict", "Difference [95% interval]", "Seeds", "Our change (%)", "Published change (%)")
    title = f"Verdicts on {study.datasets[key]['name']}"
    return Sheet(f"verdicts_{key}", title, " ".join(sentences), list(map(Column, titles)), list(map(_row, judgements)))
