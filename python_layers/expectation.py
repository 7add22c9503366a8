"""The mean of each face's distribution over consecutive ages. Bottom: probabilities, a column for each age."""

from typing import Sequence

from python_layers.base import Blobs, Layer
from python_layers.common import Array


class Expectation(Layer):
    portable = True

    def configure(self, youngest: int, oldest: int) -> None:
        self.ages = self.xp.arange(youngest, oldest + 1)

    def compute(self, probabilities: Array) -> Array:
        mean: Array = (probabilities * self.ages).sum(axis=1, keepdims=True)
        return mean

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        top[0].reshape(len(bottom[0].data), 1)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        top[0].data[...] = self.compute(bottom[0].data)

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        if propagate_down[0]:
            bottom[0].diff[...] = top[0].diff * self.ages
