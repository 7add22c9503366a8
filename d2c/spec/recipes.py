"""How each family of nets is trained: the defaults of a spec, by recipe and profile."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from python_layers.augmentation import Augmentation

LOSS_WEIGHTS = {"alpha": 1, "beta": 0.5, "balance": 1}  # D2C's Eq. 9, and gender beside age
ITERATIONS_PER_FACE = "least_iterations_per_face"  # no field of a spec: it lets a study's runs grow with the dataset
# The schedules in studies are from the pilots in docs/results. With fixed drops, no net gains by when its plateau
# is noticed.
_FIXED_DROPS = {"schedule.policy": "steps", "schedule.drops": [0.6, 0.85]}


@dataclass(frozen=True)
class Recipe:
    settings: Mapping[str, Any]
    augmentation: Augmentation | None
    oldest: int | None = None  # the outputs span 0 to at least this age, not only the data's ages
    trunk_lr: Mapping[str, float] = field(default_factory=dict)  # instead of solver.lr, on these trunks
    tuning_lr_share: float = 1  # of that lr, for a start from a model that has been trained on faces
    least_iterations: int = 1  # where the recipe's epochs would be fewer
    in_studies: Mapping[str, Any] = field(default_factory=dict)  # where `settings` are too brief to compare nets

    def changed(self, settings: Mapping[str, Any]) -> Recipe:
        return replace(self, settings={**self.settings, **settings})


_D2C = Recipe(
    {
        "solver.type": "SGD",
        "solver.lr": 0.001,
        "solver.batch_size": 256,
        "solver.momentum": 0.9,
        "solver.weight_decay": 5e-4,
        "schedule.policy": "plateau",
        "schedule.max_iter": 60_000,
        "schedule.window": 500,
        "schedule.curriculum": 1 / 3,
    },
    Augmentation(),
)
# A small run meets its cap before its plateaus, and would otherwise end at a noisy lr.
_SMALL_D2C = replace(
    _D2C.changed(
        {"solver.batch_size": 64, "schedule.max_iter": 3000, "schedule.window": 100, "schedule.drops": (0.8, 0.95)}
    ),
    in_studies={"schedule.max_iter": 12_000, ITERATIONS_PER_FACE: 1, **_FIXED_DROPS, "schedule.window": 1000},
)

# The paper gives no lr. The small profile's were chosen on UTKFace's validation faces; the others are untuned.
_ITO = Recipe(
    {
        "solver.type": "Nesterov",
        "solver.lr": 0.001,
        "solver.batch_size": 128,
        "solver.momentum": 0.9,
        "solver.weight_decay": 5e-4,
        "schedule.policy": "fixed",
        "schedule.epochs": 30,
        "schedule.keep_best": True,
    },
    augmentation=None,
    oldest=100,
    trunk_lr={"resnet152": 0.01, "wrn16_8": 0.01},
)
_SMALL_ITO = replace(
    _ITO.changed({"solver.batch_size": 64, "schedule.epochs": 6}),
    trunk_lr={"vgg16": 0.003, "resnet152": 0.01, "wrn16_8": 0.03},
    in_studies={"schedule.epochs": 24, **_FIXED_DROPS},
)

_BEST = Recipe(
    {
        "solver.type": "Adam",
        "solver.lr": 0.001,
        "solver.batch_size": 64,
        "solver.momentum": 0.9,
        "solver.weight_decay": 0,
        "schedule.policy": "poly",
        "schedule.epochs": 4,
        "input.flip_average": True,
    },
    Augmentation(jitter=True, zoom=0.15, erase=0.25, blur=0.25, fade=0.25, grain=0.4),
    # timm's a1 weights are large (deviation 0.25), so Adam's usual lr barely moves them.
    trunk_lr={"clip_resnet50": 2e-4, "resnet18": 0.004, "resnet50": 0.004},
    tuning_lr_share=0.2,
    least_iterations=100,
)

RECIPES = {
    "d2c": {"paper": _D2C, "small": _SMALL_D2C},
    "ito": {"paper": _ITO, "small": _SMALL_ITO},
    "best": {"paper": _BEST, "small": _BEST},
}
