"""The one exception type for faults that users can mend."""

from collections.abc import Mapping
from importlib.util import find_spec
from typing import TypeVar

from python_layers.errors import UserError

__all__ = ["UserError", "look_up", "require_extra"]

T = TypeVar("T")

_EXTRAS = {
    "torch": ("torch", "numba", "onnx"),
    "pretrained": ("huggingface_hub", "safetensors"),
    "slurm": ("submitit",),
    "tensorboard": ("tensorboardX",),
}


def look_up(choices: Mapping[str, T], name: str, what: str) -> T:
    if name not in choices:
        raise UserError(f"unknown {what} {name!r}; choose from {', '.join(choices)}")
    return choices[name]


def require_extra(extra: str, purpose: str) -> None:
    if not all(find_spec(module) for module in _EXTRAS[extra]):
        raise UserError(f"{purpose} needs the '{extra}' extra. In the d2c source folder: pip install '.[{extra}]'")
