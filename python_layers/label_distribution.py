"""Net_LDL's Gaussian target as a layer. Bottom: labels in 1..size."""

from python_layers.base import Signal
from python_layers.common import Array
from python_layers.equations import label_distribution


class LabelDistribution(Signal):
    portable = True

    def configure(self, size: int, sigma: float) -> None:
        self.size, self.sigma = size, sigma

    def compute(self, labels: Array) -> Array:
        return label_distribution(labels, self.size, self.sigma, self.xp)
