"""What a layer needs to know, beyond its own settings, to become a tensor operation."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import torch

from d2c.engines.torch.parameters import Parameters

Operation = Callable[..., Any]
# Which forms of the layers to use. "plain" keeps to stock operations, which is all that ONNX can hold.
Tuning = Literal["cpu", "gpu", "plain"]


@dataclass(frozen=True)
class Context:
    parameters: Parameters
    training: bool
    tuning: Tuning
    dtype: torch.dtype = torch.float32  # of convolutions and wide products; weights and losses stay float32


def tuning_for(device: torch.device) -> Tuning:
    return "cpu" if device.type == "cpu" else "gpu"
