"""D2C's rate schedule: divide by 10 when the training age loss stops improving."""

from collections.abc import Sequence
from dataclasses import dataclass

from d2c.runs.curves import Curves
from python_layers.stopping import Patience

_PLATEAUS = 3
# A net that has only learnt the median sits on a plateau too, and needs its rate to leave it.
BEATS_CONSTANT = 0.97


@dataclass(frozen=True)
class Schedule:
    drops: tuple[int, ...]
    end: int


def plateau_schedule(curves: Curves, rule: Patience, cap: int, constant_mae: float, drop_by: Sequence[int]) -> Schedule:
    """`drop_by` has the latest iterations for the first drops."""
    drops: list[int] = []
    best, misses = 0.0, 0
    errors = dict(curves.means("age_mae", rule.window))
    for end, loss in curves.means("age_loss", rule.window):
        if end - rule.window < rule.start or (not drops and errors.get(end, 0) > BEATS_CONSTANT * constant_mae):
            continue
        best, misses = rule.judge(best, misses, loss)
        overdue = len(drops) < len(drop_by) and end >= drop_by[len(drops)]
        if (misses == rule.patience or overdue) and end < cap:
            if len(drops) == _PLATEAUS - 1:
                return Schedule(tuple(drops), end)
            drops.append(end)
            misses = 0
    return Schedule(tuple(drops), cap)
