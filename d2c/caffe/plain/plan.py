"""How the launcher is to start the binary, and what it tells the user."""

import sys
from dataclasses import dataclass, field
from pathlib import Path

from d2c.caffe.schema import Message
from d2c.caffe.validation import validation_pass
from python_layers.solver_files import PARTS_VARIABLE


@dataclass
class Plan:
    home: Path  # its working folder
    layer_folder: Path  # where the user's own layers lie
    variables: dict[str, str] = field(default_factory=dict)


def say(text: str) -> None:
    print(f"caffe: {text}", file=sys.stderr, flush=True)


def plan_validation(net: Message, plan: Plan) -> int | None:
    """Tells our validation layer how many batches make one pass, and returns that number."""
    if (sizes := validation_pass(net, plan.home)) is None:
        return None
    faces, parts = sizes
    plan.variables[PARTS_VARIABLE] = str(parts)
    say(f"validating on {faces:,} faces, each once, in {parts:,} batches of {faces // parts}")
    return parts
