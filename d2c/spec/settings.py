"""Settings as users write them: KEY=VALUE, where a key such as solver.lr names a field of the spec."""

import json
import os
from collections.abc import Collection, Mapping
from difflib import get_close_matches
from typing import Any

from d2c.errors import UserError

Settings = Mapping[str, Any]


def parse_setting(text: str) -> tuple[str, Any]:
    """The value is JSON, `none`, or else plain text."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not key or not equals:
        raise UserError(f"a setting is written KEY=VALUE, such as solver.weight_decay=1e-3, not {text!r}")
    if value.lower() == "none":
        return key, None
    try:
        return key, json.loads(value)
    except ValueError:
        return key, value


def format_value(value: Any) -> str:
    """The inverse of `parse_setting`'s reading."""
    if value is None:
        return "none"
    return value if isinstance(value, str) else json.dumps(value)


def format_settings(settings: Settings) -> str:
    return "\n".join(f"{key} = {format_value(value)}" for key, value in flatten(settings).items())


def flatten(settings: Settings) -> dict[str, Any]:
    """{"solver": {"lr": 1}} as {"solver.lr": 1}."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, Mapping):
            flat |= {f"{key}.{inner}": item for inner, item in flatten(value).items()}
        else:
            flat[key] = os.fspath(value) if isinstance(value, os.PathLike) else value
    return flat


def merged(*layers: Settings) -> dict[str, Any]:
    """Flat settings in which later ones come last, so that they win even where a key has two spellings."""
    settings: dict[str, Any] = {}
    for key, value in (item for layer in layers for item in flatten(layer).items()):
        settings.pop(key, None)
        settings[key] = value
    return settings


def without_folders(settings: Settings) -> dict[str, Any]:
    """For what gets moved or published: files by their names alone."""
    files = [key for key in ("net", "trunk", "data", "pairs", "weights") if settings.get(key)]
    return {**settings, **{key: os.path.basename(settings[key]) for key in files}}


def nest(flat: Settings) -> dict[str, Any]:
    """The inverse of `flatten`."""
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        group, _, name = key.partition(".")
        if name:
            nested.setdefault(group, {})[name] = value
        else:
            nested[key] = value
    return nested


def full_key(key: str, known: Collection[str]) -> str:
    """A key may leave out its group, as in `lr`, where no other group has that name."""
    if key in known:
        return key
    matches = [full for full in known if full.partition(".")[2] == key]
    if len(matches) > 1:
        raise UserError(f"the setting {key} could mean {' or '.join(matches)}; write it in full")
    if matches:
        return matches[0]
    if members := [full for full in known if full.startswith(f"{key}.")]:
        raise UserError(f"{key} is a group of settings; set one of {', '.join(members)}")
    close = get_close_matches(key, [*known, *(full.partition(".")[2] for full in known)], n=1)
    hint = f"Did you mean {close[0]}?" if close else "`d2c train --print-spec` lists them."
    raise UserError(f"there is no setting {key}. {hint}")
