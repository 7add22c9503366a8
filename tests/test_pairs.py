"""Pair lists, and the batches that the data layer makes of them."""

import shutil

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import d2c, refusal

from d2c.datasets.pairs import draw_round, falling_gaps, largest_gap
from d2c.datasets.table import Dataset
from python_layers.augmentation import Augmentation
from python_layers.batches import Batches
from python_layers.common import read_stored
from python_layers.preprocess import InputSpec, Views, centre_views, fill_batch

ages = st.lists(st.integers(0, 100), min_size=2, max_size=200).map(np.array)


@given(ages, st.integers(0, 99))
def test_a_round_pairs_every_face_once_at_every_stages_gap(ages, seed):
    gaps = falling_gaps(ages)
    assert gaps[-1] == 0
    for gap in gaps:
        pairs = draw_round(ages, gap, np.random.default_rng(seed))
        assert set(pairs.ravel()) == set(range(len(ages))) and pairs.size == len(ages) + len(ages) % 2
        assert np.abs(np.diff(ages[pairs])).min() >= gap and (pairs[:, 0] != pairs[:, 1]).all()


@given(st.lists(st.integers(0, 30), min_size=6, max_size=6).map(np.array))
def test_the_first_gap_is_the_largest_possible(ages):
    from itertools import permutations

    assert largest_gap(ages) == max(np.abs(np.diff(np.reshape(order, (3, 2)))).min() for order in permutations(ages))


def test_the_last_stage_is_random_pairing_with_ties_and_in_either_order():
    ages = np.random.default_rng(0).integers(20, 60, 20_000)
    gaps = np.diff(ages[draw_round(ages, 0, np.random.default_rng(1))])
    assert (gaps == 0).mean() == pytest.approx(1 / 40, abs=0.005) and abs(np.sign(gaps).mean()) < 0.04
    assert np.abs(gaps).mean() == pytest.approx(40 / 3, abs=0.3)


def batches(data, **settings):
    return Batches(str(data), {"size": 72, "crop": 64}, (0, 122), batch=16, curriculum=40, augment=True, **settings)


@given(st.lists(st.integers(0, 3000), min_size=2, max_size=6), st.integers(0, 5))
def test_a_batch_depends_on_seed_and_number_alone(small, numbers, seed):
    used = batches(small, seed=seed)
    keys, views = [used.training(number) for number in numbers][-1]
    fresh_keys, fresh_views = batches(small, seed=seed).training(numbers[-1])
    assert np.array_equal(keys, fresh_keys) and np.array_equal(views[:3], fresh_views[:3])
    assert not np.array_equal(views[:3], batches(small, seed=seed + 1).training(numbers[-1])[1][:3])


def test_batches_follow_the_curriculum_over_training_faces_only(small):
    source, dataset = batches(small), Dataset(small)
    gaps = read_stored(small / "splits/holdout/pairs/pairs.json")["gaps"]
    drawn = np.array([source.training(number)[0] for number in range(328)])  # to the end of the last list
    least = np.abs(np.diff(dataset.ages[drawn].reshape(328, 2, 8), axis=1)).min(axis=(1, 2))
    assert all(least[10 * stage : 10 * stage + 10].min() >= gap for stage, gap in enumerate(gaps))
    assert least[:40].min() > 0 and least[40:].min() == 0
    counts = np.bincount(drawn.ravel())[dataset.split().train]
    assert counts.sum() == drawn.size and 16 <= counts.min() <= counts.max() <= 20  # 16 rounds, and 4 half rounds


@given(st.integers(1, 9))
def test_a_validation_pass_sees_each_face_once(small, parts):
    source = batches(small, parts=parts)
    assert sorted(np.concatenate([source.validating(n)[0] for n in range(parts, 2 * parts)])) == sorted(
        source.validation
    )


def test_preprocessing_against_slices_and_opencv():
    face = np.random.default_rng(0).integers(0, 256, (3, 32, 32), np.uint8)
    out = np.empty((1, 3, 27, 27), np.float32)
    fill_batch(out, [face], InputSpec(32, 27, mean=(1, 2, 3)), Views([1], [4], [True]))
    assert np.array_equal(out[0], face[:, 1:28, 30:3:-1] - np.array([1, 2, 3])[:, None, None])
    assert centre_views(InputSpec(256, 227), 1).top == 14
    out, spec = np.empty((1, 3, 64, 64), np.float32), InputSpec(64, 64, standardise=True)
    fill_batch(out, [face], spec, centre_views(spec, 1))
    enlarged = np.array([cv2.resize(plane.astype(np.float32), (64, 64)) for plane in face])
    np.testing.assert_allclose(out[0], (enlarged - enlarged.mean()) / enlarged.std(), atol=1e-4)


def test_a_zoomed_view_against_opencv():
    face = np.random.default_rng(0).integers(1, 256, (3, 32, 32), np.uint8)
    views = Views([2], [5], [True], sizes=np.array([[40, 48]]))
    out = np.empty((1, 3, 27, 27), np.float32)
    fill_batch(out, [face], InputSpec(32, 27), views)
    expected = np.array([cv2.resize(plane.astype(np.float32), (48, 40)) for plane in face])[:, 2:29, 31:4:-1]
    np.testing.assert_allclose(out[0], expected, atol=1e-3)


@given(st.integers(16, 200), st.integers(0, 20), st.floats(0.01, 1), st.floats(0.01, 1), st.integers(0, 99))
def test_random_views_stay_inside_the_face(crop, margin, zoom, erase, seed):
    spec = InputSpec(crop + margin, crop)
    views = Augmentation(True, zoom, erase).draw(np.random.RandomState(seed), spec, 1000)
    corners = np.stack([views.top, views.left], axis=1)
    assert (corners >= 0).all() and (corners + crop <= views.sizes).all()
    assert views.sizes.max() <= round(1.05 * (1 + zoom) * spec.size)
    extents = views.effects[-1].values.sum(axis=2)
    assert extents.max() <= crop / 2 + 1
    assert abs(extents.all(axis=1).mean() - erase) < 0.07


def test_erasing_sets_one_rectangle_of_the_normalised_input_to_zero():
    spec, out = InputSpec(20, 20, mean=(1, 2, 3)), np.empty((8, 3, 20, 20), np.float32)
    views = Augmentation(erase=1).draw(np.random.RandomState(0), spec, 8)
    fill_batch(out, np.full((8, 3, 20, 20), 9, np.uint8), spec, views)
    for image in out:
        rows, columns = np.nonzero(image[0] == 0)
        expected = np.broadcast_to(np.float32([8, 7, 6])[:, None, None], image.shape).copy()
        expected[:, rows.min() : rows.max() + 1, columns.min() : columns.max() + 1] = 0
        assert np.array_equal(image, expected) and 16 <= len(rows) <= 100


def test_blur_fade_and_grain_change_their_share_of_faces_as_they_should():
    spec = InputSpec(24, 24, mean=(0, 0, 0))
    face = np.random.default_rng(0).integers(0, 256, (3, 24, 24), np.uint8)
    face = np.minimum(face, face[..., ::-1])  # the same when flipped
    changed = {}
    for effect in ("blur", "fade", "grain"):
        out = np.empty((1000, 3, 24, 24), np.float32)
        fill_batch(out, [face] * 1000, spec, Augmentation(**{effect: 0.4}).draw(np.random.RandomState(0), spec, 1000))
        changed[effect] = out[np.abs(out - face).max(axis=(1, 2, 3)) > 0.01]
        assert 340 < len(changed[effect]) < 450
    assert (np.abs(np.diff(changed["blur"])).mean(axis=(1, 2, 3)) < np.abs(np.diff(face.astype(float))).mean()).all()
    assert changed["blur"].mean() == pytest.approx(face.mean(), abs=1)
    assert all(np.corrcoef(faded[0].ravel(), face[0].ravel())[0, 1] > 0.9999 for faded in changed["fade"])
    noise = changed["grain"] - face
    assert np.abs(noise - noise[:, :1]).max() < 1e-3 and abs(noise.mean()) < 0.1  # grey, and no brighter


def test_make_pairs_writes_readable_lists_that_runs_follow(small, tmp_path):
    data = shutil.copytree(small, tmp_path / "data")
    d2c("make-pairs", data, "--gaps 9 0")
    lists = data / "splits/holdout/pairs"
    assert sorted(path.name for path in lists.iterdir()) == ["pairs.json", "stage_1.txt", "stage_2.txt"]
    rows = np.loadtxt(lists / "stage_1.txt", int)
    assert np.array_equal(Dataset(data).ages[rows[:, :2]], rows[:, 2:]) and np.abs(np.diff(rows[:, 2:])).min() == 9
    d2c("make-prototxt --seed 1 --data", data, "--out", tmp_path / "net")
    assert read_stored(tmp_path / "net/lists/pairs/pairs.json")["gaps"] == [9, 0]
    assert "largest possible" in refusal("make-pairs", data, "--gaps 70 0")
    with open(lists / "stage_1.txt", "a") as file:
        file.write(f"{Dataset(data).split().test[0]} {rows[0, 0]}\n")
    assert "no training face" in refusal("make-prototxt --data", data, "--pairs", lists, "--out", tmp_path / "leaky")
