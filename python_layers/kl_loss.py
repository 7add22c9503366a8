"""Net_LDL's loss as a layer. Bottoms: logits, target distribution."""

from typing import Tuple

from python_layers.base import Loss
from python_layers.common import Array
from python_layers.equations import kl_loss


class KLLoss(Loss):
    portable = True

    def compute(self, predicted: Array, target: Array) -> Tuple[float, Array]:
        return kl_loss(predicted, target, self.xp)
