"""A model's ancestry: the trainings that shaped it, and their faces."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from d2c import stored
from d2c.caffe.prototxt import is_python
from d2c.caffe.schema import LayerParameter, Message
from d2c.caffe.weights import to_array, to_blob
from d2c.datasets.leaks import seen_records
from d2c.datasets.table import Dataset, find_dataset
from d2c.runs.weights import run_of
from python_layers.common import Array
from python_layers.lineage import (
    SEEN_FACE,
    SEEN_SIZE,
    encode_metadata,
    metadata_text,
    record_seen,
    seen_in,
    trainings_of,
)

Training = dict[str, Any]


@dataclass(frozen=True)
class Lineage:
    weights: Path
    metadata: dict[str, Any]  # empty for weights that were not trained here
    seen_blob: Array | None

    @classmethod
    def of(cls, model: Message, path: Path) -> Lineage:
        metadata, seen_blob = {}, None
        for layer in model.layer:
            if is_python(layer, "PairData") and len(layer.blobs) == 2:
                metadata = stored.parse("model", metadata_text(to_array(layer.blobs[1])), path)
            if is_python(layer, "SeenFaces") and layer.blobs:
                seen_blob = to_array(layer.blobs[0])
        return cls(path, metadata, seen_blob)

    def dataset_of(self, training: Training) -> Dataset | None:
        """Where it was, where the model's run last saw it, or at the same place in a project that moved as a whole."""
        then, run = Path(training["data"]), run_of(self.weights)
        moved = [
            folder.joinpath(*then.parts[-depth:]) for folder in self.weights.absolute().parents for depth in (1, 2)
        ]
        for folder in (then, run.data if run else None, *moved):
            if folder and (dataset := find_dataset(folder, training["fingerprint"])):
                return dataset
        return None

    def with_faces(self, at_hand: Dataset | None = None) -> list[tuple[Training, Array | None]]:
        """Each training with its SEEN_FACE records: the model's own, or else its dataset's if that can be found."""
        trainings: list[tuple[Training, Array | None]] = []
        for training in trainings_of(self.metadata):
            is_at_hand = at_hand is not None and at_hand.fingerprint == training["fingerprint"]
            if (records := seen_in(training, self.seen_blob)) is not None:
                trainings.append((training, np.frombuffer(records, SEEN_FACE)))
            elif dataset := at_hand if is_at_hand else self.dataset_of(training):
                split = dataset.split(training["split"])
                whole = training["trained"] > len(split.train)
                trained = len(split.train) + (len(split.validation) if whole else 0)
                found = training | {"hashed": dataset.metadata["hashed"], "trained": trained}
                trainings.append((found, seen_records(dataset, split.train, split.validation)))
            else:
                trainings.append((training, None))
        return trainings

    def passed_on(self, net: Message, name: str) -> list[Message]:
        """The layers by which `net`, started from these weights, knows what they have seen."""
        trainings, seen_blob = self.with_faces(), np.zeros(SEEN_SIZE, np.float32)
        places = record_seen([None if faces is None else faces.tobytes() for _, faces in trainings], seen_blob)
        metadata = {
            "ancestors": [training | {"seen": place} for (training, _), place in zip(trainings, places, strict=True)],
            "starts": [*self.metadata.get("starts", []), {"name": name, "known": bool(trainings)}],
        }
        blobs = {"PairData": [np.zeros(1), encode_metadata(metadata)], "SeenFaces": [seen_blob]}
        return [
            LayerParameter(name=layer.name, python_param=layer.python_param, blobs=map(to_blob, arrays))
            for layer in net.layer
            for kind, arrays in blobs.items()
            if is_python(layer, kind)
        ]
