"""Finding and reading images, and getting the landmark model."""

import bz2
import http.server
import os
import threading
from functools import partial

import cv2
import numpy as np
import pytest
from PIL import Image
from support import write_faces

from d2c.datasets.synthetic import draw_face
from d2c.errors import UserError
from d2c.faces import landmarks
from d2c.faces.folders import list_images
from d2c.faces.images import ImageFile, UnusableImageError, read_image
from d2c.faces.landmarks import find_landmark_model

FACE = cv2.GaussianBlur(draw_face(60, "female", np.random.default_rng(0)), (0, 0), 1.5)
GREY = cv2.cvtColor(FACE, cv2.COLOR_BGR2GRAY)
PICTURE = Image.fromarray(FACE[..., ::-1])


def turned(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    PICTURE.rotate(90).save(path, exif=exif.tobytes(), quality=98)


@pytest.mark.parametrize(
    ("name", "save", "expected"),
    [
        ("exif.jpg", turned, FACE),
        ("exif.png", turned, FACE),
        ("exif.webp", turned, FACE),
        ("exif.heic", turned, FACE),
        ("exif.avif", turned, FACE),
        ("exif.tif", turned, FACE),
        ("photo.jfif", PICTURE.save, FACE),
        ("photo.gif", PICTURE.save, FACE),
        ("no suffix", partial(PICTURE.save, format="png"), FACE),
        ("grey é 1.JPG", Image.fromarray(GREY).save, GREY[..., None]),
        ("cmyk.jpg", partial(PICTURE.convert("CMYK").save, quality=98), FACE),
        ("alpha.png", PICTURE.convert("RGBA").save, FACE),
        ("palette.png", PICTURE.quantize().save, FACE),
        ("deep.png", Image.fromarray(GREY.astype(np.uint16) * 257).save, GREY[..., None]),
        ("deep.tif", lambda path: cv2.imwrite(str(path), FACE.astype(np.uint16) * 257), FACE),
    ],
)
def test_images_as_people_save_them(tmp_path, name, save, expected):
    save(tmp_path / name)
    assert list_images(tmp_path).images == [name]
    image = read_image(tmp_path / name)
    assert image.shape == FACE.shape and np.abs(image.astype(int) - expected).mean() < 3


@pytest.mark.filterwarnings("ignore:Image size")
def test_unusable_images_give_their_reason(tmp_path):
    whole = cv2.imencode(".jpg", FACE)[1].tobytes()
    Image.new("1", (16000, 16000)).save(tmp_path / "megapixels", "png")
    PICTURE.resize((8, 8)).save(tmp_path / "smaller", "png")
    (tmp_path / "empty").touch()
    (tmp_path / "truncated").write_bytes(whole[:-500])
    for reason in ("megapixels", "smaller", "empty", "truncated", "not found"):
        with pytest.raises(UnusableImageError, match=reason):
            read_image(tmp_path / reason)


def test_a_jpeg_that_ends_early_is_refused_but_a_grey_one_is_not(tmp_path):
    whole = cv2.imencode(".jpg", FACE)[1].tobytes()
    (tmp_path / "cut.jpg").write_bytes(whole[: len(whole) * 2 // 3] + whole[-2:])
    with pytest.raises(UnusableImageError, match="truncated"):
        read_image(tmp_path / "cut.jpg")
    cv2.imwrite(str(tmp_path / "padded.jpg"), np.vstack([FACE, np.full_like(FACE, 128)]))
    assert (read_image(tmp_path / "padded.jpg")[-1] == 128).all()


def test_a_reduced_jpeg_is_the_same_picture(tmp_path):
    turned(tmp_path / "a.jpg")
    reduced = ImageFile(tmp_path / "a.jpg").pixels(least_side=40)
    assert np.abs(reduced.astype(int) - cv2.resize(FACE, (48, 48), interpolation=cv2.INTER_AREA)).mean() < 2


def test_a_phones_108_megapixels_are_read(tmp_path):
    Image.new("L", (12_000, 9000), 7).save(tmp_path / "large.jpg")
    assert read_image(tmp_path / "large.jpg").shape == (9000, 12_000, 3)


def test_links_neither_loop_nor_repeat_and_unreadable_folders_are_listed(tmp_path, monkeypatch):
    write_faces(tmp_path, ["set/b/1.jpg", "set/locked/2.jpg", "outside/3.jpg", "sibling/4.jpg"])
    (tmp_path / "set/notes.txt").write_text("no image")
    for link, target in {"a": "b", "b/loop": "..", "b/up": "../..", "more": "../outside", "self": "self"}.items():
        (tmp_path / "set" / link).symlink_to(target)
    scandir = os.scandir

    def unless_locked(path):  # the tests may run as root, whom no permission stops
        if path.name == "locked":
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", unless_locked)
    listing = list_images(tmp_path / "set")
    assert listing.images == ["b/1.jpg", "more/3.jpg"]
    assert sorted(listing.repeated) == ["a/", "b/loop/", "b/up/"]
    assert sorted(name for name, _ in listing.unreadable) == ["locked/", "self"]


def test_another_landmark_model_than_the_datasets_is_refused(monkeypatch):
    five = find_landmark_model()
    with pytest.raises(UserError, match=r"5-point.*has 68 points"):
        find_landmark_model(five.with_name("shape_predictor_68_face_landmarks.dat"), 5)
    monkeypatch.delenv("D2C_LANDMARKS")
    with pytest.raises(UserError, match=r"68-point.*--landmarks"):
        find_landmark_model(None, 68)


def test_the_landmark_download_is_checked_and_no_other_model_is_taken_unasked(tmp_path, monkeypatch):
    real = find_landmark_model().read_bytes()
    (tmp_path / "good").write_bytes(bz2.compress(real, 1))
    (tmp_path / "bad").write_bytes(bz2.compress(b"something else"))
    server = http.server.HTTPServer(("127.0.0.1", 0), partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    monkeypatch.delenv("D2C_LANDMARKS")
    monkeypatch.setenv("D2C_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(landmarks, "URL", f"http://127.0.0.1:{server.server_port}/bad")
    with pytest.raises(UserError, match=r"checksum.*--landmarks.*libdlib-data"):
        find_landmark_model()
    monkeypatch.setattr(landmarks, "URL", f"http://127.0.0.1:{server.server_port}/good")
    assert find_landmark_model().read_bytes() == real
    server.shutdown()
