from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import face

from d2c.datasets.leaks import group_faces
from d2c.datasets.protocols import Splitter
from d2c.datasets.sides import Photo
from d2c.datasets.table import PARTS, Dataset
from d2c.faces.hashing import SAME_PHOTO, find_copies


def make_splits(faces, protocol, lists=(), seed=0):
    photos = [Photo(one.digest, 1) for one in faces]
    return Splitter(faces, photos, np.arange(len(faces)), seed).make_splits(protocol, lists)


links = st.lists(st.tuples(st.integers(0, 60), st.integers(0, 200)), min_size=1, max_size=60)


@given(links, st.sampled_from(["holdout", "4fold", "lopo"]), st.integers(0, 9))
def test_no_subject_or_image_lands_on_two_sides(links, protocol, seed):
    faces = [face(subject=f"s{s}", digest=f"d{d}") for s, d in links] + [
        face(subject=f"x{n}", digest=f"x{n}") for n in range(70)
    ]
    splits = make_splits(faces, protocol, seed=seed)
    for split in splits:
        parts = (split.train, split.validation, split.test)
        assert sorted(np.concatenate(parts)) == list(range(len(faces))) and all(map(len, parts))
        for name in ("subject", "digest"):
            sides = [{getattr(faces[key], name) for key in part} for part in parts]
            assert sum(map(len, sides)) == len(set().union(*sides))
    if protocol != "holdout":
        assert sorted(np.concatenate([split.test for split in splits])) == list(range(len(faces)))


@given(links)
def test_groups_are_the_connected_components(links):
    from scipy.sparse.csgraph import connected_components

    pairs = np.array(links)
    expected = connected_components((pairs[:, None] == pairs[None]).any(axis=2))[1]
    groups = group_faces([face(subject=f"s{s}", digest=f"d{d}") for s, d in links], np.arange(len(links)))
    assert np.array_equal(groups[:, None] == groups, expected[:, None] == expected)


@given(st.integers(100, 300), st.integers(1, 100), st.sampled_from(["holdout", "4fold"]), st.booleans(), st.randoms())
def test_a_face_keeps_its_side_in_any_order_and_among_more_faces(count, added, protocol, has_subjects, random):
    def sides(faces):
        splits = make_splits(faces, protocol)
        return {(s.name, part, faces[key].digest) for s in splits for part in PARTS for key in getattr(s, part)}

    faces = [face(subject=f"s{n % 90}" if has_subjects else "", digest=f"d{n}") for n in range(count + added)]
    assert sides(faces[:count]) < sides(random.sample(faces, len(faces)))


def test_the_shares_are_those_of_the_protocol():
    (split,) = make_splits([face(digest=f"d{n}") for n in range(20_000)], "holdout")
    assert [len(getattr(split, part)) / 20_000 for part in PARTS] == pytest.approx([0.72, 0.08, 0.2], abs=0.01)


@given(st.integers(0, 2**16), st.integers(0, 300), st.integers(1, 12))
def test_the_search_for_copies_agrees_with_comparing_every_pair(seed, count, spread):
    random = np.random.default_rng(seed)
    photos = random.integers(20, 230, (40, 16))
    hashes, among = (
        (random.choice(photos, n) + random.integers(0, spread, (n, 16))).astype(np.uint8) for n in (200, count)
    )
    distances = np.linalg.norm((hashes[:, None].astype(int) - among) * ([1] * 13 + [3] * 3), axis=2)
    least, found = distances.min(axis=1, initial=np.inf), find_copies(hashes, among)
    assert np.array_equal(found >= 0, least <= SAME_PHOTO)
    assert np.array_equal(distances[found >= 0, found[found >= 0]], least[found >= 0])


def morph_roster(seed):
    """Table 1's totals, about four images a subject, and 33 subjects whose race labels conflict."""
    random = np.random.default_rng(seed)
    totals = {("black", "female"): 5757, ("white", "female"): 2601, ("other", "female"): 129}
    totals |= {("black", "male"): 36803, ("white", "male"): 7999, ("other", "male"): 1843}
    faces = []
    for (race, gender), total in totals.items():
        subjects = np.repeat(np.arange(total), random.geometric(1 / 4.05, total))[:total]
        faces += [
            face(subject=f"{race}{gender}{s}", digest=f"{race}{gender}{n}", gender=gender, race=race)
            for n, s in enumerate(subjects)
        ]
    for n in range(33):
        for one in faces:
            if one.subject == f"whitemale{n}":
                one.subject = f"{'black' if n % 4 else 'other'}male{n}"
    return faces


@pytest.mark.parametrize("seed", range(3))
def test_morph_subsets_have_table_1s_counts_and_share_no_subject(seed):
    faces = morph_roster(seed)
    first, second = make_splits(faces, "morph", seed=seed)
    s1, s2 = ({*split.train, *split.validation} for split in (first, second))
    s3 = set(first.test) - s2
    table_1 = {("black", "female"): 1285, ("white", "female"): 1285, ("black", "male"): 3980, ("white", "male"): 3980}
    for subset in (s1, s2):
        assert Counter((faces[key].race, faces[key].gender) for key in subset) == table_1
    subjects = [{faces[key].subject for key in subset} for subset in (s1, s2, s3)]
    assert sum(map(len, subjects)) == len(set().union(*subjects))
    left_out = [faces[key] for key in set(range(55_132)) - s1 - s2 - s3]
    assert all(one.race == "other" and one.subject not in subjects[2] for one in left_out) and len(left_out) < 33
    assert set(second.test) == s1 | s3 and "regenerated to Table 1's counts" in first.description
    assert f"S3 is the other {len(s3):,} faces" in first.description


def test_given_lists_stay_as_published_and_validation_avoids_their_leaks():
    faces = [face(digest=f"d{n % 50}") for n in range(90)]
    (split,) = make_splits(faces, "given", [np.arange(50), np.arange(50, 90)])
    assert sorted([*split.train, *split.validation]) == list(range(50)) and split.validation.min() >= 40
    assert split.test.tolist() == list(range(50, 90))


def test_missing_ages_leave_the_test_set_whole(small):
    dataset = Dataset(small)
    whole, sparse = dataset.split(), dataset.split("holdout-T4")
    dropped = set(dataset.ages[whole.train]) - set(dataset.ages[sparse.train])
    assert dropped == set(range(5, 81, 4)) & set(dataset.ages[whole.train])
    assert np.array_equal(whole.test, sparse.test)
