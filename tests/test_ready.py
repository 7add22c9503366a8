"""The ready model, and predicting from images in memory."""

import itertools
import re
import shutil

import cv2
import numpy as np
import pytest
from PIL import Image
from support import ROOT, d2c, d2c_json, finish, portrait, refusal, start, write_faces

from d2c import Predictor, __version__, ready
from d2c.caffe.weights import read_weights
from d2c.errors import UserError


@pytest.fixture(scope="module")
def predictor():
    with Predictor() as opened:
        yield opened


@pytest.fixture
def photo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("d2c.runs.compact.cache_folder", lambda: tmp_path / "cache")
    (tmp_path / "photos").mkdir()
    cv2.imwrite("photos/hopper.png", portrait())
    return tmp_path / "photos/hopper.png"


def test_it_is_small_and_has_its_card_and_licence():
    assert ready.FILE.stat().st_size <= 25_000_000
    assert "non-commercial" in ready.FILE.with_name("LICENSE.md").read_text()
    card = ready.FILE.with_name("MODEL_CARD.md").read_text()
    assert all(words in card for words in ("MAE by age", "MAE by gender", "MAE by race", "model-labelled"))


def test_predict_without_a_model_uses_it_and_says_so(photo, capsys):
    (face,) = d2c_json("predict", photo)
    # The portrait is of 1984, when she was 77.
    assert face["age_low"] <= 77 <= face["age_high"] < face["age_low"] + 40
    assert re.search(r"the ready model .*calibrated on [\d,]+ faces", capsys.readouterr().err)
    assert d2c_json("predict", photo.parent) == d2c_json("predict ready --cpu", photo) == [face]


def test_a_mistyped_or_unfinished_model_is_never_a_switch_to_it(photo, tmp_path):
    for name in ("runs/bset", "model.onxx", "model.onnx", "net_iter_9.caffemodel"):
        assert refusal("predict", name, photo) == f"error: {name} does not exist"
    (tmp_path / "empty").mkdir()
    assert "no snapshot yet" in refusal("predict empty", photo)
    (tmp_path / "solver.prototxt").write_text("max_iter: 1")
    assert "solver.prototxt" in refusal("predict solver.prototxt", photo)
    shutil.copy(photo, tmp_path / "empty/curves.png")
    (tmp_path / "empty/net_iter_1.caffemodel").write_text("junk")
    assert "net_iter_1.caffemodel" in refusal("predict empty", photo)
    assert "name the photos after it" in refusal("predict empty")


def test_arrays_and_pil_images_give_what_their_file_gives(predictor, photo):
    (expected,) = predictor.predict(photo)
    bgr = portrait()
    sideways = Image.fromarray(bgr[..., ::-1]).rotate(90, expand=True)
    sideways.getexif()[0x0112] = 6  # as a phone marks a photo that must be turned
    with_alpha = cv2.cvtColor(bgr, cv2.COLOR_BGR2RGBA)
    faces = predictor.predict(bgr[..., ::-1], with_alpha, Image.open(photo)) + predictor.predict(bgr, bgr=True)
    faces += predictor.predict(sideways)
    assert [face.file for face in faces] == ["image 0", "image 1", "image 2", "image 0", "image 0"]
    assert all(face.box == expected.box and face.age == pytest.approx(expected.age, abs=1e-3) for face in faces)
    grey = cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY)
    assert predictor.predict(grey)[0].age == predictor.predict(Image.fromarray(grey))[0].age


def test_what_is_no_image_is_named(predictor):
    floats, channels_first = portrait() / 255, portrait().transpose(2, 0, 1)
    assert ["must be uint8" in row.error for row in predictor.predict(floats, channels_first)] == [True, True]
    with pytest.raises(UserError, match="photo 0 is a NoneType"):
        predictor.predict(None)  # what cv2.imread gives for a missing file


def test_an_endless_iterator_is_not_read_ahead(predictor):
    taken = []

    def camera():
        frame = portrait()
        for number in itertools.count():
            taken.append(number)
            yield frame if number != 1 else np.zeros_like(frame)

    rows = list(itertools.islice(predictor.stream(camera(), bgr=True), 3))
    assert taken == [0, 1, 2] and [row.error for row in rows] == [None, "no face found", None]


def test_stock_caffe_runs_it_as_a_caffemodel(caffe, photo):
    d2c("export ready --out mine.caffemodel")
    (exported,), (in_caffe,) = d2c_json("predict", photo), d2c_json("predict --engine caffe mine.caffemodel", photo)
    assert [in_caffe[name] for name in ("age", "age_low")] == pytest.approx(
        [exported["age"], exported["age_low"]], 1e-3
    )
    assert "age " in finish(
        start("d2c", "python", ROOT / "examples/score_face.py", "mine_deploy.prototxt mine.caffemodel", photo)
    )


def test_fine_tuning_on_fewer_ages_keeps_its_head_and_names_its_limits(photo, tmp_path, capsys):
    ages = list(range(20, 40))
    faces = write_faces(tmp_path / "faces", [f"{age}/a.jpg" for age in ages], ages)
    d2c("make-lmdb --aligned --profile small", faces, "--out data")
    d2c("train --net best --weights ready --engine torch --max-iter 1 --batch-size 4 --data data --out run")
    assert "Left fresh: none" in capsys.readouterr().err
    d2c("export ready --out mine.caffemodel")
    start_weights, whole = read_weights(tmp_path / "run/start.caffemodel"), read_weights(tmp_path / "mine.caffemodel")
    assert np.array_equal(start_weights["chl"][0], whole["chl"][0][20:40])
    assert ready.DATASET in d2c_json("evaluate run")["unknown_faces"]
    card = (tmp_path / "run/model_card.md").read_text()
    assert "non-commercial" in card and "CLIP" in card
    (face,) = d2c_json("predict --aligned run", write_faces(tmp_path / "old", ["a.jpg"], [90]) / "a.jpg")
    assert 19 <= face["age"] <= 39


def test_on_fg_net_it_scores_what_its_card_says(predictor, shared):
    photos = sorted(path for path in (shared / "fgnet").rglob("*") if path.suffix.lower() == ".jpg")
    widest = {}
    for face in predictor.predict(*photos):
        if face.age is not None:
            widest.setdefault(face.file, face)
    errors = np.array([face.age - int(re.search(r"\dA(\d\d)", file, re.I)[1]) for file, face in widest.items()])
    row = re.search(r"\| FG-NET.*?\| (\d+) \| (\S+) \| (\S+) \|", ready.FILE.with_name("MODEL_CARD.md").read_text())
    assert list(map(float, row.groups())) == pytest.approx(
        [len(errors), np.abs(errors).mean(), errors.mean()], abs=0.01
    )


def test_the_version_is_printed():
    assert finish(start("d2c", "--version")) == f"d2c {__version__}\n"
