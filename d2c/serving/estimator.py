"""Framed faces in, ages and genders out, on whichever backend holds the net."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from d2c.faces.framing import Framing
from d2c.faces.inputs import net_input
from python_layers.common import Array
from python_layers.preprocess import InputSpec, centre_views

if TYPE_CHECKING:
    from d2c.engines import Forward

BATCH = 32


@dataclass(frozen=True)
class Estimates:
    age: Array | None
    expected_age: Array | None  # classifiers only: the mean of their distribution, where `age` is its mode
    female: Array | None  # a score, cut at 0.5


class Estimator:
    def __init__(self, forward: Forward, metadata: dict[str, Any]) -> None:
        """`metadata` is what the data layer stored in the model."""
        self.forward, self.metadata = forward, metadata
        self.spec = InputSpec(**metadata["input"])
        self.framing = Framing(**metadata["dataset"]["framing"])

    def prepare(self, faces: Sequence[Array]) -> Array:
        return net_input(faces, self.spec, centre_views(self.spec, len(faces)))

    def _outputs(self, faces: Sequence[Array]) -> dict[str, Array]:
        images = self.prepare(faces)
        if self.spec.flip_average:
            images = np.concatenate([images, images[..., ::-1]])
        views = len(images) // len(faces)
        return {name: out.reshape(views, len(faces), -1).mean(axis=0) for name, out in self.forward(images).items()}

    def estimate(self, faces: Iterable[Array]) -> Estimates:
        waiting, batches = iter(faces), []
        while batch := list(islice(waiting, BATCH)):
            batches.append(self._outputs(batch))
        out = {name: np.concatenate([outputs[name] for outputs in batches]).astype(np.float64) for name in batches[0]}
        expected = None
        if "age_prob" in out:
            expected = out["age_prob"] @ (self.metadata["ages"][0] + np.arange(out["age_prob"].shape[1]))
        return Estimates(
            out["age"][:, 0] if "age" in out else None,
            expected,
            out["gender"][:, -1] if "gender" in out else None,
        )

    def close(self) -> None:
        self.forward.close()
