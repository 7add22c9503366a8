"""Eqs. 5-8 with the early stop of section 3.3. Bottoms: scores, ages; face i pairs with face i + N/2."""

from typing import Any, Tuple

import numpy as np

from python_layers.base import Loss
from python_layers.common import Array
from python_layers.equations import rank_loss
from python_layers.stopping import RANK_STATE_SIZE, STOPPED, Patience, observe_rank_loss


class RankLoss(Loss):
    def configure(self, **rule: Any) -> None:
        self.rule = Patience(**rule)
        self.blobs.add_blob(RANK_STATE_SIZE)

    def compute(self, predicted: Array, target: Array) -> Tuple[float, Array]:
        state = self.blobs[0].data
        if state[STOPPED]:
            # Caffe never clears a bottom's diff: without these zeros the last gradient would repeat.
            return 0.0, np.zeros_like(predicted)
        loss, gradient = rank_loss(predicted, target)
        observe_rank_loss(self.rule, state, loss)
        return loss, gradient
