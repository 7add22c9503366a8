"""Reading images, finding faces and framing them."""

import bz2
import http.server
import threading
from functools import partial

import cv2
import numpy as np
import pytest
from PIL import Image

from d2c.datasets.pack import Cutter
from d2c.datasets.synthetic import draw_face
from d2c.errors import UserError
from d2c.faces import landmarks
from d2c.faces.detect import find_faces
from d2c.faces.framing import D2C_TEMPLATE, Framing, cut_face, measure_template, reframe
from d2c.faces.images import UnusableImageError, read_image
from d2c.faces.landmarks import eyes_and_nose, find_landmark_model

FACE = cv2.GaussianBlur(draw_face(60, "female", np.random.default_rng(0)), (0, 0), 1.5)
GREY = cv2.cvtColor(FACE, cv2.COLOR_BGR2GRAY)
PICTURE = Image.fromarray(FACE[..., ::-1])


def turned(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    PICTURE.rotate(90).save(path, exif=exif, quality=98)


@pytest.mark.parametrize(
    ("name", "save", "expected"),
    [
        ("exif.jpg", turned, FACE),
        ("exif.png", turned, FACE),
        ("exif.webp", turned, FACE),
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
    image = read_image(tmp_path / name)
    assert image.shape == FACE.shape and np.abs(image.astype(int) - expected).mean() < 3


def test_unusable_images_give_their_reason(tmp_path):
    whole = cv2.imencode(".jpg", FACE)[1].tobytes()
    Image.new("1", (16000, 16000)).save(tmp_path / "megapixels", "png")
    PICTURE.resize((8, 8)).save(tmp_path / "smaller", "png")
    (tmp_path / "empty").touch()
    (tmp_path / "truncated").write_bytes(whole[:-500])
    for reason in ("megapixels", "smaller", "empty", "truncated", "not found"):
        with pytest.raises(UnusableImageError, match=reason):
            read_image(tmp_path / reason)


@pytest.fixture(scope="module")
def fgnet(shared):
    """(photo, marked eye centres)"""
    photos = []
    for path in sorted((shared / "fgnet/images").iterdir()):
        points = np.loadtxt(shared / f"fgnet/points/{path.stem.lower()}.pts", skiprows=3, max_rows=68)
        photos.append((read_image(path), np.array([points[27:31].mean(axis=0), points[32:36].mean(axis=0)])))
    return photos


def eye_error(face, eyes):
    return np.linalg.norm(eyes_and_nose(face, find_landmark_model())[:2] - eyes, axis=1).mean() / np.linalg.norm(
        eyes[0] - eyes[1]
    )


def test_fgnet_faces_are_found_and_their_eyes_placed(fgnet):
    errors = [eye_error(found[0], eyes) for photo, eyes in fgnet if (found := find_faces(photo))]
    assert len(errors) >= 0.99 * len(fgnet) and sum(error <= 0.1 for error in errors) >= 0.98 * len(fgnet)


def test_sideways_photos_give_the_right_face_or_none(fgnet):
    for index, (photo, eyes) in enumerate(fgnet[::5]):
        height, width = photo.shape[:2]
        turn, moved = (
            (1, np.c_[eyes[:, 1], width - eyes[:, 0]]) if index % 2 else (3, np.c_[height - eyes[:, 1], eyes[:, 0]])
        )
        assert all(eye_error(face, moved) < 0.25 for face in find_faces(np.ascontiguousarray(np.rot90(photo, turn))))


def test_faceless_photos_give_none(fgnet):
    random = np.random.default_rng(0)
    for photo, eyes in fgnet[::15]:
        (x, y), reach = eyes.mean(axis=0).astype(int), int(1.3 * np.linalg.norm(eyes[0] - eyes[1]))
        blanked = cv2.circle(photo.copy(), (int(x), int(y + reach // 3)), reach, photo.mean(axis=(0, 1)).tolist(), -1)
        texture = cv2.resize(random.integers(0, 256, (30, 30, 3), np.uint8), (300, 300), interpolation=cv2.INTER_CUBIC)
        assert not find_faces(blanked) and not find_faces(texture)


def test_framing_puts_the_eyes_on_the_template(fgnet):
    model, framing = find_landmark_model(), Framing("aligned", 256, D2C_TEMPLATE)
    faces = [cut_face(photo, found[0], framing, model) for photo, _ in fgnet[::10] if (found := find_faces(photo))]
    np.testing.assert_allclose(measure_template([f.transpose(1, 2, 0) for f in faces], model), D2C_TEMPLATE, atol=0.015)
    tighter = Framing("aligned", 200, ((0.3, 0.3), (0.68, 0.3), (0.49, 0.58)))
    moved = [reframe(f, framing, tighter).transpose(1, 2, 0) for f in faces]
    np.testing.assert_allclose(measure_template(moved, model), tighter.template, atol=0.015)


def test_a_group_photo_is_used_only_if_one_face_dominates(fgnet, tmp_path):
    portrait = cv2.resize(fgnet[5][0], (400, 480))
    cutter = Cutter(tmp_path, Framing("box", 64), None, aligned=False, keep_faceless=False)
    cv2.imwrite(str(tmp_path / "equal.png"), np.hstack([portrait, portrait]))
    with pytest.raises(UnusableImageError, match="several faces"):
        cutter.face(read_image(tmp_path / "equal.png"))
    unequal = np.hstack([np.vstack([portrait[::2, ::2], np.zeros((240, 200, 3), np.uint8)]), portrait])
    cv2.imwrite(str(tmp_path / "unequal.png"), unequal)
    both = find_faces(unequal, every=True)
    assert len(both) == 2 and both[0].box[0] > 200
    assert np.array_equal(cutter.face(unequal), cut_face(unequal, both[0], cutter.framing, None))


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
