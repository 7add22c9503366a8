"""Regenerates MORPH II's S1 and S2 to the cell counts of D2C's Table 1, with whole subjects. S3 is the rest."""

from collections.abc import Sequence

import numpy as np

from d2c.datasets.records import FEMALE, MALE
from d2c.datasets.table import Face
from python_layers.common import Array

# Images in each of S1 and S2. S3 has all the others.
TABLE_1 = {("black", FEMALE): 1285, ("white", FEMALE): 1285, ("black", MALE): 3980, ("white", MALE): 3980}
_TABLE_1_TOTAL = 55_132
_TABLE_1_S3 = _TABLE_1_TOTAL - 2 * sum(TABLE_1.values())
_LEFT_TO_SOLVER = 150  # per cell: enough for it to place the subjects whose labels conflict


def _fill_exactly(counts: Array, room: Array, random: np.random.Generator) -> Array:
    """A subset for each row of `counts` that fills `room` (2 x cells) as far as whole subjects can."""
    from scipy.optimize import Bounds, LinearConstraint, milp

    kinds, kind_of, supply = np.unique(counts, axis=0, return_inverse=True, return_counts=True)
    constraints = [
        LinearConstraint(np.kron(np.eye(2), kinds[:, :-1].T), ub=room[:, :-1].ravel()),
        LinearConstraint(np.tile(np.eye(len(kinds)), 2), ub=supply),
    ]
    # A subject with some images outside the cells is taken only if the counts need it.
    gain = np.tile(1000 * kinds[:, :-1].sum(axis=1) - kinds[:, -1], 2)
    solution = milp(-gain, constraints=constraints, integrality=1, bounds=Bounds(0), options={"mip_rel_gap": 0})
    subset = np.full(len(counts), 2)
    for kind, (first, second) in enumerate(solution.x.round().astype(int).reshape(2, -1).T):
        members = random.permutation(np.flatnonzero(kind_of.ravel() == kind))
        subset[members[:first]] = 0
        subset[members[first : first + second]] = 1
    return subset


def regenerate_subsets(faces: Sequence[Face], groups: Array, random: np.random.Generator) -> tuple[Array, str]:
    """Each face's subset (0, 1, 2, or -1 for none), and how near the result is to Table 1."""
    has_race = any(face.race for face in faces)
    table = TABLE_1 if has_race else {("", FEMALE): 2570, ("", MALE): 7960}
    cells = {cell: index for index, cell in enumerate(table)}
    counts = np.zeros((groups.max() + 1, len(table) + 1), int)  # the last column is everyone else
    cell_of = np.array([cells.get((face.race, face.gender), len(table)) for face in faces])
    np.add.at(counts, (groups, cell_of), 1)
    quota = np.array([*table.values(), 0])
    whole = len(faces) > 0.9 * _TABLE_1_TOTAL
    if not whole:
        quota = np.ceil(quota * len(faces) / _TABLE_1_TOTAL).astype(int)
    quota = np.minimum(quota, counts.sum(axis=0) // 2)

    # Most subjects are drawn at random, since the solver would favour those with many images.
    subset, room = np.full(len(counts), 2), np.array([quota, quota])
    for group in random.permutation(len(counts)):
        cell = counts[group].argmax()
        side = room[:, cell].argmax()
        if np.count_nonzero(counts[group]) == 1 and room[side, cell] - counts[group, cell] >= _LEFT_TO_SOLVER:
            subset[group] = side
            room[side] -= counts[group]
    rest = subset == 2
    subset[rest] = _fill_exactly(counts[rest], room, random)

    exact = all(counts[subset == side].sum(axis=0)[:-1].tolist() == list(table.values()) for side in (0, 1))
    if not exact:
        how = "S1 and S2 regenerated, short of Table 1's counts"
    elif has_race:
        how = "S1 and S2 regenerated to Table 1's counts"
    else:
        how = "S1 and S2 regenerated to Table 1's gender totals, without race"
    # Such a subject's other images fit neither its subset nor, without a leak, S3.
    left_out = (subset[groups] < 2) & (cell_of == len(table))
    how += f"; S3 is the other {(subset[groups] == 2).sum():,} faces (the paper's has {_TABLE_1_S3:,})"
    if left_out.any():
        how += f", leaving out {left_out.sum()} images whose race conflicts with their subject's"
    return np.where(left_out, -1, subset[groups]), how
