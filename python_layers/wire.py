"""Named arrays over a pipe, between two different versions of Python and numpy."""

import json
from typing import IO, Dict

import numpy as np

from python_layers.common import Array


def send(pipe: IO[bytes], arrays: Dict[str, Array]) -> None:
    header = [(name, array.dtype.str, array.shape, array.nbytes) for name, array in arrays.items()]
    pipe.write(json.dumps(header).encode() + b"\n")
    for array in arrays.values():
        pipe.write(array.tobytes())
    pipe.flush()


def receive(pipe: IO[bytes]) -> Dict[str, Array]:
    """The next message, or an empty one when the other side has gone."""
    header = json.loads(pipe.readline().decode() or "[]")
    return {name: np.frombuffer(pipe.read(size), kind).reshape(shape) for name, kind, shape, size in header}
