"""Eq. 4's L1 loss as a layer. Bottoms: prediction, target."""

from typing import Tuple

from python_layers.base import Loss
from python_layers.common import Array
from python_layers.equations import l1_loss


class L1Loss(Loss):
    portable = True

    def compute(self, predicted: Array, target: Array) -> Tuple[float, Array]:
        return l1_loss(predicted, target, self.xp)
