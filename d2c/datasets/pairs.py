"""Curriculum pair lists (D2C, section 3.2): large age gaps first, ties last."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from d2c import stored
from d2c.errors import UserError
from d2c.files import write_file
from python_layers.batches import stage_path
from python_layers.common import Array

STAGES = 5
# A stage's list has whole rounds, in which every face is paired once; training laps it in new orders.
_PAIRS_PER_STAGE = 25_000
_PAIRS_IN_LAST_STAGE = 100_000
_MOST_ROUNDS = 16
_SWEEPS = 12


def _halves(ages: Array, order: Array) -> Array:
    """Sort by age and match the two halves; no other pairing has a larger least gap."""
    ranked = order[np.argsort(ages[order], kind="stable")]
    return np.stack([ranked[: (len(ranked) + 1) // 2], ranked[len(ranked) // 2 :]])


def largest_gap(ages: Array) -> int:
    """The largest least gap at which every face still has a partner."""
    younger, older = ages[_halves(ages, np.arange(len(ages)))]
    return int((older - younger).min())


def falling_gaps(ages: Array, stages: int = STAGES) -> list[int]:
    return sorted({round(gap) for gap in np.linspace(0, largest_gap(ages), stages)}, reverse=True)


def draw_round(ages: Array, gap: int, random: np.random.Generator) -> Array:
    """Pairs of positions in `ages`, `gap` or more apart. Each is used once; with an odd count, one twice."""
    pairs = _halves(ages, random.permutation(len(ages)))
    count = pairs.shape[1]
    half = count // 2
    for _ in range(_SWEEPS):
        # Two pairs trade partners wherever both stay far enough apart.
        pairs = pairs.take(random.permutation(count), axis=1)
        pairs = np.where(random.random(count) < 0.5, pairs, pairs[::-1])
        (a, b), (c, d) = pairs[:, :half], pairs[:, half : 2 * half]
        allowed = (np.abs(ages[a] - ages[d]) >= gap) & (np.abs(ages[c] - ages[b]) >= gap) & (a != d) & (c != b)
        b[:], d[:] = np.where(allowed, d, b), np.where(allowed, b, d)
    return pairs.T


def _format(keys: Array, ages: Array, pairs: Array) -> bytes:
    """Fixed-width lines, put together as arrays because a list has up to 100,000 of them."""
    key_text, age_text = (
        np.frombuffer("".join(map(form.format, column.tolist())).encode(), np.uint8).reshape(len(column), -1)
        for form, column in (("{:08d} ", keys), (" {:3d}", ages))
    )
    ends = np.full((len(pairs), 1), ord("\n"), np.uint8)
    return np.hstack([text[pairs].reshape(len(pairs), -1) for text in (key_text, age_text)] + [ends]).tobytes()


def write_pairs(folder: Path, keys: Array, ages: Array, gaps: Sequence[int], seed: int, fingerprint: str) -> None:
    """One file per stage for the faces `keys`, whose ages are `ages`."""
    if not gaps or list(gaps) != sorted(set(gaps), reverse=True) or gaps[-1] < 0:
        raise UserError(f"gaps must fall from stage to stage and stay at or above 0, not {list(gaps)}")
    if gaps[0] > largest_gap(ages):
        raise UserError(
            f"with a least gap of {gaps[0]} years some faces have no partner, which would skew the age loss; "
            f"the largest possible is {largest_gap(ages)}"
        )
    # Without this file the folder is no pair list, so a half-written one is never read.
    (folder / "pairs.json").unlink(missing_ok=True)
    for stage, gap in enumerate(gaps):
        wanted = _PAIRS_IN_LAST_STAGE if stage == len(gaps) - 1 else _PAIRS_PER_STAGE
        rounds = int(np.clip(round(2 * wanted / len(keys)), 1, _MOST_ROUNDS))
        random = np.random.default_rng([seed, stage])
        pairs = np.concatenate([draw_round(ages, gap, random) for _ in range(rounds)])
        header = f"# Stage {stage + 1} of {len(gaps)}: ages {gap} or more years apart\n# key_a key_b age_a age_b\n"
        write_file(Path(stage_path(str(folder), stage)), header.encode() + _format(keys, ages, pairs))
    stale = len(gaps)
    while (left := Path(stage_path(str(folder), stale))).exists():
        left.unlink()
        stale += 1
    stored.write("lists", folder / "pairs.json", {"gaps": list(gaps), "seed": seed, "fingerprint": fingerprint})
