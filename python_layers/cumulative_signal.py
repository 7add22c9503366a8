"""Eq. 1 as a layer. Bottom: labels in 1..size."""

from python_layers.base import Blobs, Layer
from python_layers.equations import cumulative_signal


class CumulativeSignal(Layer):
    def configure(self, size: int) -> None:
        self.size = size

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        top[0].reshape(len(bottom[0].data), self.size)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        top[0].data[...] = cumulative_signal(bottom[0].data, self.size)
