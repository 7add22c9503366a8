"""Finding faces and framing them: on the public-domain portrait that matplotlib ships, and on FG-NET."""

import cv2
import dlib
import numpy as np
import pytest
from support import d2c, portrait, read_rows

from d2c.faces.detect import find_faces, has_rival
from d2c.faces.framing import D2C_TEMPLATE, Framing, cut_face, measure_template, reframe
from d2c.faces.images import read_image, resize
from d2c.faces.landmarks import eyes_and_nose, find_landmark_model

PORTRAIT = portrait()
EYES = np.array([[223, 191], [307, 187]])  # model-labelled
FACE_WIDTH = 200


@pytest.fixture(scope="module")
def model():
    return find_landmark_model()


def eye_error(face, eyes):
    found = eyes_and_nose(face, find_landmark_model())[:2]
    return np.linalg.norm(found - eyes, axis=1).mean() / np.linalg.norm(eyes[0] - eyes[1])


def turned(photo, eyes, quarters):
    for _ in range(quarters):
        photo, eyes = np.rot90(photo), np.c_[eyes[:, 1], photo.shape[1] - eyes[:, 0]]
    return np.ascontiguousarray(photo), eyes


def group(width, height, faces):
    """`faces` are (left, top, face width). Returns the photo and each one's eyes."""
    photo, eyes = np.full((height, width, 3), 150, np.uint8), []
    for left, top, size in faces:
        side = round(400 * size / FACE_WIDTH)
        photo[top : top + side, left : left + side] = resize(PORTRAIT[:400, 60:460], side, side)
        eyes.append((EYES - [60, 0]) * side / 400 + [left, top])
    return photo, eyes


def assert_finds_each(photo, eyes, model):
    faces = find_faces(photo, model, every=True)
    assert len(faces) == len(eyes)
    assert all(min(eye_error(face, pair) for face in faces) < 0.15 for pair in eyes)


@pytest.mark.parametrize("quarters", range(4))
def test_the_eyes_are_placed_whichever_way_is_up(model, quarters):
    photo, eyes = turned(PORTRAIT, EYES, quarters)
    (face,) = find_faces(photo, model)
    assert eye_error(face, eyes) < 0.1


@pytest.mark.parametrize("angle", [-35, 35])
def test_a_tilted_face_is_found(model, angle):
    turn = cv2.getRotationMatrix2D((256, 250), angle, 1)
    (face,) = find_faces(cv2.warpAffine(PORTRAIT, turn, (512, 600)), model)
    assert eye_error(face, EYES @ turn[:, :2].T + turn[:, 2]) < 0.15


def test_small_faces_are_found_in_twelve_megapixels(model):
    assert_finds_each(*group(4000, 3000, [(n % 6 * 653, n // 6 * 707, 80 + n) for n in range(24)]), model)


def test_a_large_face_hides_no_small_one(model):
    assert_finds_each(*group(800, 600, [(0, 0, 280), (620, 30, 55), (620, 300, 55)]), model)


def test_a_sideways_group_gives_every_face(model):
    photo, eyes = group(1100, 400, [(0, 0, 170), (360, 20, 160), (720, 10, 180)])
    assert_finds_each(turned(photo, eyes[0], 1)[0], [turned(photo, pair, 1)[1] for pair in eyes], model)


@pytest.mark.parametrize("limit", range(10, 130, 5))
def test_a_road_sign_is_no_face(model, limit):
    sign = np.full((400, 600, 3), (200, 160, 120), np.uint8)
    cv2.circle(sign, (300, 170), 130, (30, 30, 200), -1)
    cv2.circle(sign, (300, 170), 100, (255, 255, 255), -1)
    scale = 7 / len(str(limit))
    (width, height), _ = cv2.getTextSize(str(limit), 0, scale, 12)
    cv2.putText(sign, str(limit), (300 - width // 2, 170 + height // 2), 0, scale, (0, 0, 0), 12)
    assert not find_faces(sign, model, every=True) and not find_faces(sign, None)


def test_framing_puts_the_eyes_on_the_template(model):
    framing = Framing("aligned", 256, D2C_TEMPLATE)
    face = cut_face(PORTRAIT, find_faces(PORTRAIT, model)[0], framing, model)
    tighter = Framing("aligned", 200, ((0.3, 0.3), (0.68, 0.3), (0.49, 0.58)))
    for pixels, wanted in ((face, framing), (reframe(face, framing, tighter), tighter)):
        np.testing.assert_allclose(measure_template([pixels.transpose(1, 2, 0)], model), wanted.template, atol=0.03)


def test_a_group_photo_is_used_only_if_one_face_dominates(tmp_path):
    for age, size in zip(range(30, 38), (200, 190, 170, 100, 95, 90, 85, 80), strict=True):
        (tmp_path / f"photos/{age}").mkdir(parents=True)
        photo = group(900, 700, [(0, 0, size), (450, 40 * (age - 30), 200)])[0]
        cv2.imwrite(str(tmp_path / f"photos/{age}/a.png"), photo)
    d2c("make-lmdb --profile small", tmp_path / "photos", "--out", tmp_path / "data")
    skipped = {row["file"]: row["reason"] for row in read_rows(tmp_path / "data/skipped.csv")}
    assert skipped == dict.fromkeys(("30/a.png", "31/a.png", "32/a.png"), "several faces of like size")


@pytest.fixture(scope="module")
def fgnet(shared):
    """(photo, marked eye centres)"""
    photos = []
    for path in sorted((shared / "fgnet/images").iterdir()):
        points = np.loadtxt(shared / f"fgnet/points/{path.stem.lower()}.pts", skiprows=3, max_rows=68)
        photos.append((read_image(path), np.array([points[27:31].mean(axis=0), points[32:36].mean(axis=0)])))
    return photos


def test_fgnet_faces_are_found_and_their_eyes_placed(fgnet, model):
    errors = [eye_error(found[0], eyes) for photo, eyes in fgnet if (found := find_faces(photo, model))]
    assert len(errors) >= 0.99 * len(fgnet) and sum(error <= 0.1 for error in errors) >= 0.98 * len(fgnet)


def test_sideways_photos_give_the_right_face_or_none(fgnet, model):
    for index, (photo, eyes) in enumerate(fgnet[::5]):
        photo, eyes = turned(photo, eyes, 1 if index % 2 else 3)
        assert all(eye_error(face, eyes) < 0.25 for face in find_faces(photo, model))


def test_photos_whose_face_is_painted_over_give_none(fgnet, model):
    for photo, eyes in fgnet[::15]:
        (x, y), reach = eyes.mean(axis=0).astype(int), int(1.3 * np.linalg.norm(eyes[0] - eyes[1]))
        blanked = cv2.circle(photo.copy(), (int(x), int(y + reach // 3)), reach, photo.mean(axis=(0, 1)).tolist(), -1)
        assert not find_faces(blanked, model)


def test_a_face_beside_its_mirror_image_always_has_a_rival(fgnet, model):
    for photo, _ in fgnet[:150]:
        one = cv2.resize(photo, (400, 490))
        faces = find_faces(np.hstack([one[:, ::-1], one]), model)
        assert not faces or has_rival(faces, model)


def test_a_group_gives_the_faces_that_a_full_size_scan_finds(fgnet, model):
    photo = np.zeros((1800, 2400, 3), np.uint8)
    for index, (one, eyes) in enumerate(fgnet[::6][:48]):
        scale = (34 + index / 3) / np.linalg.norm(eyes[0] - eyes[1])
        one = cv2.resize(one, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)[:300, :300]
        photo[index // 8 * 300 :, index % 8 * 300 :][: one.shape[0], : one.shape[1]] = one
    ours, boxes = find_faces(photo, model, every=True), dlib.get_frontal_face_detector()(photo[..., ::-1].copy())
    assert sum(any(box.contains(*map(int, face.centre)) for face in ours) for box in boxes) >= 0.98 * len(boxes) > 40
