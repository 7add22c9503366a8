"""Applies the shared choice of faces and views, on the CPU or on a GPU."""

import math
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from d2c.caffe.prototxt import layer_settings
from d2c.caffe.schema import Message
from d2c.engines.torch.context import Context, Operation
from d2c.engines.torch.gpu import Fused
from d2c.errors import UserError
from d2c.faces.inputs import net_input
from python_layers.batches import Batches
from python_layers.common import Array
from python_layers.preprocess import InputSpec, Views, resize_matrix

_FACES_PER_COPY = 1024


def send(array: Array, device: torch.device) -> Tensor:
    """From pinned memory a copy joins the GPU's queue, where from any other it would wait for the queue to empty."""
    tensor = torch.from_numpy(np.ascontiguousarray(array))
    if device.type == "cuda":
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=True)


def _normalise(images: Tensor, spec: InputSpec, moments: Tensor) -> Tensor:
    if spec.standardise:
        std, mean = torch.std_mean(images, (1, 2, 3), correction=0, keepdim=True)
        return (images - mean) / std.clamp(min=1e-3)
    return (images - moments[0]) / moments[1]


def _cut(faces: Tensor, keys: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    pixels = faces.permute(0, 2, 3, 1)[keys[:, None, None], rows[:, :, None], columns[:, None, :]]
    return pixels.permute(0, 3, 1, 2).float()


@Fused
def _cut_and_normalise(
    faces: Tensor, keys: Tensor, rows: Tensor, columns: Tensor, spec: InputSpec, moments: Tensor, dtype: torch.dtype
) -> Tensor:
    return _normalise(_cut(faces, keys, rows, columns), spec, moments).to(dtype, memory_format=torch.channels_last)


def _resize_and_cut(faces: Tensor, sizes: Array, rows: Array, columns: Array) -> Tensor:
    # The matrices of all sizes are stacked, so that one lookup gives each face its own lines.
    distinct = np.unique(sizes)
    matrices = send(np.concatenate([resize_matrix(faces.shape[2], size) for size in distinct.tolist()]), faces.device)
    starts = (distinct.cumsum() - distinct)[np.searchsorted(distinct, sizes)]
    down = matrices[send(starts[:, :1] + rows, faces.device)]
    across = matrices[send(starts[:, 1:] + columns, faces.device)]
    return down[:, None] @ faces.float() @ across.mT[:, None]


def _apply_effects(images: Tensor, views: Views, after_normalising: bool) -> Tensor:
    for effect in views.effects:
        if effect.after_normalising == after_normalising:
            apply: Operation = effect.apply
            images = apply(images, send(effect.values, images.device))
    return images


def view_faces(faces: Tensor, keys: Array, spec: InputSpec, views: Views, dtype: torch.dtype) -> Tensor:
    """`fill_batch` for `faces[keys]`, on the device that holds the faces."""
    device, steps, sizes = faces.device, np.arange(spec.crop), views.resized_to(spec)
    rows = views.top[:, None] + steps
    columns = views.left[:, None] + np.where(views.flip[:, None], steps[::-1], steps)
    moments = send(np.array([spec.mean or (0, 0, 0), spec.std or (1, 1, 1)], np.float32)[..., None, None], device)
    if (sizes == faces.shape[2]).all():
        places = [send(indices, device) for indices in (keys, rows, columns)]
        if not views.effects:
            return _cut_and_normalise(faces, *places, spec, moments, dtype)
        images = _cut(faces, *places)
    else:
        images = _resize_and_cut(faces[send(keys, device)], sizes, rows, columns)
    images = _normalise(_apply_effects(images, views, after_normalising=False), spec, moments)
    return _apply_effects(images, views, after_normalising=True).to(dtype, memory_format=torch.channels_last)


class Feed:
    """Stands where a data layer does."""

    def __init__(self, layer: Message, home: Path, context: Context) -> None:
        settings = layer_settings(layer)
        settings |= {name: str(home / settings[name]) for name in ("data", "lists") if settings.get(name)}
        try:
            self.batches = Batches(**settings)
        except TypeError as error:
            raise UserError(f"layer {layer.name}: {error}") from error
        self.tops, self.context, self.device = list(layer.top), context, context.parameters.device
        self.store, self.folder = self.batches.store, settings["data"]
        self.resident: Tensor | None = None  # every face, where the GPU has room

    def _stored(self, keys: Array) -> Tensor:
        return send(np.stack([self.store.pixels(key) for key in keys]), self.device)

    def keep_faces_on_device(self) -> None:
        """Unless they would take over half of a GPU's free memory."""
        count, side = len(self.store.ages), self.store.size
        shape = (count, 3, side, side)
        if self.device.type == "cuda" and math.prod(shape) > torch.cuda.mem_get_info(self.device)[0] / 2:
            return
        self.resident = torch.empty(shape, dtype=torch.uint8, device=self.device)
        for start in range(0, count, _FACES_PER_COPY):
            keys = np.arange(start, min(start + _FACES_PER_COPY, count))
            self.resident[start : start + len(keys)] = self._stored(keys)

    def batch(self, keys: Array, views: Views) -> dict[str, Tensor]:
        spec, dtype = self.batches.spec, self.context.dtype
        if self.context.tuning == "cpu":  # the first convolution knows which layout and type suit it
            images = torch.from_numpy(net_input([self.store.pixels(key) for key in keys], spec, views))
        elif self.resident is not None:
            images = view_faces(self.resident, keys, spec, views, dtype)
        else:
            images = view_faces(self._stored(keys), np.arange(len(keys)), spec, views, dtype)
        labels = send(np.stack([self.store.ages[keys, None], self.store.genders[keys, None]]), self.device)
        return dict(zip(self.tops, (images, *labels), strict=True))

    def example(self) -> dict[str, Tensor]:
        """A batch of two, from which each layer learns the shapes of its bottoms."""
        side = self.batches.spec.crop
        shapes = ((2, 3, side, side), (2, 1), (2, 1))
        blobs = {top: torch.zeros(shape, device=self.device) for top, shape in zip(self.tops, shapes, strict=True)}
        blobs[self.tops[1]] += float(self.store.ages[0])  # an age that the net has a class for
        return blobs
