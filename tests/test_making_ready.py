"""The parts of ready_model/ that keep its scores honest."""

from pathlib import Path

import cv2
import pytest
import torch

from d2c.faces.framing import Framing
from d2c.faces.images import read_image, resize
from d2c.faces.landmarks import find_landmark_model
from ready_model.copies import without_copies
from ready_model.labels import Labeller
from ready_model.sources import Row, framed

UTKFACE = Framing("aligned", 128, ((0.30, 0.305), (0.685, 0.3075), (0.4925, 0.5925)))


def test_a_test_face_is_known_again_in_a_small_photo_of_another_set(shared, tmp_path):
    faces = sorted((shared / "utkface").iterdir())[::20]
    held_out, strangers, planted = faces[::2], faces[1::2], []
    for path in held_out[::6]:  # as WIKI has them: with a wide margin, at 64 pixels
        photo = cv2.copyMakeBorder(read_image(path), 70, 70, 70, 70, cv2.BORDER_REPLICATE)
        cv2.imwrite(str(tmp_path / path.name), resize(photo, 64, 64), [cv2.IMWRITE_JPEG_QUALITY, 85])
        planted.append(Row(tmp_path / path.name, "planted", 30, "", "", "train"))
    planted = framed(planted, tmp_path, UTKFACE, find_landmark_model())
    rows = [Row(path, "test", 30, "", "", "test") for path in held_out]
    rows += [Row(path, "stranger", 30, "", "", "train") for path in strangers]
    kept = [row.source for row in without_copies(rows + planted, tmp_path / "likeness.pt")]
    assert len(planted) > 90 and kept.count("planted") <= 3
    assert kept.count("test") == len(held_out) and kept.count("stranger") > 0.97 * len(strangers)


def test_the_teacher_neither_learns_from_held_out_faces_nor_relabels_them():
    random = torch.Generator().manual_seed(0)
    ages = torch.randint(20, 61, (6000,), generator=random)
    signs_of_age = 2 * (ages[:, None] > torch.linspace(20, 60, 256)) + torch.randn(6000, 256, generator=random)
    features = {Path(str(n)): signs for n, signs in enumerate(signs_of_age)}
    paths, labeller = list(features), Labeller(features)
    training = [Row(path, "", int(age), "", "", "train") for path, age in zip(paths[2:], ages[2:], strict=True)]
    others = [Row(paths[0], "", 99, "", "", "test"), Row(paths[1], "", None, "", "", "train")]
    teacher = labeller.train_teacher(training + others[:1])
    assert labeller.estimates(teacher, training) == labeller.estimates(labeller.train_teacher(training), training)
    assert labeller.error(teacher, training, "train") < 2  # a constant guess has 10
    tested, unlabelled = labeller.taught(teacher, others)
    assert tested.age == 99 and unlabelled.age == pytest.approx(labeller.estimates(teacher, others)[1])
