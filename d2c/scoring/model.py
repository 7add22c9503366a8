"""A trained model. A caffemodel alone is enough: it holds its net, its input settings and its lineage."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tqdm import tqdm

from d2c.caffe.schema import Message, NetParameter
from d2c.caffe.weights import read_binary
from d2c.datasets.table import Dataset
from d2c.devices import Device
from d2c.engines import Engine, open_engine
from d2c.errors import UserError
from d2c.faces.framing import Framing, reframe
from d2c.nets.deploy import deploy_net, outputs_of
from d2c.nets.profiles import profile_of
from d2c.runs.lineage import Lineage
from d2c.runs.snapshots import iteration_of
from d2c.runs.weights import find_weights, run_of
from d2c.scoring.leaks import find_leaked
from d2c.serving.estimator import Estimates, Estimator
from python_layers.common import Array
from python_layers.face_store import FaceStore
from python_layers.lineage import trainings_of

_BYTES_DIGESTED = 2**16  # of each blob: no training leaves all of these as they were


def _digest(model: Message) -> str:
    digest = hashlib.sha256()
    for layer in model.layer:
        for blob in layer.blobs:
            digest.update(blob.data[:_BYTES_DIGESTED])
    return digest.hexdigest()[:16]


class Model:
    def __init__(self, path: Path) -> None:
        self.weights = find_weights(path)
        self.iteration = iteration_of(self.weights)
        self.run = run = run_of(self.weights)
        # Scores and the calibration go in the run's folder, or beside a lone or earlier snapshot.
        self.results = self.weights.with_suffix(".results")
        if run and run.record.model and run.path / run.record.model == self.weights.absolute():
            self.results = run.path
        self.layer_folders = run.layer_folders if run else (self.weights.parent,)
        trained = read_binary(self.weights, NetParameter)
        self.lineage = Lineage.of(trained, self.weights)
        self.metadata = self.lineage.metadata
        if "input" not in self.metadata:
            raise UserError(f"{self.weights} was not trained with the PairData layer, so its input is unknown")
        self.digest = _digest(trained)
        self.net = deploy_net(trained, self.metadata["input"]["crop"])
        self.outputs = outputs_of(self.net)
        if not self.outputs:
            raise UserError(f"{self.weights} has no blob named `age` or `gender`")

    @property
    def profile(self) -> str:
        """The net's, which need not be its dataset's."""
        return profile_of(self.net, self.metadata["input"]["crop"])

    @property
    def starts(self) -> list[dict[str, Any]]:
        """The starting weights of this model and its ancestors, and whether their training is `known`."""
        if not self.metadata["starts"] and self.run and self.run.record.start:
            return [{"name": self.run.record.start, "known": False}]
        return list(self.metadata["starts"])

    def choose_engine(self, name: str | None = None, device: Device | None = None) -> Engine:
        """By default the engine that trained it, whatever the device."""
        return open_engine(name or (self.run.last_engine[0] if self.run else None), device)

    def open(self, engine: Engine | None = None) -> Estimator:
        forward = (engine or self.choose_engine()).load(self.net, self.weights, self.layer_folders)
        return Estimator(forward, self.metadata)

    def is_own(self, dataset: Dataset) -> bool:
        return bool(dataset.fingerprint == self.metadata["dataset"]["fingerprint"])

    def own_dataset(self) -> Dataset | None:
        """The dataset that it was trained on, if that can still be found."""
        return self.lineage.dataset_of(trainings_of(self.metadata)[-1])

    def find_leaked(self, dataset: Dataset, part: str) -> tuple[Array, list[str]]:
        """For each key, whether it or an ancestor has seen the face; and the trainings of which that is unknown."""
        return find_leaked(self.lineage.with_faces(dataset), dataset, part)


def estimate_stored(estimator: Estimator, dataset: Dataset, keys: Array) -> Estimates:
    store, framing = FaceStore(str(dataset.folder)), Framing(**dataset.metadata["framing"])

    def faces() -> Iterator[Array]:
        for key in tqdm(keys, desc="scoring", unit="img", disable=None, leave=False):
            yield reframe(store.pixels(key), framing, estimator.framing)

    return estimator.estimate(faces())
