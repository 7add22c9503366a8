"""A trained model. A caffemodel alone is enough: it holds its net and its data layer's provenance."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from d2c.caffe.prototxt import is_python
from d2c.caffe.schema import NetParameter
from d2c.caffe.weights import read_binary, to_array
from d2c.datasets.table import Dataset
from d2c.engines import Engine, open_engine
from d2c.errors import UserError
from d2c.faces.framing import Framing, reframe
from d2c.nets.deploy import deploy_net, outputs_of
from d2c.runs.snapshots import iteration_of
from d2c.runs.weights import find_weights, run_of
from d2c.serving.estimator import Estimates, Estimator
from python_layers.batches import decode_provenance
from python_layers.common import Array
from python_layers.face_store import FaceStore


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
        data = next((layer for layer in trained.layer if is_python(layer, "PairData") and len(layer.blobs) == 2), None)
        if data is None:
            raise UserError(f"{self.weights} was not trained with the PairData layer, so its input is unknown")
        self.about = decode_provenance(to_array(data.blobs[1]), self.weights)
        self.net = deploy_net(trained, self.about["input"]["crop"])
        self.outputs = outputs_of(self.net)
        if not self.outputs:
            raise UserError(f"{self.weights} has no blob named `age` or `gender`")

    def open(self, engine: Engine | None = None) -> Estimator:
        """By default on the engine that trained it."""
        engine = engine or open_engine(self.run.last_engine[0] if self.run else None)
        return Estimator(engine.load(self.net, self.weights, self.layer_folders), self.about)

    def is_own(self, dataset: Dataset) -> bool:
        return bool(dataset.fingerprint == self.about["dataset"]["fingerprint"])

    def own_dataset(self) -> Dataset | None:
        """The dataset that it was trained on, if that is still in its place."""
        for folder in (self.run and self.run.data, self.about["data"]):
            if folder and Path(folder, "dataset.json").exists() and self.is_own(dataset := Dataset(Path(folder))):
                return dataset
        return None


class _StoredFaces(Sequence[Array]):
    """Read as they are needed, and moved to where the model expects the eyes."""

    def __init__(self, dataset: Dataset, keys: Array, framing: Framing, bar: tqdm) -> None:
        self.store, self.keys, self.bar = FaceStore(str(dataset.folder)), keys, bar
        self.framings = (Framing(**dataset.description["framing"]), framing)

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, batch: Any) -> Any:
        self.bar.update(len(self.keys[batch]))
        return [reframe(self.store.pixels(key), *self.framings) for key in self.keys[batch]]


def estimate_stored(estimator: Estimator, dataset: Dataset, keys: Array) -> Estimates:
    with tqdm(desc="scoring", total=len(keys), unit="img", disable=None, leave=False) as bar:
        return estimator.estimate(_StoredFaces(dataset, keys, estimator.framing, bar))
