"""A loss layer of your own. It runs inside Caffe's Python, so it may import only numpy and python_layers."""

from typing import Tuple

import numpy as np

from python_layers.base import Loss
from python_layers.common import Array


class HuberLoss(Loss):
    def configure(self, delta: float) -> None:
        self.delta = delta

    def compute(self, predicted: Array, target: Array) -> Tuple[float, Array]:
        error = predicted - target
        slope = np.clip(error, -self.delta, self.delta)
        return float((slope * (error - slope / 2)).mean()), slope / error.size
