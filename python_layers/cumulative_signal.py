"""Eq. 1 as a layer. Bottom: labels in 1..size."""

from python_layers.base import Signal
from python_layers.common import Array
from python_layers.equations import cumulative_signal


class CumulativeSignal(Signal):
    portable = True

    def configure(self, size: int) -> None:
        self.size = size

    def compute(self, labels: Array) -> Array:
        return cumulative_signal(labels, self.size, self.xp)
