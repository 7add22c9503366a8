"""Scores from per-face predictions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from d2c.datasets.records import FEMALE
from d2c.datasets.table import Face
from d2c.serving.estimator import Estimates
from python_layers.common import Array

_CONSTANT_SPREAD = 0.05  # predictions that vary less than this share of what the ages do


def _mae_by(groups: Sequence[str], errors: Array) -> dict[str, dict[str, float]]:
    labels = np.array(groups)
    return {
        name: {"mae": float(errors[labels == name].mean()), "count": int((labels == name).sum())}
        for name in sorted(set(groups) - {""}, key=lambda name: (len(name), name))
    }


def age_scores(faces: Sequence[Face], predicted: Array, constant: float) -> dict[str, Any]:
    ages = np.array([face.age for face in faces])
    errors = np.abs(predicted - ages)
    return {
        "mae": float(errors.mean()),  # Eq. 10
        "mean_error": float((predicted - ages).mean()),  # above 0 where it guesses too old
        "cs5": float(100 * (errors <= 5).mean()),
        "constant_mae": float(np.abs(ages - constant).mean()),
        "predicts_constant": bool(predicted.std() < _CONSTANT_SPREAD * ages.std()),
        "cumulative_score": [float(100 * (errors <= level).mean()) for level in range(16)],
        "by_age": _mae_by([f"{age // 10 * 10}-{age // 10 * 10 + 9}" for age in ages], errors),
        "by_gender": _mae_by([face.gender for face in faces], errors),
        "by_race": _mae_by([face.race for face in faces], errors),
    }


def gender_hits(faces: Sequence[Face], female: Array) -> Array:
    """1 for right, 0 for wrong, NaN where the face has no gender label."""
    hits = (female >= 0.5) == np.array([face.gender == FEMALE for face in faces])
    return np.where([bool(face.gender) for face in faces], hits, np.nan)


def score(faces: Sequence[Face], estimates: Estimates, constant: float) -> dict[str, Any]:
    scores: dict[str, Any] = {"count": len(faces), "mae": None, "cs5": None, "constant_mae": None}
    if estimates.age is not None:
        scores |= age_scores(faces, estimates.age, constant)
    if estimates.expected_age is not None:
        scores["expected_mae"] = age_scores(faces, estimates.expected_age, constant)["mae"]
    if estimates.female is not None and (genders := [face.gender for face in faces if face.gender]):
        scores["gender_accuracy"] = float(100 * np.nanmean(gender_hits(faces, estimates.female)))
        scores["majority_accuracy"] = 100 * max(map(genders.count, set(genders))) / len(genders)
        scores["predicts_one_gender"] = len(set(genders)) > 1 and len(set(estimates.female >= 0.5)) == 1
        if estimates.age is None:
            scores["predicts_constant"] = scores["predicts_one_gender"]
    return scores
