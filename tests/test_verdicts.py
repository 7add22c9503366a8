"""Differences that say nothing about their claim. The results are our committed ones, with the fault put in."""

import json
import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from support import ROOT

from d2c import stored
from d2c.datasets.records import FEMALE, MALE
from d2c.scoring.metrics import score
from d2c.serving.estimator import Estimates
from d2c.studies.catalog import DMTL, METHODS, WRN_AGE, WRN_GENDER
from d2c.studies.definition import read_definition
from d2c.studies.own_report import own_report
from d2c.studies.results import Result
from d2c.studies.study import ON, Study
from d2c.studies.verdicts import judge_claims, verdict_sheet

RESULTS = ROOT / "docs/results"
FACES = [SimpleNamespace(age=age, gender=FEMALE if age % 2 else MALE, race="") for age in range(20, 60)]
AGES = np.array([face.age for face in FACES], float)
GENDERS = np.array([face.gender == FEMALE for face in FACES], float)


@pytest.fixture
def study(tmp_path):
    (tmp_path / "results").mkdir()
    for path in RESULTS.glob("results/*-seed[012].json"):
        shutil.copy(path, tmp_path / "results")
    shutil.copy(RESULTS / "study.json", tmp_path)
    return Study(tmp_path)


def store(study, name, like, age=None, female=None):
    """Three seeds of a method, with the errors of another and the scores of these estimates."""
    scores = score(FACES, Estimates(age, None, female), 40)
    for seed in range(3):
        result = Result.read(study.result_path(f"{like}-given-seed{seed}"))
        buckets = {"mae": result.buckets["mae"], "gender_error": result.buckets["mae"]}
        replace(result, scores=scores, buckets=buckets).write(study.result_path(f"{name}-given-seed{seed}"))


def judgements(study):
    return judge_claims(study, [(ON, method) for method in METHODS.values()])[ON]


def claims_with(outcome, study):
    return [one.claim.text for one in judgements(study) if one.outcome == outcome]


def test_a_claim_whose_sides_ran_on_different_engines_is_confounded(study):
    path = study.result_path("base-given-seed0")
    replace(Result.read(path), engines={"caffe": "Caffe"}).write(path)
    assert claims_with("confounded", study) == ["CHL beats base"]


@pytest.mark.parametrize(("taken", "expected"), [("2020-01-01", "holds"), ("2020-01-02", "confounded")])
def test_times_are_compared_only_if_they_were_taken_together(study, taken, expected):
    for name, when in ((WRN_AGE, "2020-01-01"), (WRN_GENDER, "2020-01-01"), (DMTL, taken)):
        stored.write("timing", study.timing_path(ON, METHODS[name]), {"seconds": [1.0, 1.1, 1.2], "taken": when})
    (found,) = (one for one in judgements(study) if one.claim.text == "DMTL is faster than two nets")
    assert found.outcome == expected and found.difference.relative == pytest.approx(-0.5)


def test_a_caption_does_not_pass_off_a_later_choice_of_lr_as_that_of_the_runs(study):
    for path in RESULTS.glob("results/base-*-rate*.json"):
        shutil.copy(path, study.folder / "results")
    assert "0.003 for Net_{base}" in verdict_sheet(study, ON, judgements(study)).caption
    low, chosen = (study.result_path(f"base-given-rate{lr}") for lr in (0.001, 0.003))
    replace(Result.read(low), scores={"validation_mae": 1.0}).write(low)
    shutil.copy(chosen, study.result_path("base-given-rate0.0003"))
    assert "0.001 (but the runs shown had 0.003) for Net_{base}" in verdict_sheet(study, ON, judgements(study)).caption


def test_two_nets_that_predict_a_constant_are_not_found_equal(study):
    store(study, "base_aug", "base", age=AGES)
    assert "Aug is within 0.1 years of base" in claims_with("holds", study)
    for name in ("base", "base_aug"):
        store(study, name, "base", age=np.full_like(AGES, 40))
    assert claims_with("collapsed", study) == [
        "CHL beats base",
        "The gain is not from parameters: CHL beats Aug",
        "Aug is within 0.1 years of base",
    ]
    assert "predicts a constant" in verdict_sheet(study, ON, judgements(study)).caption


@pytest.mark.parametrize(
    ("age", "female", "expected"),
    [
        (AGES, GENDERS, []),
        (AGES, np.zeros_like(GENDERS), ["DMTL keeps gender accuracy within 1 point"]),
        (np.full_like(AGES, 40), GENDERS, ["DMTL helps age"]),
    ],
)
def test_a_net_of_two_tasks_can_collapse_in_one(study, age, female, expected):
    store(study, WRN_AGE, "base", age=AGES)
    store(study, WRN_GENDER, "base", female=GENDERS)
    store(study, DMTL, "chl", age=age, female=female)
    assert claims_with("collapsed", study) == expected


def test_a_collapsed_baseline_marks_each_comparison_with_it(study, tmp_path):
    store(study, "base", "base", age=np.full_like(AGES, 40))
    (tmp_path / "study.toml").write_text("[methods.base]\n[methods.chl]\n[methods.d2c]\nbaseline = 'chl'\n")
    report = own_report(study, read_definition(tmp_path / "study.toml"))
    entries = json.loads(report.other_files["tables/comparison.json"])["methods"]
    assert {entry["name"]: entry["collapsed"] for entry in entries} == {"base": True, "chl": True, "d2c": False}
    assert "collapsed" in [text.get_text() for text in report.drawings[0].figure.legends[0].get_texts()]
