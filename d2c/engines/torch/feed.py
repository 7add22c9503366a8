"""Applies the shared choice of faces and views, on the CPU or on a GPU."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from d2c.caffe.prototxt import layer_settings
from d2c.caffe.schema import Message
from d2c.errors import UserError
from d2c.faces.inputs import net_input
from python_layers.batches import Batches
from python_layers.common import Array
from python_layers.preprocess import InputSpec, Views, resize_matrix


def view_faces(faces: Tensor, spec: InputSpec, views: Views) -> Tensor:
    """`fill_batch` for a whole uint8 batch on its device."""

    def there(array: Array) -> Tensor:
        tensor = torch.from_numpy(np.ascontiguousarray(array))
        return (tensor.pin_memory() if faces.is_cuda else tensor).to(faces.device, non_blocking=True)

    steps = np.arange(spec.crop)
    rows = views.top[:, None] + steps
    columns = views.left[:, None] + np.where(views.flip[:, None], steps[::-1], steps)
    sizes = views.resized_to(spec)
    if (sizes == faces.shape[2]).all():
        places = (np.arange(len(faces))[:, None, None], rows[:, :, None], columns[:, None, :])
        images = faces.permute(0, 2, 3, 1)[tuple(map(there, places))].permute(0, 3, 1, 2).float()
    else:
        # The matrices of all sizes are stacked, so that one lookup gives each face its own lines.
        distinct = np.unique(sizes)
        matrices = there(np.concatenate([resize_matrix(faces.shape[2], size) for size in distinct.tolist()]))
        starts = (distinct.cumsum() - distinct)[np.searchsorted(distinct, sizes)]
        down, across = matrices[there(starts[:, :1] + rows)], matrices[there(starts[:, 1:] + columns)]
        images = down[:, None] @ faces.float() @ across.mT[:, None]
    if views.colour is not None:
        images = torch.einsum("nij,njhw->nihw", there(views.colour), images)
    if spec.standardise:
        std, mean = torch.std_mean(images, (1, 2, 3), correction=0, keepdim=True)
    else:
        mean, std = there(np.array([spec.mean or (0, 0, 0), spec.std or (1, 1, 1)], np.float32))[..., None, None]
    images = (images - mean) / std.clamp(min=1e-3)
    if views.erased is not None:
        within = there((views.erased[:, :2, None] <= steps) & (steps < views.erased[:, 2:, None]))
        images = images.masked_fill(within[:, None, 0, :, None] & within[:, None, 1, None, :], 0)
    return images


class Feed:
    """Stands where a data layer does."""

    def __init__(self, layer: Message, home: Path, device: torch.device, resident: Tensor | None = None) -> None:
        settings = layer_settings(layer)
        settings |= {name: str(home / settings[name]) for name in ("data", "lists") if settings.get(name)}
        try:
            self.batches = Batches(**settings)
        except TypeError as error:
            raise UserError(f"layer {layer.name}: {error}") from error
        self.tops, self.device, self.resident = list(layer.top), device, resident
        self.store = self.batches.store

    def move_faces_to_device(self) -> None:
        """If they take at most half of its free memory."""
        shape = (len(self.store.ages), 3, self.store.size, self.store.size)
        if self.device.type == "cuda" and np.prod(shape) <= torch.cuda.mem_get_info(self.device)[0] / 2:
            self.resident = torch.empty(shape, dtype=torch.uint8, device=self.device)
            for keys in np.array_split(np.arange(shape[0]), shape[0] // 1024 + 1):
                self.resident[keys[0] : keys[-1] + 1] = self._send(np.stack([self.store.pixels(key) for key in keys]))

    def _send(self, array: Array) -> Tensor:
        tensor = torch.from_numpy(array)
        return tensor if self.device.type == "cpu" else tensor.pin_memory().to(self.device, non_blocking=True)

    def batch(self, keys: Array, views: Views) -> dict[str, Tensor]:
        spec = self.batches.spec
        if self.resident is not None:
            images = view_faces(self.resident[self._send(keys)], spec, views)
        elif self.device.type == "cpu":
            images = torch.from_numpy(net_input([self.store.pixels(key) for key in keys], spec, views))
        else:
            images = view_faces(self._send(np.stack([self.store.pixels(key) for key in keys])), spec, views)
        labels = (self._send(column[keys, None]) for column in (self.store.ages, self.store.genders))
        return dict(zip(self.tops, (images.contiguous(memory_format=torch.channels_last), *labels), strict=True))

    def example(self) -> dict[str, Tensor]:
        side = self.batches.spec.crop
        shapes = ((2, 3, side, side), (2, 1), (2, 1))
        blobs = {top: torch.zeros(shape, device=self.device) for top, shape in zip(self.tops, shapes, strict=True)}
        blobs[self.tops[1]] += float(self.store.ages[0])  # an age that the net has a class for
        return blobs
