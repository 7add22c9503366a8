"""The data layers. Tops: images, ages in years, genders."""

import os
from typing import Any, Optional

from python_layers.base import Blobs, Layer
from python_layers.batches import Batches
from python_layers.common import Array
from python_layers.errors import UserError
from python_layers.lineage import METADATA_SIZE, SEEN_SIZE
from python_layers.preprocess import Views, fill_batch
from python_layers.solver_files import PARTS_VARIABLE


class _Faces(Layer):
    bottoms = 0
    tops = 3

    def configure(self, **settings: Any) -> None:
        self.batches = Batches(**settings)

    def _shape(self, top: Blobs, count: int) -> None:
        top[0].reshape(count, 3, self.batches.spec.crop, self.batches.spec.crop)
        top[1].reshape(count, 1)
        top[2].reshape(count, 1)

    def _deliver(self, top: Blobs, keys: Array, views: Views) -> None:
        store = self.batches.store
        fill_batch(top[0].data, [store.pixels(key) for key in keys], self.batches.spec, views)
        top[1].data[:, 0] = store.ages[keys]
        top[2].data[:, 0] = store.genders[keys]


class SeenFaces(Layer):
    """Holds the faces that a model has seen. The PairData layer that follows it adds the blob, and fills it.

    Caffe counts a layer's parameters straight after its setup. A blob added later is saved and loaded with the
    model, but the solver neither updates it nor keeps a history for it.
    """

    bottoms = 0
    tops = 0
    waiting: Optional["SeenFaces"] = None

    def configure(self) -> None:
        SeenFaces.waiting = self

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        """It computes nothing."""


class PairData(_Faces):
    """Training pairs. Two frozen blobs put the position and the model's metadata into snapshots."""

    def configure(self, **settings: Any) -> None:
        super().configure(**settings)
        self.blobs.add_blob(1)
        self.blobs.add_blob(METADATA_SIZE)
        self.seen, SeenFaces.waiting = SeenFaces.waiting, None
        if self.seen is not None:
            self.seen.blobs.add_blob(SEEN_SIZE)
        self.recorded = False

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        self._shape(top, self.batches.batch)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        # Snapshots are restored after setup, so the position is read anew each time.
        position = self.blobs[0].data
        if position[0] >= 2**24:
            raise UserError("a run is limited to 16,777,216 batches, the most that a float blob counts")
        self._deliver(top, *self.batches.training(int(position[0])))
        position += 1
        if not self.recorded:
            self.batches.record_training(self.blobs[1].data, None if self.seen is None else self.seen.blobs[0].data)
            self.recorded = True


class ValidationData(_Faces):
    """The validation list, centre-cropped, in as many batches as the solver's test_iter."""

    number = 0

    def configure(self, **settings: Any) -> None:
        # The launcher sizes the pass for the dataset at hand, which a committed net cannot know.
        if PARTS_VARIABLE in os.environ:
            settings["parts"] = int(os.environ[PARTS_VARIABLE])
        super().configure(**settings)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        self._shape(top, len(self.batches.validating(self.number)[0]))

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        self._deliver(top, *self.batches.validating(self.number))
        self.number += 1
