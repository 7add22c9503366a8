"""The data layers. Tops: images, ages in years, genders."""

import os
from typing import Any

from python_layers.base import Blobs, Layer
from python_layers.batches import PROVENANCE_SIZE, Batches
from python_layers.common import Array
from python_layers.errors import UserError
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


class PairData(_Faces):
    """Training pairs. Two frozen blobs put the position and the model's provenance into snapshots."""

    def configure(self, **settings: Any) -> None:
        super().configure(**settings)
        self.blobs.add_blob(1)
        self.blobs.add_blob(PROVENANCE_SIZE)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        self._shape(top, self.batches.batch)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        # Snapshots are restored after setup, so the position is read anew each time.
        position = self.blobs[0].data
        if position[0] >= 2**24:
            raise UserError("a run is limited to 16,777,216 batches, the most that a float blob counts")
        self._deliver(top, *self.batches.training(int(position[0])))
        position += 1
        self.blobs[1].data[...] = self.batches.provenance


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
