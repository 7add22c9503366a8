"""Framed faces as a net's input, for the library's own process."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from python_layers.common import Array
from python_layers.preprocess import InputSpec, Views, fill_batch


@cache
def _numpy_threads() -> Any:
    return ThreadpoolController().select(internal_api="openblas")


def net_input(faces: Sequence[Array], spec: InputSpec, views: Views) -> Array:
    images = np.empty((len(faces), 3, spec.crop, spec.crop), np.float32)
    # After a resize, numpy's idle threads would spin on the cores that the net needs.
    with _numpy_threads().limit(limits=1):
        fill_batch(images, faces, spec, views)
    return images
