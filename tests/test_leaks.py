"""A face's identity, its side, and what a model knows of the faces that it has seen."""

import shutil

import cv2
import pytest
from support import d2c, d2c_json, finish, read_rows, sides_of, start, write_labelled

BUILD = "make-lmdb --aligned --profile small"
BRIEFLY = "--net base --max-iter 2 --batch-size 4"
SEEN = ("train", "validation")


def build(source, out, options=""):
    d2c(BUILD, source, options, "--out", out)
    return out


def files_in(data, *parts):
    return {file for file, part in sides_of(data).items() if part in parts}


def leaked_files(*arguments):
    scores = d2c_json("evaluate", *arguments)
    files = {row["file"] for row in read_rows(scores["predictions"]) if row["leaked"] == "1"}
    assert scores["leaked"] == len(files)
    return files


def add_copies(labels, count):
    """Each is smaller or compressed harder than its original, under an unlike name."""
    for row in read_rows(labels)[:count]:
        image = cv2.imread(str(labels.parent / row["path"]))
        if int(row["age"]) % 2:
            image = cv2.resize(image, (72, 72), interpolation=cv2.INTER_AREA)
        cv2.imwrite(str(labels.parent / f"copy {row['path']}"), image, [cv2.IMWRITE_JPEG_QUALITY, 80])
        labels.write_text(labels.read_text() + f"copy {row['path']},{row['age']}\n")


def test_a_face_keeps_its_side_as_the_set_grows(tmp_path):
    before = sides_of(build(write_labelled(tmp_path / "faces", 300), tmp_path / "before"))
    after = sides_of(build(write_labelled(tmp_path / "faces", 310), tmp_path / "after"))
    assert before.items() < after.items()


def test_a_face_keeps_its_side_under_another_name_and_profile(tmp_path):
    labels = write_labelled(tmp_path / "faces", 60)
    before = sides_of(build(labels, tmp_path / "before"))
    header, *rows = labels.read_text().splitlines()
    for path in list(labels.parent.glob("*.jpg")):
        path.rename(path.with_name(f"x{path.name}"))
    labels.write_text("\nx".join([header, *reversed(rows)]))
    after = sides_of(build(labels, tmp_path / "after", "--profile paper"))
    assert after == {f"x{file}": part for file, part in before.items()}


def test_resaved_and_resized_copies_join_their_originals(tmp_path):
    labels = write_labelled(tmp_path / "faces", 100)
    before = sides_of(build(labels, tmp_path / "before"))
    add_copies(labels, 40)
    after = sides_of(build(labels, tmp_path / "after"))
    assert after == before | {f"copy {n}.jpg": before[f"{n}.jpg"] for n in range(40)}


def test_a_rebuild_keeps_the_sides_even_if_every_photo_was_saved_again(tmp_path):
    labels = write_labelled(tmp_path / "faces", 80)
    before = sides_of(build(labels, tmp_path / "data"))
    for path in write_labelled(tmp_path / "faces", 90).parent.glob("*.jpg"):
        cv2.imwrite(str(path), cv2.imread(str(path)), [cv2.IMWRITE_JPEG_QUALITY, 90])
    assert before.items() < sides_of(build(labels, tmp_path / "data")).items()


@pytest.fixture
def two_draws(tmp_path):
    """The same photos, split in two ways."""
    labels = write_labelled(tmp_path / "faces", 100)
    return build(labels, tmp_path / "first"), build(labels, tmp_path / "second", "--seed 1")


@pytest.mark.parametrize("engine", ["caffe", "torch"])
def test_a_lone_model_knows_its_ancestors_faces_when_their_datasets_are_gone(caffe, two_draws, tmp_path, engine):
    first, second = two_draws
    unrelated = build(write_labelled(tmp_path / "other", 30, start=500), tmp_path / "unrelated")
    seen, trained, weights = files_in(first, *SEEN), files_in(first, "train"), []
    for data in (first, unrelated, second):
        d2c("train", BRIEFLY, "--engine", engine, "--data", data, "--out", tmp_path / "run", *weights)
        model = shutil.copy(next(tmp_path.glob("run/snapshots/*_2.caffemodel")), tmp_path / f"{data.name}.caffemodel")
        weights = ["--weights", model]
        for folder in {tmp_path / "run", data} - {second}:
            shutil.rmtree(folder)
    assert leaked_files(model) == seen & files_in(second, "test") != set()
    assert leaked_files(model, "--validation") == trained & files_in(second, "validation") != set()


@pytest.mark.parametrize(("flag", "suffix"), [("-weights", "caffemodel"), ("-snapshot", "solverstate")])
def test_plain_caffe_passes_the_seen_faces_on(caffe, two_draws, tmp_path, flag, suffix):
    first, second = two_draws
    d2c("make-prototxt", BRIEFLY, "--data", first, "--out", tmp_path / "net")
    finish(start("caffe", "train -solver", tmp_path / "net/solver.prototxt"))
    seen = files_in(first, *SEEN)
    shutil.rmtree(first)
    d2c("make-prototxt", BRIEFLY, "--max-iter 4 --data", second, "--out", tmp_path / "next")
    snapshot = shutil.copytree(tmp_path / "net/snapshots", tmp_path / "next/snapshots") / f"net_iter_2.{suffix}"
    finish(start("caffe", "train -solver", tmp_path / "next/solver.prototxt", flag, snapshot))
    assert leaked_files(tmp_path / "next/snapshots") == seen & files_in(second, "test") != set()


def test_seen_photos_are_known_in_another_profile_under_other_names(caffe, tmp_path):
    labels = write_labelled(tmp_path / "faces", 40)
    data = build(labels, tmp_path / "data")
    d2c("train", BRIEFLY, "--data", data, "--out", tmp_path / "run")
    add_copies(labels, 40)
    other = build(labels.rename(labels.with_name("renamed.csv")), tmp_path / "other", "--profile paper")
    seen = files_in(data, *SEEN)
    assert leaked_files(tmp_path / "run", "--split all --data", other) == seen | {f"copy {file}" for file in seen}


def test_subject_ids_count_only_between_sets_that_share_them(caffe, tmp_path):
    def with_subjects(folder, count, start):
        labels = write_labelled(tmp_path / folder, count, start)
        rows = [f"{row['path']},{row['age']},{n % 30}" for n, row in enumerate(read_rows(labels))]
        labels.write_text("\n".join(["path,age,subject", *rows]))
        return build(labels, tmp_path / f"{folder}_data")

    data = with_subjects("own", 30, 0)
    d2c("train", BRIEFLY, "--data", data, "--out", tmp_path / "run")
    assert leaked_files(tmp_path / "run", "--split all --data", with_subjects("unrelated", 30, 200)) == set()
    seen = files_in(data, *SEEN)
    later_photos = {f"{int(file[:-4]) + 30}.jpg" for file in seen}
    assert leaked_files(tmp_path / "run", "--split all --data", with_subjects("grown", 60, 0)) == seen | later_photos


def test_a_fine_tuned_models_card_keeps_its_parents_licence_limits(caffe, tmp_path):
    for path in write_labelled(tmp_path / "faces", 30).parent.glob("*.jpg"):
        (tmp_path / "fgnet").mkdir(exist_ok=True)
        path.rename(tmp_path / f"fgnet/{int(path.stem):03d}A{10 + int(path.stem)}.JPG")
    d2c("train", BRIEFLY, "--data", build(tmp_path / "fgnet", tmp_path / "first"), "--out", tmp_path / "parent")
    own = build(write_labelled(tmp_path / "own", 30, start=100), tmp_path / "second")
    weights = tmp_path / "parent/snapshots/net_iter_2.caffemodel"
    d2c("train", BRIEFLY, "--data", own, "--weights", weights, "--out", tmp_path / "child")
    d2c("evaluate", tmp_path / "child")
    assert "FG-NET (Lanitis et al.) is for non-commercial" in (tmp_path / "child/model_card.md").read_text()
