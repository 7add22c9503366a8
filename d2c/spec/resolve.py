"""Names, files and settings to one complete RunSpec. Every default is applied here and nowhere else.

A field takes its value from the first of these that has one: the user's settings, the head, the recipe, the trunk.
"""

import math
import os
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from d2c.datasets.table import Dataset
from d2c.errors import UserError, look_up
from d2c.nets.heads import Head, find_head
from d2c.nets.trunks import Trunk, find_trunk
from d2c.ready import model_path
from d2c.spec.faces import choose_faces, choose_gaps, measure_facts
from d2c.spec.fields import DataFacts, RunSpec, ScheduleSpec, SolverSpec, to_plain
from d2c.spec.recipes import LOSS_WEIGHTS, RECIPES, Recipe
from d2c.spec.settings import Settings, flatten, full_key, nest
from python_layers.augmentation import Augmentation
from python_layers.preprocess import InputSpec

DEFAULT_NET, DEFAULT_DATA = "d2c", "data/default"
_EPOCHS = "schedule.epochs"  # no field: another way to give schedule.max_iter
_GROUPS = {
    "input": InputSpec._fields,
    "augmentation": Augmentation._fields,
    "solver": [field.name for field in fields(SolverSpec)],
    "schedule": [field.name for field in fields(ScheduleSpec)],
}
_KEYS = [
    *(field.name for field in fields(RunSpec) if field.name not in (*_GROUPS, "loss", "facts")),
    *(f"{group}.{name}" for group, names in _GROUPS.items() for name in names),
    "augmentation",
    _EPOCHS,
]


def resolve(settings: Settings, dataset: Dataset | None = None) -> RunSpec:
    """The spec of a run on a built dataset. `dataset` is the one that `settings` name, if it is open already."""
    given = flatten(settings)
    dataset = dataset or Dataset(Path(str(given.get("data", DEFAULT_DATA))))
    # The settings are checked before they choose any face, and the faces then decide the length of an epoch.
    given = {"profile": dataset.profile} | given | {"data": os.path.abspath(dataset.folder)}
    draft = resolve_with_facts(given, DataFacts("", dataset.youngest, dataset.oldest, 1, 1))
    split = choose_faces(dataset, draft.split or None, draft.whole, find_head(draft.net).gender == "only")
    spec = resolve_with_facts(given | {"split": split.name}, measure_facts(dataset, split))
    return replace(spec, gaps=choose_gaps(spec, dataset, split))


def resolve_with_facts(settings: Settings, facts: DataFacts) -> RunSpec:
    """The spec of a run on data that need not be at hand. It has no split or gaps unless `settings` do."""
    given = flatten(settings)
    net, profile = str(given.get("net", DEFAULT_NET)), str(given.get("profile", "paper"))
    head = find_head(net)
    recipe = look_up(look_up(RECIPES, head.recipe, "recipe"), profile, "profile")
    trunk_name = str(given.get("trunk", head.trunk))
    trunk = find_trunk(trunk_name, profile)

    values: dict[str, Any] = {"net": net, "trunk": trunk_name, "profile": profile}
    values |= _defaults(recipe, trunk_name, trunk, facts)
    values |= _loss_defaults(head, net)
    if given.get("weights") and not str(given["weights"]).endswith(".safetensors"):
        values["solver.lr"] *= recipe.tuning_lr_share
    for overrides in (flatten(head.defaults), given):
        _override(values, overrides)
    _count_iterations(values, facts, recipe)
    spec = RunSpec.from_dict({"loss": {}} | nest(_tidied(values)) | {"facts": to_plain(facts)})
    if head.gender and not facts.has_gender:
        raise UserError(f"net {net} predicts gender, but {spec.data} has no gender labels")
    _check(spec)
    return replace(spec, schedule=replace(spec.schedule, window=min(spec.schedule.window, spec.schedule.max_iter)))


def _defaults(recipe: Recipe, trunk_name: str, trunk: Trunk, facts: DataFacts) -> dict[str, Any]:
    defaults = {
        "seed": 0,
        "data": DEFAULT_DATA,
        "split": "",
        "whole": False,
        "ages": (facts.youngest, facts.oldest) if recipe.oldest is None else (0, max(recipe.oldest, facts.oldest)),
        "gaps": (),
        "pairs": None,
        "weights": None,
        "pretrained": trunk.pretrained,
        "dropout": trunk.dropout,
        "input": trunk.input,
        "augmentation": recipe.augmentation,
    }
    values = flatten(to_plain(defaults)) | dict(recipe.settings)
    values["solver.lr"] = recipe.trunk_lr.get(trunk_name, values["solver.lr"])
    return values


def _loss_defaults(head: Head, net: str) -> dict[str, Any]:
    if not isinstance(head.settings, tuple):
        return flatten({"loss": head.settings})
    if unknown := [name for name in head.settings if name not in LOSS_WEIGHTS]:
        raise UserError(f'net {net} needs a default for its setting {unknown[0]}: settings={{"{unknown[0]}": 1}}')
    return {f"loss.{name}": LOSS_WEIGHTS[name] for name in head.settings}


def _override(values: dict[str, Any], overrides: Settings) -> None:
    loss_keys = [key for key in values if key.startswith("loss.")]
    for written, value in overrides.items():
        name = written.removeprefix("loss.")
        if (name != written or name in LOSS_WEIGHTS) and f"loss.{name}" not in loss_keys:
            raise UserError(f"net {values['net']} has no {name} to set; it has {', '.join(loss_keys) or 'none'}")
        key = full_key(written, [*_KEYS, *loss_keys])
        if key in loss_keys:
            _check_loss_setting(key, value, values[key])
        if key == "schedule.max_iter":
            values.pop(_EPOCHS, None)
        if key == "augmentation":
            _switch_augmentation(values, value)
            continue
        if key.startswith("augmentation."):
            _switch_augmentation(values, True)
        values[key] = value


def _check_loss_setting(key: str, value: Any, default: Any) -> None:
    """A head's setting keeps the kind of its default."""
    if isinstance(default, bool | str):
        if not isinstance(value, type(default)):
            raise UserError(f"{key} must be a {type(default).__name__}, like its default, not {value!r}")
    elif isinstance(value, bool) or not isinstance(value, int | float) or not math.isfinite(value):
        raise UserError(f"{key} must be a number, not {value!r}")
    elif value < 0 and key.removeprefix("loss.") in LOSS_WEIGHTS:
        raise UserError(f"{key} is a weight and cannot be {value}")


def _switch_augmentation(values: dict[str, Any], wanted: Any) -> None:
    if wanted is not None and not isinstance(wanted, bool):
        raise UserError(f"augmentation is true or none, not {wanted!r}; its parts are set as augmentation.NAME")
    if not wanted:
        for name in Augmentation._fields:
            values.pop(f"augmentation.{name}", None)
        values["augmentation"] = None
    elif "augmentation" in values:
        del values["augmentation"]
        values |= flatten({"augmentation": Augmentation()._asdict()})


def _count_iterations(values: dict[str, Any], facts: DataFacts, recipe: Recipe) -> None:
    """Turn epochs into a cap. The window is one epoch, unless it is set."""
    batch_size, epochs = values["solver.batch_size"], values.pop(_EPOCHS, None)
    if not isinstance(batch_size, int) or batch_size < 2:
        raise UserError(f"solver.batch_size must be an even number from 2, not {batch_size!r}")
    epoch = max(1, math.ceil(facts.training_faces / batch_size))
    if epochs is not None and epochs == recipe.settings.get(_EPOCHS):  # few faces get several passes to a window
        epoch = max(epoch, math.ceil(recipe.least_iterations / epochs))
    if epochs is not None:
        if not isinstance(epochs, int | float) or not 0 < epochs < math.inf:
            raise UserError(f"{_EPOCHS} must be a number above 0, not {epochs!r}")
        values["schedule.max_iter"] = math.ceil(epochs * epoch)
    values.setdefault("schedule.window", epoch)


def _tidied(values: dict[str, Any]) -> dict[str, Any]:
    """One spelling for each value, so that equal runs have equal specs."""
    tidied = dict(values)
    for key, value in values.items():
        if key.startswith("loss.") and isinstance(value, float) and value.is_integer():
            tidied[key] = int(value)
        is_file = key in ("pairs", "weights") or (key in ("net", "trunk") and str(value).endswith(".py"))
        if is_file and value is not None:
            tidied[key] = os.path.abspath(model_path(str(value)) if key == "weights" else str(value))
    return tidied


def _check(spec: RunSpec) -> None:
    """The rules that span several fields."""
    facts, schedule = spec.facts, spec.schedule
    if not 1 <= spec.input.crop <= spec.input.size:
        raise UserError(f"input.crop must be from 1 up to input.size ({spec.input.size}), not {spec.input.crop}")
    for name, channels in (("mean", spec.input.mean), ("std", spec.input.std)):
        if channels is not None and len(channels) != 3:
            raise UserError(f"input.{name} needs three numbers, for blue, green and red")
    if spec.ages[0] > facts.youngest or spec.ages[1] < facts.oldest:
        raise UserError(f"ages must span the data's {facts.youngest}-{facts.oldest}, not {list(spec.ages)}")
    if list(schedule.drops) != sorted(set(schedule.drops)):
        raise UserError(f"schedule.drops must rise, not {list(schedule.drops)}")
    if schedule.policy == "steps" and not schedule.drops:
        raise UserError("the steps policy needs schedule.drops, as shares of the cap such as [0.6,0.85]")
