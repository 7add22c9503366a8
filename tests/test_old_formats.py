"""What the first release stored opens with the same numbers."""

import json

import pytest
from support import d2c, d2c_json

from d2c import stored
from d2c.errors import UserError

pytestmark = pytest.mark.usefixtures("caffe")
NUMBERS = ("iteration", "count", "mae", "cs5", "constant_mae", "gender_accuracy", "cumulative_score")


def assert_scores_as_released(model, released, name):
    now = d2c_json("evaluate", model, "--data", released / "data")
    then = json.loads((released / f"{name}.json").read_text())
    for number in NUMBERS:
        assert now[number] == pytest.approx(then[number], rel=1e-3), number


def test_a_finished_run_and_its_dataset(released):
    assert_scores_as_released(released / "finished", released, "finished")


def test_a_plain_caffe_snapshot(released):
    assert_scores_as_released(released / "plain/snapshots/net_iter_20.caffemodel", released, "plain")


def test_an_export(released):
    now = d2c_json(
        "predict --aligned", released / "model.onnx", *sorted(released.glob("synthetic_faces/face_0000[0-2].jpg"))
    )
    then = json.loads((released / "predicted.json").read_text())
    assert [face["age"] for face in now] == pytest.approx([face["age"] for face in then], rel=1e-4)


def test_an_interrupted_run_ends_as_the_unbroken_one_did(released):
    options = ("--max-iter 300 --batch-size 4 --window 10 --net", released / "tiny.py", "--data", released / "data")
    d2c("train", *options, "--out", released / "interrupted")
    assert_scores_as_released(released / "interrupted", released, "unbroken")


def test_a_study(released):
    table = released / "study/tables/table_2.csv"
    then = table.read_text()
    table.unlink()
    d2c("reproduce --report-only --out", released / "study")
    assert table.read_text() == then


def test_a_later_format_is_refused_by_name(tmp_path):
    (tmp_path / "run.json").write_text(json.dumps({"format": stored.VERSIONS["run"] + 1}))
    with pytest.raises(UserError, match="Upgrade d2c"):
        stored.read("run", tmp_path / "run.json")
