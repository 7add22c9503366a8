"""Reading and writing net and solver files."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from google.protobuf import text_format

from d2c.caffe.schema import Message, NetParameter, SolverParameter
from d2c.errors import UserError
from python_layers.solver_files import home_of

_STRING = r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""


def _parse(path: Path, message: Message, strict: bool) -> Message:
    try:
        return text_format.Parse(path.read_text(encoding="utf-8-sig"), message, allow_unknown_field=not strict)
    except (text_format.ParseError, UnicodeDecodeError) as error:
        raise UserError(f"{path}: {error}") from error


def read_net(path: Path, strict: bool = False) -> Message:
    """Unless `strict`, fields that only Caffe knows are passed over."""
    return _parse(path, NetParameter(), strict)


def read_net_if_possible(path: Path) -> Message:
    """An empty net if the file is beyond our schema. Caffe then runs it as it is, or says what is wrong with it."""
    try:
        return read_net(path)
    except UserError, OSError:
        return NetParameter()


def read_solver(path: Path, strict: bool = True) -> Message:
    return _parse(path, SolverParameter(), strict)


def solver_home(path: Path, solver: Message) -> Path:
    """The folder from which a solver's relative paths lead to its net."""
    return Path(home_of(str(path), solver.net or solver.train_net))


def _single_quoted(match: re.Match[str]) -> str:
    body = re.sub(r"\\(.)", lambda escape: '"' if escape[1] == '"' else escape[0], match[1])
    return f"param_str: '{body}'"


def format_prototxt(message: Message, comment: str = "") -> str:
    """Caffe's text format, with the JSON in param_str left readable."""
    text = re.sub(r'param_str: "(.*)"$', _single_quoted, text_format.MessageToString(message), flags=re.M)
    return "".join(f"# {line}".rstrip() + "\n" for line in comment.splitlines()) + text


def with_fields(solver_text: str, fields: Mapping[str, str]) -> str:
    """Edits the text, so that fields beyond our schema stay. Comments and strings are matched to pass over them."""
    names = "|".join(fields)
    pattern = rf"#.*|{_STRING}|(\b(?:{names})\s*:\s*(?:{_STRING}|\[[^\]]*\]|[\w.+-]+)(?:\s*[,;])?)"
    kept = re.sub(pattern, lambda match: "" if match[1] else match[0], solver_text)
    return kept + "\n" + "".join(f"{name}: {value}\n" for name, value in fields.items())


def layer_settings(layer: Message) -> dict[str, Any]:
    try:
        return dict(json.loads(layer.python_param.param_str or "{}"))
    except (ValueError, TypeError) as error:
        raise UserError(f"layer {layer.name}: param_str must be a JSON object ({error})") from error


def in_phase(layer: Message, phase: int) -> bool:
    return not layer.include or any(not rule.HasField("phase") or rule.phase == phase for rule in layer.include)


def is_python(layer: Message, name: str) -> bool:
    """Whether this is our own Python layer of that class name."""
    return bool(layer.python_param.module.startswith("python_layers.") and layer.python_param.layer == name)


def find_layer(net: Message, name: str) -> Message | None:
    """Our own Python layer of that class name, if the net has it."""
    return next((layer for layer in net.layer if is_python(layer, name)), None)
