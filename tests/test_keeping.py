"""Datasets, scores and exports are never lost, nor paired with what is not theirs."""

import json
import os
import shutil

import lmdb
import numpy as np
import pytest
from support import d2c, d2c_json, finish, read_rows, refusal, start, write_faces, write_labelled

from d2c.caffe.schema import Datum
from python_layers.face_store import FaceStore

BUILD = "make-lmdb --aligned --profile small"
BRIEFLY = "--net base --max-iter 2 --batch-size 4"


@pytest.fixture
def data(tmp_path):
    d2c(BUILD, write_labelled(tmp_path / "faces", 200), "--out", tmp_path / "data")
    return tmp_path / "data"


@pytest.fixture
def run(caffe, data, tmp_path):
    d2c("train", BRIEFLY, "--data", data, "--out", tmp_path / "run")
    return tmp_path / "run"


@pytest.fixture
def snapshots(caffe, data, tmp_path):
    d2c("make-prototxt", BRIEFLY, "--max-iter 10 --window 2 --data", data, "--out", tmp_path / "plain")
    finish(start("caffe", "train -solver", tmp_path / "plain/solver.prototxt"))
    return tmp_path / "plain/snapshots"


def test_another_dataset_is_moved_aside_and_its_runs_still_find_it(run, data, tmp_path):
    before = d2c_json("evaluate", run)
    assert "held another" not in d2c(BUILD, tmp_path / "faces/labels.csv", "--out", data)
    assert "held another dataset" in d2c(BUILD, write_labelled(tmp_path / "other", 20, start=300), "--out", data)
    assert d2c_json("evaluate", run) == before
    d2c(BUILD, write_labelled(tmp_path / "third", 20, start=400), "--replace --out", data)
    assert len(list(tmp_path.glob("data.*"))) == 1


@pytest.mark.parametrize("content", ['{"name": "mine"}', '{"format": 1}', '{"format": "coco"}', "[1]"])
def test_a_folder_with_someone_elses_dataset_json_is_left_alone(tmp_path, content):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/dataset.json").write_text(content)
    assert "not a dataset" in refusal(BUILD, write_labelled(tmp_path / "faces", 20), "--out", tmp_path / "out")
    assert (tmp_path / "out/dataset.json").read_text() == content


def test_labels_follow_their_keys_when_faces_csv_is_sorted(data):
    ages = {int(row["key"]): int(row["age"]) for row in read_rows(data / "faces.csv")}
    header, *rows = (data / "faces.csv").read_text().splitlines()
    (data / "faces.csv").write_text("\n".join([header, *reversed(rows)]), encoding="utf-8-sig")
    assert dict(enumerate(FaceStore(str(data)).ages)) == ages


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text.replace(text.splitlines()[3] + "\n", ""), "one row for each"),
        (lambda text: text.replace(".jpg,5,", ".jpg,6,"), "other ages"),
        (lambda text: text.replace(",", ";"), "cannot be read"),
    ],
)
def test_a_changed_faces_csv_is_refused(data, tmp_path, change, message):
    (data / "faces.csv").write_text(change((data / "faces.csv").read_text()))
    error = refusal("train", BRIEFLY, "--data", data, "--out", tmp_path / "run")
    assert "faces.csv" in error and message in error


def test_the_lmdb_mixes_the_ages_of_a_sorted_source(tmp_path):
    write_faces(tmp_path / "faces", [f"{age}/{n}.jpg" for age in range(20, 40) for n in range(10)])
    d2c(BUILD, tmp_path / "faces", "--out", tmp_path / "data")
    with lmdb.open(str(tmp_path / "data/lmdb"), readonly=True) as store, store.begin() as reading:
        ages = [Datum.FromString(value).label for _, value in reading.cursor()]
    assert min(len(set(batch)) for batch in np.reshape(ages, (10, 20))) >= 10


def test_the_latest_snapshot_goes_by_iteration_not_file_time(snapshots):
    os.utime(snapshots / "net_iter_10.caffemodel", (0, 0))
    assert d2c_json("evaluate", snapshots)["iteration"] == 10


def test_a_result_names_the_profile_of_its_net(caffe, data, tmp_path):
    d2c("make-prototxt", BRIEFLY, "--data", data, "--out", tmp_path / "net")
    d2c("make-lmdb --aligned", write_labelled(tmp_path / "few", 30), "--out", tmp_path / "paper")
    net = tmp_path / "net/train_val.prototxt"
    net.write_text(net.read_text().replace(str(data), str(tmp_path / "paper")).replace('"lists": "lists", ', ""))
    finish(start("caffe", "train -solver", tmp_path / "net/solver.prototxt"))
    assert d2c_json("evaluate", tmp_path / "net/snapshots")["profile"] == "small"


def test_a_run_keeps_its_interval_when_its_dataset_moves(run, data, tmp_path):
    data.rename(tmp_path / "elsewhere")
    (face,) = d2c_json("predict --aligned", run, tmp_path / "faces/0.jpg")
    assert face["age_low"] is not None


def test_a_snapshot_that_cannot_be_calibrated_says_so(snapshots, data, tmp_path, capsys):
    data.rename(tmp_path / "elsewhere")
    d2c("predict --aligned", snapshots, tmp_path / "faces/0.jpg")
    assert "no age interval yet" in capsys.readouterr().err
    assert "--no-interval" in refusal("export", snapshots, "--out", tmp_path / "model.onnx")
    d2c("evaluate", snapshots, "--data", tmp_path / "elsewhere")
    copy = shutil.copytree(snapshots, tmp_path / "copy", copy_function=shutil.copyfile)
    assert d2c_json("predict --aligned", copy, tmp_path / "faces/0.jpg")[0]["age_low"] is not None


def test_evaluate_replaces_only_the_same_scores(run, tmp_path):
    out = tmp_path / "out"
    out.mkdir()
    (out / "predictions.csv").write_text("mine")
    assert "--replace" in refusal("evaluate", run, "--out", out) and (out / "predictions.csv").read_text() == "mine"
    d2c("evaluate", run, "--replace --out", out)
    d2c("evaluate", run, "--out", out)
    d2c("evaluate", run)
    for folder in (out, run):
        refusal("evaluate", run, "--validation --out", folder)
        assert json.loads((folder / "scores.json").read_text())["part"] == "test"


def test_export_replaces_only_an_export_of_the_same_model(snapshots, tmp_path):
    out = tmp_path / "model.onnx"
    out.write_text("mine")
    assert "--replace" in refusal("export", snapshots, "--out", out) and out.read_text() == "mine"
    d2c("export", snapshots, "--replace --out", out)
    d2c("export", snapshots, "--out", out)
    assert "not an export of this model" in refusal("export", snapshots / "net_iter_2.caffemodel", "--out", out)
