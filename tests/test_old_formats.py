"""What the first release stored opens with the same numbers."""

import json
import shutil

import pytest
from support import d2c, d2c_json, finish, refusal, sides_of, start

from d2c import stored
from d2c.caffe.schema import SolverState
from d2c.errors import UserError
from d2c.files import read_csv
from d2c.runs.curves import Curves
from d2c.runs.folder import RunFolder

pytestmark = pytest.mark.usefixtures("caffe")
NUMBERS = ("iteration", "count", "mae", "cs5", "constant_mae", "gender_accuracy", "cumulative_score")


def assert_scores_as_released(model, released, name):
    now = d2c_json("evaluate", model, "--data", released / "data")
    then = json.loads((released / f"{name}.json").read_text())
    for number in NUMBERS:
        assert now[number] == pytest.approx(then[number], rel=1e-3), number


def test_a_finished_run_and_its_dataset(released):
    assert_scores_as_released(released / "finished", released, "finished")


def test_a_finished_run_can_be_continued(released):
    assert "Trained 45" in d2c("train --max-iter 45 --resume", released / "finished", "--data", released / "data")
    assert_scores_as_released(released / "finished/snapshots/net_iter_40.caffemodel", released, "finished")


def test_an_interrupted_run_without_its_curves_keeps_its_snapshot(released):
    (released / "interrupted/curves.jsonl").unlink()
    assert "Put it back" in refusal("train --resume", released / "interrupted", "--data", released / "data")
    assert list(released.glob("interrupted/snapshots/*.caffemodel"))


def test_a_plain_caffe_snapshot(released):
    assert_scores_as_released(released / "plain/snapshots/net_iter_20.caffemodel", released, "plain")


def test_an_export(released):
    now = d2c_json(
        "predict --aligned", released / "model.onnx", *sorted(released.glob("synthetic_faces/face_0000[0-2].jpg"))
    )
    then = json.loads((released / "predicted.json").read_text())
    assert [face["age"] for face in now] == pytest.approx([face["age"] for face in then], rel=1e-4)


@pytest.mark.parametrize("same_command", [True, False])
def test_an_interrupted_run_goes_on_as_the_unbroken_one_did_and_finishes(released, same_command):
    options = ("--max-iter 300 --batch-size 4 --window 10 --net", released / "tiny.py", "--out")
    d2c("train --data", released / "data", *(options if same_command else ["--resume"]), released / "interrupted")
    run = RunFolder(released / "interrupted")
    # Later on, another machine's rounding has grown enough to move a plateau.
    now, then = (
        [step.outputs["loss"] for step in curves.steps[:80]]
        for curves in (run.read_curves(), Curves(released / "unbroken.jsonl"))
    )
    assert now == pytest.approx(then, rel=1e-3)
    assert run.final_model() and run.read_curves().steps[-1].lr < 1e-3


def test_a_study_has_the_same_cells_and_trains_nothing_again(released):
    def cells():
        return [(row[""], row["Average (ours)"][:12]) for row in read_csv(released / "study/tables/table_2.csv")]

    then = cells()
    shutil.rmtree(released / "study/tables")
    options = ("--tables 2 --seeds 2 --max-iter 4 --batch-size 4 --on", released / "data", "--out", released / "study")
    assert "finished" not in d2c("reproduce", *options)
    assert cells() == then
    assert "trained on caffe, not torch" in refusal("reproduce --engine torch", *options)


def test_a_studys_further_seeds_keep_the_schedule_that_it_began_with(released):
    d2c(
        "reproduce --tables 2 --seeds 3 --max-iter 4 --batch-size 4 --on",
        released / "data",
        "--out",
        released / "study",
    )
    schedule = stored.read("result", released / "study/results/base-holdout-seed2.json")["spec"]["schedule"]
    assert (schedule["policy"], schedule["drops"]) == ("plateau", [0.8, 0.95])


def test_a_later_format_is_refused_by_name(tmp_path):
    (tmp_path / "run.json").write_text(json.dumps({"format": stored.VERSIONS["run"] + 1}))
    with pytest.raises(UserError, match="Upgrade d2c"):
        stored.read("run", tmp_path / "run.json")


def test_a_rebuilt_dataset_keeps_the_released_sides_and_its_runs(released):
    before = sides_of(released / "data")
    d2c("make-lmdb --aligned --profile small", released / "synthetic_faces", "--out", released / "data")
    assert sides_of(released / "data") == before
    assert d2c_json("evaluate", released / "finished")["leaked"] == 0


def test_a_child_of_a_released_model_knows_its_parents_faces(released):
    seen = {file for file, part in sides_of(released / "data").items() if part != "test"}
    d2c("make-lmdb --aligned --profile small --seed 3", released / "synthetic_faces", "--out", released / "new")
    options = ("--max-iter 2 --batch-size 4 --net", released / "tiny.py", "--data", released / "new")
    d2c("train", *options, "--weights", released / "finished", "--out", released / "child")
    shutil.rmtree(released / "data")
    tested = {file for file, part in sides_of(released / "new").items() if part == "test"}
    assert d2c_json("evaluate", released / "child")["leaked"] == len(seen & tested) > 0


def test_plain_caffe_resumes_a_released_snapshot_on_a_net_generated_today(released):
    options = ("--max-iter 22 --batch-size 4 --window 10 --net", released / "tiny.py", "--data", released / "data")
    d2c("make-prototxt", *options, "--out", released / "today")
    state = SolverState.FromString((released / "plain/snapshots/net_iter_20.solverstate").read_bytes())
    state.learned_net = str(released / "plain/snapshots/net_iter_20.caffemodel")
    (released / "moved.solverstate").write_bytes(state.SerializeToString())
    finish(
        start("caffe", "train -solver", released / "today/solver.prototxt", "-snapshot", released / "moved.solverstate")
    )
    scores = d2c_json("evaluate", released / "today/snapshots")
    assert (scores["iteration"], scores["leaked"]) == (22, 0)
