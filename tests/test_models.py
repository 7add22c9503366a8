"""Evaluation, prediction and export."""

import json
import shutil
import subprocess
import sys

import cv2
import numpy as np
import pytest
from support import d2c, d2c_json, portrait, refusal, start, write_faces

from d2c import Prediction, Predictor
from d2c.datasets.table import Dataset
from d2c.files import read_csv
from d2c.runs.weights import find_weights
from d2c.serving.annotate import annotate
from d2c.serving.interval import calibrate


@pytest.fixture(scope="session")
def exported(trained, tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "model.onnx"
    d2c("export", trained, "--out", path)
    return path


def test_evaluate_scores_every_test_face_once(trained, small):
    scores, dataset = d2c_json("evaluate", trained), Dataset(small)
    rows, split = list(read_csv(trained / "predictions.csv")), dataset.split()
    assert [int(row["key"]) for row in rows] == split.test.tolist() and scores["count"] == len(rows)
    errors = np.array([abs(float(row["predicted_age"]) - int(row["age"])) for row in rows])
    assert (scores["mae"], scores["cs5"]) == pytest.approx((errors.mean(), 100 * (errors <= 5).mean()), abs=1e-3)
    assert scores["constant_mae"] == pytest.approx(
        np.abs(dataset.ages[split.test] - np.median(dataset.ages[split.train])).mean()
    )
    assert scores["gender_accuracy"] == pytest.approx(
        100 * np.mean([r["gender"] == r["predicted_gender"] for r in rows])
    )
    assert sum(group["count"] for group in scores["by_age"].values()) == len(rows)
    assert scores["mae"] < scores["constant_mae"] / 2
    card = (trained / "model_card.md").read_text()
    assert "unfit for decisions" in card and "synthetic" in card and f"{scores['mae']:.2f}" in card


def test_on_another_dataset_faces_that_it_trained_on_count_as_leaked(trained, small, tmp_path):
    faces = shutil.copytree(small.parent / "synthetic_faces", tmp_path / "faces")
    d2c("make-lmdb --aligned --profile small --seed 5", faces, "--out", tmp_path / "data")
    scores = d2c_json("evaluate", trained, "--split all --data", tmp_path / "data")
    assert (scores["count"], scores["leaked"]) == (400, 400 - len(Dataset(small).split().test))
    assert scores["mae_without_leaked"] == pytest.approx(d2c_json("evaluate", trained)["mae"], abs=1e-3)


def test_caffe_torch_and_onnx_give_evaluates_values(trained, exported, small):
    d2c("evaluate", trained)
    rows = list(read_csv(trained / "predictions.csv"))
    photos = [small.parent / "synthetic_faces" / row["file"] for row in rows]
    for model, engine in ((trained, "--engine caffe"), (trained, "--engine torch"), (exported, "")):
        faces = d2c_json("predict --aligned", engine, model, *photos)
        assert [face["age"] for face in faces] == pytest.approx([float(row["predicted_age"]) for row in rows], abs=0.01)
        assert [face["gender"] for face in faces] == [row["predicted_gender"] for row in rows]
        assert all(face["age_low"] < face["age"] < face["age_high"] for face in faces)


def test_predict_on_a_photo_frames_it_as_the_dataset_did(caffe, tmp_path):
    for age in range(20, 50):
        (tmp_path / f"photos/{age}").mkdir(parents=True)
        turn = cv2.getRotationMatrix2D((10 * age, 250), age - 35, 0.6 + age / 100)
        cv2.imwrite(str(tmp_path / f"photos/{age}/{age}.jpg"), cv2.warpAffine(portrait(), turn, (512, 600)))
    d2c("make-lmdb --profile small", tmp_path / "photos", "--out", tmp_path / "data")
    d2c("train --net base --max-iter 40 --batch-size 8 --data", tmp_path / "data", "--out", tmp_path / "run")
    d2c("evaluate", tmp_path / "run")
    rows = list(read_csv(tmp_path / "run/predictions.csv"))
    blank = tmp_path / "blank.png"
    blank.write_bytes(cv2.imencode(".png", np.full((200, 200), 128, np.uint8))[1].tobytes())
    photos = [tmp_path / "photos" / row["file"] for row in rows]
    *faces, none = d2c_json("predict", tmp_path / "run", *photos, blank, "--annotate", tmp_path / "drawn")
    assert [face["age"] for face in faces] == pytest.approx([float(row["predicted_age"]) for row in rows], abs=1e-3)
    assert (none["age"], none["error"]) == (None, "no face found")
    assert len(list((tmp_path / "drawn").iterdir())) == len(rows)


def test_a_small_faces_label_is_whole_and_inside_the_picture(tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), np.full((80, 120, 3), 128, np.uint8))
    annotate([Prediction(str(tmp_path / "a.png"), [90, 0, 120, 30], 38, gender="female")], tmp_path)
    drawn = cv2.imread(str(tmp_path / "a_ages.jpg"), cv2.IMREAD_GRAYSCALE)
    rows, columns = np.nonzero(drawn < 90)
    assert np.ptp(rows) >= 8 and np.ptp(columns) > 45 and columns.max() < 119 and rows.min() > 0


def test_flip_averaging_is_the_mean_over_a_face_and_its_mirror_image(small, tmp_path):
    photo = small.parent / "synthetic_faces/face_00000.jpg"
    cv2.imwrite(str(tmp_path / "mirrored.png"), cv2.imread(str(photo))[:, ::-1])
    ages = {}
    for flag in ("false", "true"):
        options = f"--engine torch --net base --max-iter 3 --batch-size 4 --set input.flip_average={flag}"
        d2c("train", options, "--data", small, "--out", tmp_path / flag)
        ages[flag] = [
            f["age"] for f in d2c_json("predict --aligned", tmp_path / flag, photo, tmp_path / "mirrored.png")
        ]
    assert abs(ages["false"][0] - ages["false"][1]) > 0.01
    assert ages["true"] == pytest.approx([np.mean(ages["false"])] * 2, abs=1e-3)


def test_a_device_option_keeps_the_models_engine_and_is_announced(small, tmp_path, capsys):
    d2c("train --engine torch --max-iter 2 --batch-size 4 --data", small, "--out", tmp_path / "run")
    photo = small.parent / "synthetic_faces/face_00000.jpg"
    for command in (("evaluate", tmp_path / "run"), ("predict --aligned", tmp_path / "run", photo)):
        capsys.readouterr()
        d2c(*command, "--cpu")
        assert "Using PyTorch" in capsys.readouterr().err


def test_an_export_refuses_a_gpu(exported, capsys):
    assert "runs on the CPU" in refusal("predict --gpu 0", exported, "a.jpg")
    assert "a.jpg" in refusal("predict --cpu", exported, "a.jpg") and "Using ONNX Runtime" in capsys.readouterr().err


def test_an_unreadable_file_is_reported_and_the_rest_go_on(exported, tmp_path):
    write_faces(tmp_path, ["=a.jpg", "c.jpg"])
    (tmp_path / "b.jpg").write_text("junk")
    process = start(
        "d2c", "predict --aligned --csv", exported, "=a.jpg b.jpg c.jpg", cwd=tmp_path, stderr=subprocess.PIPE
    )
    table, errors = process.communicate()
    lines = [line.split(",") for line in table.splitlines()[1:]]
    assert [(cells[0], bool(cells[5])) for cells in lines] == [("'=a.jpg", True), ("b.jpg", False), ("c.jpg", True)]
    assert process.returncode == 1 and "b.jpg: empty or not an image" in errors
    with Predictor(exported) as predictor:
        assert [face.age is None for face in predictor.predict(tmp_path, aligned=True)] == [False, True, False]


def test_the_export_runs_without_any_engine_or_training_code(exported, tmp_path):
    absent = ["torch", "d2c.engines", "d2c.runs", "d2c.scoring", "d2c.caffe"]
    script = f"import sys; sys.modules.update(dict.fromkeys({absent})); from d2c.cli import main; main(sys.argv[1:])"
    command = [
        sys.executable,
        "-c",
        script,
        "predict",
        "--aligned",
        "--json",
        exported,
        write_faces(tmp_path, ["a.jpg"]),
    ]
    done = subprocess.run(command, capture_output=True, env={"D2C_CACHE": str(tmp_path)})
    assert json.loads(done.stdout)[0]["age"] > 0, done.stderr


def test_the_documented_preprocessing_gives_the_exports_test_vector(exported, small):
    import onnxruntime

    session = onnxruntime.InferenceSession(exported)
    text = session.get_modelmeta().custom_metadata_map["d2c"]
    about = json.loads(text)
    face = np.fromfunction(lambda c, y, x: (37 * c + 3 * y + 5 * x) % 256, (3, 72, 72))
    mean, std = (np.reshape(about["input"][name], (3, 1, 1)) for name in ("mean", "std"))
    image = ((face[:, 4:68, 4:68] - mean) / std).astype(np.float32)
    assert image[:, 0, 0] == pytest.approx(about["test_vector"]["input_corner"], abs=1e-5)
    (age,) = session.run(["age"], {"data": image[None]})
    assert age.ravel() == pytest.approx(about["test_vector"]["outputs"]["age"], abs=0.01)
    assert str(small) not in text


@pytest.mark.parametrize("net", ["clc", "gender_reg --trunk resnet152", "age_cls --trunk wrn16_8"])
def test_other_heads_and_trunks_export(small, tmp_path, net):
    d2c(f"train --engine torch --net {net} --max-iter 2 --batch-size 4 --data", small, "--out", tmp_path / "run")
    d2c("export", tmp_path / "run", "--out", tmp_path / "m.onnx")
    photo = small.parent / "synthetic_faces/face_00000.jpg"
    ours, theirs = (d2c_json("predict --aligned", tmp_path / model, photo)[0] for model in ("m.onnx", "run"))
    assert (ours["age"], ours["gender"]) == (theirs["age"], theirs["gender"]) != (None, None)


def test_a_compact_export_becomes_a_caffemodel_again(trained, exported, small, tmp_path, monkeypatch):
    compact, caffemodel = tmp_path / "compact.onnx", tmp_path / "again.caffemodel"
    d2c("export --compact", trained, "--out", compact)
    monkeypatch.setattr("d2c.runs.compact.cache_folder", lambda: tmp_path)
    d2c("export", compact, "--out", caffemodel)
    photos = sorted((small.parent / "synthetic_faces").glob("*.jpg"))[:20]
    exact, rounded, in_caffe = (
        np.array([[face["age"], face["age_high"]] for face in d2c_json("predict --aligned", model, *photos)])
        for model in (exported, compact, caffemodel)
    )
    assert in_caffe == pytest.approx(rounded, abs=0.01) and 0 < np.abs(rounded - exact).max() < 1
    assert str(small).encode() not in caffemodel.read_bytes()
    assert "without --compact" in refusal("export", exported, "--out", tmp_path / "other.caffemodel")
    assert "not an export of this model" in refusal("export", trained, "--out", caffemodel)


def test_labels_and_estimates_beyond_the_trained_ages_are_pointed_out(trained, small, tmp_path):
    youngest, oldest = Dataset(small).youngest, Dataset(small).oldest
    ages = [30, 40, 50, 60, oldest + 1, oldest + 9]
    faces = write_faces(tmp_path / "faces", [f"{age}/a.jpg" for age in ages], ages)
    d2c("make-lmdb --aligned --profile small", faces, "--out", tmp_path / "data")
    printed = d2c("evaluate --split all", trained, "--data", tmp_path / "data")
    assert f"2 labels lie outside the model's ages, {youngest}-{oldest}" in printed
    assert f"calibrated on {len(Dataset(small).split().validation)} faces" in printed


def test_damaged_models_are_named(trained, tmp_path):
    for name in ("cut.caffemodel", "cut.onnx"):
        (tmp_path / name).write_bytes(find_weights(trained).read_bytes()[:99_999])
        assert name in refusal("predict", tmp_path / name, "x.jpg")
    assert "does not exist" in refusal("evaluate", tmp_path / "nothing")


def test_the_interval_covers_nine_in_ten_at_every_age():
    random = np.random.default_rng(0)
    predicted = random.uniform(15, 70, 24_000)
    ages = predicted + random.laplace(0, predicted / 12)
    low, high = calibrate(predicted[:4000], ages[:4000]).bounds(predicted[4000:])
    covered = (low <= ages[4000:]) & (ages[4000:] <= high)
    for band in (predicted[4000:] < 35, predicted[4000:] > 50):
        assert 0.87 < covered[band].mean() < 0.93
    assert calibrate(predicted[:8], ages[:8]) is None


def test_an_interval_for_several_sources_covers_the_hardest():
    random = np.random.default_rng(0)
    predicted, is_hard = random.uniform(15, 70, 24_000), random.random(24_000) < 0.2
    ages = predicted + random.normal(0, np.where(is_hard, 6, 2))
    coverage = {}
    for sources in (None, is_hard[:4000].tolist()):
        interval = calibrate(predicted[:4000], ages[:4000], sources)
        low, high = interval.bounds(predicted[4000:])
        coverage[bool(sources)] = ((low <= ages[4000:]) & (ages[4000:] <= high))[is_hard[4000:]].mean()
    assert coverage[False] < 0.7 and 0.87 < coverage[True] < 0.93 and interval.faces == 4000
