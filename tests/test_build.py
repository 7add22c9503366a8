"""make-lmdb from end to end."""

import errno
import json
import os
import resource
import shutil

import numpy as np
import pytest
from support import d2c, refusal, start, wait_for, write_faces

from d2c.datasets.synthetic import write_synthetic_source
from d2c.datasets.table import Dataset
from d2c.faces.framing import whole_image
from d2c.faces.images import read_image
from d2c.files import read_csv
from python_layers.face_store import FaceStore

BUILD = "make-lmdb --aligned --profile small"


@pytest.fixture
def labels(tmp_path):
    return write_synthetic_source(tmp_path / "my faces", 30)


def test_every_file_is_stored_or_listed_and_names_stay_text(labels, tmp_path):
    folder, hostile = labels.parent, "=1+<b>.jpg"
    (folder / "face_00001.jpg").write_bytes(b"")
    (folder / "face_00002.jpg").unlink()
    (folder / hostile).write_bytes(b"junk")
    write_faces(folder, ["unlabelled.jpg"])
    shutil.copy(folder / "face_00003.jpg", folder / "copy.jpg")
    labels.write_text(labels.read_text() + f"{hostile},5,,\ncopy.jpg,99,,\n")
    output = d2c(BUILD, folder, "--out", tmp_path / "data")
    assert "1 photos are there more than once, 1 of them with conflicting ages" in output
    assert {row["file"]: row["reason"] for row in read_csv(tmp_path / "data/skipped.csv")} == {
        "face_00001.jpg": "empty or not an image in a known format",
        "face_00002.jpg": "file not found",
        hostile: "empty or not an image in a known format",
        "unlabelled.jpg": "no label",
    }
    assert "=1+&lt;b&gt;.jpg" in (tmp_path / "data/report.html").read_text()
    dataset, store = Dataset(tmp_path / "data"), FaceStore(str(tmp_path / "data"))
    assert len(dataset.faces) == 29
    for key, face in enumerate(dataset.faces):
        assert np.array_equal(store.pixels(key), whole_image(read_image(folder / face.file), 72))
    mean = np.mean([store.pixels(key) for key in dataset.split().train], axis=(0, 2, 3))
    assert json.loads((tmp_path / "data/splits/holdout/split.json").read_text())["mean"] == pytest.approx(
        mean, abs=2e-3
    )


def test_a_mostly_unusable_source_is_an_error(labels, tmp_path):
    for path in sorted(labels.parent.glob("*.jpg"))[:20]:
        path.unlink()
    assert "file not found (20" in refusal(BUILD, labels, "--out", tmp_path / "data")
    assert not (tmp_path / "data").exists()
    assert "10 faces" in d2c(BUILD, labels, "--allow-missing --out", tmp_path / "data")


def test_rebuilding_keeps_the_users_files_and_other_folders_are_refused(labels, tmp_path):
    assert "is not a dataset" in refusal(BUILD, labels, "--out", labels.parent)
    out = tmp_path / "data"
    d2c(BUILD, labels, "--protocol 3fold --out", out)
    (out / "splits/fold2/notes.txt").write_text("mine")
    d2c(BUILD, labels, "--out", out)
    assert (out / "splits/fold2/notes.txt").read_text() == "mine" and not (out / "splits/fold1").exists()
    assert Dataset(out).metadata["splits"] == ["holdout"]


def test_a_killed_build_and_a_full_disk_spare_the_old_dataset_and_resume(labels, tmp_path):
    out, journal = tmp_path / "data", tmp_path / ".data.building/journal"
    d2c(BUILD, labels, "--out", out)
    old = Dataset(out).fingerprint
    command = ("make-lmdb --aligned", write_synthetic_source(tmp_path / "more", 900), "--out")
    process = start("d2c", *command, out)
    wait_for(lambda: journal.exists() and journal.read_text().count("\n") > 1)
    process.kill()
    process.communicate()
    process = start("d2c", *command, out, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10**8, 10**8)))
    assert "could not write" in process.communicate()[0] and process.returncode == 1
    assert Dataset(out).fingerprint == old and journal.read_text().count("\n") > 1
    d2c(*command, out)
    d2c(*command, tmp_path / "unbroken")
    assert Dataset(out).fingerprint == Dataset(tmp_path / "unbroken").fingerprint
    resumed, unbroken = FaceStore(str(out)), FaceStore(str(tmp_path / "unbroken"))
    assert all(np.array_equal(resumed.pixels(key), unbroken.pixels(key)) for key in range(900))


def test_a_build_killed_while_changing_places_loses_nothing(labels, tmp_path):
    d2c(BUILD, labels, "--out", tmp_path / "data")
    (tmp_path / "data/notes.txt").write_text("mine")
    (tmp_path / "data").rename(tmp_path / ".data.replaced")
    d2c(BUILD, labels, "--out", tmp_path / "data")
    assert (tmp_path / "data/notes.txt").read_text() == "mine"


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS])
def test_a_file_system_without_locks_is_no_obstacle(labels, tmp_path, monkeypatch, code):
    def flock(*arguments):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr("fcntl.flock", flock)
    assert "30 faces" in d2c(BUILD, labels, "--out", tmp_path / "data")


def test_a_system_that_cannot_fork_builds_the_same_dataset(small, tmp_path, monkeypatch):
    monkeypatch.setattr("multiprocessing.get_all_start_methods", lambda: ["spawn"])
    monkeypatch.delattr("os.fork")
    d2c(BUILD, small.parent / "synthetic_faces", "--out", tmp_path / "data")
    assert Dataset(tmp_path / "data").fingerprint == Dataset(small).fingerprint


def test_a_later_format_and_a_cut_lmdb_are_refused(small, tmp_path):
    data = shutil.copytree(small, tmp_path / "data")
    with open(data / "lmdb/data.mdb", "r+b") as file:
        file.truncate(100_000)
    assert "cut short" in refusal("train --engine torch --data", data, "--out", tmp_path / "run")
    (data / "dataset.json").write_text('{"format": 99}')
    assert "Upgrade d2c" in refusal("make-pairs", data)


def test_utkfaces_published_lists_have_their_known_leaks(shared, tmp_path):
    lists = [shared / f"lists/utkface_21_60_{part}.txt" for part in ("train", "test")]
    d2c(
        "make-lmdb --profile small",
        shared / "utkface",
        "--train-list",
        lists[0],
        "--test-list",
        lists[1],
        "--out",
        tmp_path,
    )
    split = json.loads((tmp_path / "splits/given/split.json").read_text())
    counts = split["counts"]
    assert (counts["train"] + counts["validation"], counts["test"]) == (13_147, 3_287)
    dataset = Dataset(tmp_path)
    given = dataset.split()
    assert {dataset.faces[key].file for key in given.test} == set(lists[1].read_text().split())
    trained = {dataset.faces[key].digest for key in given.train}
    assert sum(dataset.faces[key].digest in trained for key in given.test) == 84 < split["test_images_seen"]
    assert len(list(read_csv(tmp_path / "skipped.csv"))) == 23_708 - 13_147 - 3_287


def test_a_partial_wiki_download_keeps_every_cleaned_image(shared, tmp_path):
    assert "--allow-missing" in refusal("make-lmdb", shared / "wiki_crop", "--out", tmp_path)
    assert "1,078 faces" in d2c("make-lmdb --allow-missing", shared / "wiki_crop", "--out", tmp_path)
