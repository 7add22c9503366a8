"""Net_LDL's Gaussian target as a layer. Bottom: labels in 1..size."""

from python_layers.base import Blobs, Layer
from python_layers.equations import label_distribution


class LabelDistribution(Layer):
    def configure(self, size: int, sigma: float) -> None:
        self.size, self.sigma = size, sigma

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        top[0].reshape(len(bottom[0].data), self.size)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        top[0].data[...] = label_distribution(bottom[0].data, self.size, self.sigma)
