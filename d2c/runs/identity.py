"""What makes two runs the same run: their settings, and the content of every file that went into them."""

import ast
import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from modulefinder import ModuleFinder
from pathlib import Path
from typing import Any

from d2c.caffe.schema import Message, NetParameter
from d2c.errors import UserError
from d2c.spec.fields import RunSpec
from d2c.spec.settings import flatten, format_value
from python_layers import equations

EQUATIONS = "python_layers/equations.py"
NET, SOLVER = "the generated net", "the generated solver"
_DIGITS = 16


@dataclass(frozen=True)
class Identity:
    settings: Mapping[str, Any]  # by key, with nothing that depends on where a file lies
    files: Mapping[str, str]  # a digest for each name

    @property
    def hash(self) -> str:
        settings = json.loads(json.dumps(self.settings), parse_int=float)  # 1 and 1.0 are one value
        return digest(json.dumps([settings, self.files], sort_keys=True).encode())

    def differences(self, now: Identity) -> list[str]:
        """How `now` differs, in words.

        Only what was recorded can be said to have changed. A new file or loss setting shows in the generated net.
        """
        settings = [
            f"{key} was {format_value(self.settings[key])}, now {format_value(now.settings.get(key))}"
            for key in self.settings
            if self.settings[key] != now.settings.get(key)
        ]
        changed = [name for name, before in self.files.items() if now.files.get(name) != before]
        if settings:  # they explain the generated files
            changed = [name for name in changed if name not in (NET, SOLVER)]
        return settings + [f"{name} has changed" for name in changed]

    def without_seed(self) -> Identity:
        return Identity({key: value for key, value in self.settings.items() if key != "seed"}, self.files)


def settings_of(spec: RunSpec) -> dict[str, Any]:
    """A dataset counts by its fingerprint, and other files by their digests, so all of them may be moved."""
    settings = {key: value for key, value in flatten(spec.to_dict()).items() if not key.startswith("facts.")}
    del settings["data"]
    return settings | {
        "net": Path(spec.net).name,
        "trunk": Path(spec.trunk).name,
        "augmentation": spec.augmentation and True,
        "dataset": spec.facts.fingerprint,
        "pairs": spec.pairs and "given",
        "weights": spec.weights and "given",
    }


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:_DIGITS]


def file_digest(*paths: Path) -> str:
    total = hashlib.sha256()
    for path in paths:
        total.update(path.read_bytes())
    return total.hexdigest()[:_DIGITS]


def code_digest(path: Path) -> str:
    """Comments and layout do not count."""
    try:
        return digest(ast.unparse(ast.parse(path.read_bytes())).encode())
    except (SyntaxError, ValueError) as error:
        raise UserError(f"{path} is not valid Python: {error}") from error


def equations_digest() -> str:
    """The papers' equations are the part of the package that users are invited to edit."""
    return code_digest(Path(equations.__file__))


def net_digest(net: Message) -> str:
    """The data layers are left out: they hold only paths and what the spec says."""
    layers = [layer for layer in net.layer if layer.python_param.module != "python_layers.pair_data"]
    return digest(NetParameter(layer=layers).SerializeToString(deterministic=True))


def layer_sources(net: Message, folders: Iterable[Path]) -> dict[str, Path]:
    """The user's files behind a net's Python layers, and those that they import, by their names in a run folder."""
    modules = sorted({layer.python_param.module for layer in net.layer} - {""})
    sources: dict[str, Path] = {}
    for folder in folders:
        finder = ModuleFinder([str(folder)], excludes=["d2c", "python_layers", "caffe"])
        for module in modules:
            try:
                finder.import_hook(module)
            except ImportError:
                continue  # one of ours, or an installed one
            except SyntaxError as error:
                raise UserError(f"{error.filename} is not valid Python: {error}") from error
        for found in finder.modules.values():
            path = Path(vars(found)["__file__"] or "")
            if path.suffix == ".py":
                sources.setdefault(path.relative_to(folder).as_posix(), path)
    return sources


def source_digests(sources: Mapping[str, Path]) -> dict[str, str]:
    return {name: code_digest(path) for name, path in sources.items()}
