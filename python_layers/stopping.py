"""The patience test behind the rank branch's early stop and the rate drops."""

from typing import NamedTuple, Tuple

from python_layers.common import Array


class Patience(NamedTuple):
    """A plateau is `patience` windows in a row that beat the best one by less than `tolerance`."""

    window: int
    start: int  # windows that begin before this step are not judged
    patience: int = 3
    tolerance: float = 0.005

    def judge(self, best: float, misses: int, mean: float) -> Tuple[float, int]:
        """The best mean and the misses since, after one more window. A best of 0 means none yet."""
        if best == 0 or mean < best * (1 - self.tolerance):
            return mean, 0
        return best, misses + 1


# The rank stop lives in a blob, so that snapshots carry it.
STEPS, WINDOW_SUM, BEST, MISSES, STOPPED = range(5)
RANK_STATE_SIZE = 5


def observe_rank_loss(rule: Patience, state: Array, loss: float) -> None:
    """Add one batch's rank loss to `state`, and latch STOPPED at a plateau."""
    state[STEPS] += 1
    state[WINDOW_SUM] = float(state[WINDOW_SUM]) + loss
    if int(state[STEPS]) % rule.window:
        return
    if state[STEPS] - rule.window >= rule.start:
        mean = float(state[WINDOW_SUM]) / rule.window
        state[BEST], state[MISSES] = rule.judge(float(state[BEST]), int(state[MISSES]), mean)
        state[STOPPED] = state[MISSES] >= rule.patience
    state[WINDOW_SUM] = 0
