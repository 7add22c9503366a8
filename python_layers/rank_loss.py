"""Eqs. 5-8 with the early stop of section 3.3. Bottoms: scores, ages; face i pairs with face i + N/2."""

from typing import Any, Tuple

import numpy as np

from python_layers.base import Blobs, Loss
from python_layers.common import Array
from python_layers.equations import rank_loss
from python_layers.stopping import RANK_STATE_SIZE, STOPPED, Patience, observe_rank_loss


class RankLoss(Loss):
    portable = True

    def configure(self, **rule: Any) -> None:
        self.rule = Patience(**rule)

    def compute(self, predicted: Array, target: Array) -> Tuple[float, Array]:
        return rank_loss(predicted, target, self.xp)

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        super().setup(bottom, top)
        self.blobs.add_blob(RANK_STATE_SIZE)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        state = self.blobs[0].data
        if state[STOPPED]:
            # Caffe never clears a bottom's diff: without these zeros the last gradient would repeat.
            top[0].data[...], self.gradient = 0, np.zeros_like(bottom[0].data)
        else:
            super().forward(bottom, top)
            observe_rank_loss(self.rule, state, float(top[0].data[0]))
