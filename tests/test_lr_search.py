"""The search for a method's lr, on validation faces."""

import json

import numpy as np
import pytest
from support import ROOT, d2c, refusal

from d2c.studies.lr_search import best_lr, rates_to_try
from d2c.studies.results import TUNING, Result


def test_an_lr_is_chosen_on_validation_and_a_validation_study_scores_no_test_face(caffe, small, tmp_path):
    text = f"[methods.A]\nnet = 'base'\ntrunk = '{ROOT}/examples/my_trunk.py'\nvalidation = true\n"
    (tmp_path / "study.toml").write_text(text + "tune_lr = [1e-9, 1e-3, 1e9]\ntune_share = 0.5\n")
    command = ("study --seeds 1 --max-iter 20 --batch-size 4", tmp_path / "study.toml", "--data", small)
    d2c(*command, "--out", tmp_path / "out")
    results = {path.stem: json.loads(path.read_text()) for path in tmp_path.glob("out/results/*")}
    assert results["A-holdout-rate0.001"]["spec"]["schedule"]["max_iter"] == 10
    assert results["A-holdout-seed0"]["spec"]["solver"]["lr"] == 1e-3
    assert all(name.startswith("validation_") for result in results.values() for name in result["scores"])
    assert "validation_mae" in results["A-holdout-seed0"]["scores"]


def test_the_command_line_gives_each_method_its_own_search_which_goes_past_the_edge(caffe, small, tmp_path):
    text = f"[settings]\ntrunk = '{ROOT}/examples/my_trunk.py'\n[methods.A]\nnet = 'base'\ntune_lr = [1]\n"
    (tmp_path / "study.toml").write_text(text + "[methods.B]\nnet = 'chl'\ntune_on = 'A'\n")
    command = ("study --seeds 1 --max-iter 8 --batch-size 4", tmp_path / "study.toml", "--data", small)
    command += ("--out", tmp_path / "out", "--set")
    assert "tune_lr.0" in refusal(*command, "tune_lr=[-1]")
    assert "either an lr or tune_lr" in refusal(*command, "tune_lr=[1]", "lr=1")
    d2c(*command, "tune_lr=[1e-3,1e9]", "tune_share=0.5")
    for name in "AB":
        tried = [json.loads(path.read_text()) for path in tmp_path.glob(f"out/results/{name}-holdout-rate*")]
        errors = {one["spec"]["solver"]["lr"]: one["scores"].get("validation_mae", np.inf) for one in tried}
        trained = json.loads((tmp_path / f"out/results/{name}-holdout-seed0.json").read_text())["spec"]
        assert {3e-4, 1e-3, 1e9} <= errors.keys() and 1 not in errors
        assert trained["solver"]["lr"] == min(sorted(errors), key=errors.get)
        assert {one["spec"]["schedule"]["max_iter"] for one in tried} == {4}
        remark = " (at the edge of those tried)" if trained["solver"]["lr"] == min(errors) else ""
        assert f"{trained['solver']['lr']:g}{remark} for {name}" in (tmp_path / "out/report.md").read_text()


def test_no_test_stops_after_the_search_and_the_full_study_goes_on_from_it(caffe, small, tmp_path):
    text = f"[settings]\ntrunk = '{ROOT}/examples/my_trunk.py'\nnet = 'base'\n"
    text += "[methods.A]\ntune_lr = [1e-3, 1e9]\ntune_share = 1\n[methods.B]\nvalidation = true\n"
    (tmp_path / "study.toml").write_text(text)
    command = ("study --seeds 1 --max-iter 20 --batch-size 4", tmp_path / "study.toml", "--data", small)
    command += ("--out", tmp_path / "out")
    output = d2c(*command, "--no-test")
    results = {path.stem: Result.read(path) for path in tmp_path.glob("out/results/*")}
    assert "B-holdout-seed0" in results and not list(tmp_path.glob("out/*/A-holdout-seed0*"))
    assert all(name.startswith("validation_") for result in results.values() for name in result.scores)
    searched = [result for name, result in results.items() if name.startswith("A") and result.scores]
    errors = {result.spec["solver"]["lr"]: result.scores["validation_mae"] for result in searched}
    assert f"takes lr {min(sorted(errors), key=errors.get):g}: validation MAE" in output
    assert f"{errors[0.001]:.3f} at 0.001, diverged at 1e+09" in output
    assert "0 runs to do, 1 finished" in d2c(*command, "--no-test --dry-run")
    written = {path: path.stat().st_mtime_ns for path in tmp_path.glob("out/results/*")}
    d2c(*command)
    assert "mae" in Result.read(tmp_path / "out/results/A-holdout-seed0.json").scores
    assert all(path.stat().st_mtime_ns == stamp for path, stamp in written.items())


def short_run(mae, loss=1.0):
    return Result(TUNING, 0, {}, scores={} if mae is None else {"validation_mae": mae}, validation_loss=loss)


@pytest.mark.parametrize(
    ("grid", "optimum", "expected"),
    [
        ([1e-3, 3e-3, 1e-2], 3e-3, []),
        ([1e-3, 3e-3], 1e-3, [3e-4]),
        ([1e-3, 3e-3], 1e-2, [1e-2, 3e-2]),
        ([2e-3, 5e-3], 1e3, [1e-2, 3e-2, 0.1]),
        ([1e-3], 1, []),
    ],
)
def test_the_search_goes_on_until_its_best_lr_is_enclosed_or_three_more_are_tried(grid, optimum, expected):
    assert rates_to_try(grid, lambda lr: short_run(abs(np.log(lr / optimum)))) == grid + expected


def test_the_search_waits_for_results_and_turns_down_when_all_diverge():
    assert rates_to_try([1, 3], {1: short_run(5)}.get) == [1, 3]
    assert rates_to_try([1, 3], dict.fromkeys([1, 3], short_run(None, None)).get) == [1, 3, 0.3]


def test_the_best_lr_has_the_least_mae_or_without_ages_the_least_loss():
    assert best_lr({1: short_run(6, loss=1), 2: short_run(5, loss=2), 3: short_run(None, None)}) == 2
    assert best_lr({1: short_run(None, loss=2), 2: short_run(None, loss=1), 3: short_run(None, None)}) == 2
