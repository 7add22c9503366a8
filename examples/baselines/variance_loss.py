"""The variance of each face's distribution over the ages, averaged over the faces."""

from typing import Tuple

from python_layers.base import Loss
from python_layers.common import Array


class VarianceLoss(Loss):
    portable = True
    per_face_target = True

    def compute(self, predicted: Array, target: Array) -> Tuple[float, Array]:
        ages = self.xp.arange(predicted.shape[1])
        squares = (ages - (predicted * ages).sum(axis=1, keepdims=True)) ** 2
        # The mean moves with the probabilities too, but at the mean the variance's slope in it is 0.
        return (predicted * squares).sum() / len(predicted), squares / len(predicted)
