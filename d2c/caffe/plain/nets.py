"""What the launcher needs to know of a net: where its paths start, and how to validate on each face once."""

import sys
from dataclasses import dataclass, field
from pathlib import Path

from d2c.caffe.prototxt import is_python, layer_settings
from d2c.caffe.schema import Message
from d2c.errors import UserError
from python_layers.solver_files import PARTS_VARIABLE, equal_parts


@dataclass
class Plan:
    """How the binary is to be started."""

    home: Path  # its working folder
    layer_folder: Path  # where the user's own layers lie
    variables: dict[str, str] = field(default_factory=dict)


def say(text: str) -> None:
    print(f"caffe: {text}", file=sys.stderr, flush=True)


def find_layer(net: Message, name: str) -> Message | None:
    return next((layer for layer in net.layer if is_python(layer, name)), None)


def plan_validation(net: Message, plan: Plan) -> int | None:
    """How many batches make one pass over the validation faces, if the net reads them with our layer.

    Call it in the plan's home.
    """
    if (validation := find_layer(net, "ValidationData")) is None:
        return None
    from python_layers.batches import Batches

    try:
        faces = len(Batches(**layer_settings(validation)).validation)
    except TypeError as error:
        raise UserError(f"layer {validation.name}: {error}") from error
    if not faces:
        return None  # the layer itself says so, if it is used
    training = find_layer(net, "PairData")
    parts = equal_parts(faces, layer_settings(training).get("batch") if training else None)
    plan.variables[PARTS_VARIABLE] = str(parts)
    say(f"validating on {faces:,} faces, each once, in {parts:,} batches of {faces // parts}")
    return parts
