"""How each family of nets is trained."""

from dataclasses import dataclass, replace
from typing import Any


@dataclass(frozen=True)
class Recipe:
    solver: dict[str, Any]  # fields of SolverParameter
    batch: int
    max_iter: int | None = None
    epochs: int | None = None  # instead of max_iter; the window is then one epoch
    window: int = 0  # iterations between snapshots, validation passes and plateau tests
    curriculum: bool = False
    augment: bool = False
    jitter: bool = False
    zoom: float = 0
    erase: float = 0
    flip_average: bool = False
    drop_on_plateau: bool = False
    drop_by: tuple[float, ...] = ()  # shares of the cap at which the rate drops even without a plateau
    keep_best: bool = False
    pretrained_rate: float | None = None  # instead of the solver's, on a pretrained trunk


_D2C = Recipe(
    {
        "type": "SGD",
        "base_lr": 0.001,
        "lr_policy": "multistep",
        "gamma": 0.1,
        "momentum": 0.9,
        "weight_decay": 5e-4,
    },
    batch=256,
    max_iter=60_000,
    window=500,
    curriculum=True,
    augment=True,
    drop_on_plateau=True,
)
# The rate comes from the trunk.
_ITO = Recipe(
    {"type": "Nesterov", "lr_policy": "fixed", "momentum": 0.9, "weight_decay": 5e-4},
    batch=128,
    epochs=30,
    keep_best=True,
)
_BEST = Recipe(
    {
        "type": "Adam",
        "base_lr": 0.001,
        "lr_policy": "poly",
        "power": 1,
        "momentum": 0.9,
        "weight_decay": 1e-4,
    },
    batch=64,
    epochs=24,
    curriculum=True,
    augment=True,
    jitter=True,
    zoom=0.15,
    erase=0.75,
    flip_average=True,
    pretrained_rate=0.004,  # timm's a1 weights are large (deviation 0.25), so Adam's usual rate barely moves them
)

RECIPES = {
    # A small run meets its cap before its plateaus, and would otherwise end at a rate too noisy to compare nets.
    "d2c": {"paper": _D2C, "small": replace(_D2C, batch=64, max_iter=3000, window=100, drop_by=(0.8, 0.95))},
    "ito": {"paper": _ITO, "small": replace(_ITO, batch=64, epochs=6)},
    "best": {"paper": _BEST, "small": _BEST},
}
