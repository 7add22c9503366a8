"""The peer for training: paper-size D2C as the best PyTorch script that a careful user would write.

It shares no code with the engine. It keeps the faces on the device, crops a whole batch at once, and uses
channels-last maps, `torch.compile`, cuDNN's autotuner, the fused optimiser and an allocator that keeps freed memory.
It never waits for a loss.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from d2c.machine import keep_freed_memory
from python_layers.face_store import FaceStore

_CROP = 227


class _Lrn(nn.Module):
    """As a 1x1 convolution. nn.LocalResponseNorm, or a sum of shifted slices, is much slower."""

    band: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        numbers = torch.arange(channels)
        self.register_buffer("band", ((numbers[:, None] - numbers).abs() <= 2)[:, :, None, None] * (1e-4 / 5))

    def forward(self, x: Tensor) -> Tensor:
        root = torch.rsqrt(1 + F.conv2d(x * x, self.band))
        return x * root * root.sqrt()


def _dense(inputs: int, outputs: int) -> list[nn.Module]:
    hidden = [layer for width in (inputs, 4096) for layer in (nn.Linear(width, 4096), nn.ReLU(), nn.Dropout())]
    return [nn.MaxPool2d(3, 2), nn.Flatten(), *hidden, nn.Linear(4096, outputs)]


class _D2C(nn.Module):
    def __init__(self, ages: int) -> None:
        super().__init__()
        self.root = nn.Sequential(
            *(nn.Conv2d(3, 96, 11, 4), nn.ReLU(), _Lrn(96), nn.MaxPool2d(3, 2)),
            *(nn.Conv2d(96, 256, 5, padding=2, groups=2), nn.ReLU(), _Lrn(256), nn.MaxPool2d(3, 2)),
            *(nn.Conv2d(256, 384, 3, padding=1), nn.ReLU(), nn.Conv2d(384, 384, 3, padding=1, groups=2), nn.ReLU()),
        )
        self.cumulative = nn.Sequential(nn.Conv2d(384, 256, 3, padding=1, groups=2), nn.ReLU(), *_dense(9216, ages))
        self.age = nn.Linear(ages, 1)
        self.rank = nn.Sequential(*_dense(13824, 1))

    def forward(self, images: Tensor, labels: Tensor) -> Tensor:
        maps = self.root(images)
        cumulative = self.cumulative(maps)
        signal = torch.arange(1, cumulative.shape[1] + 1, device=labels.device) <= labels
        loss: Tensor = (self.age(cumulative) - labels).abs().mean() + (cumulative - signal.float()).abs().sum(1).mean()
        (first, second), (first_age, second_age) = self.rank(maps).chunk(2), labels.chunk(2)
        older = ((first_age - second_age).sign() + 1) / 2
        return loss + 0.25 * F.binary_cross_entropy_with_logits(first - second, older)


def _crops(faces: Tensor, keys: Tensor, corners: Tensor, flips: Tensor) -> Tensor:
    steps = torch.arange(_CROP, device=faces.device)
    rows = corners[:, :1] + steps
    columns = corners[:, 1:] + torch.where(flips, _CROP - 1 - steps, steps)
    return faces[keys[:, None, None], rows[:, :, None], columns[:, None, :]].permute(0, 3, 1, 2) - 128.0


def peer_steps(data: Path, batch: int, device: torch.device, bf16: bool) -> Iterator[Tensor]:
    """Trains without end, and yields each step's loss. It changes this process's settings."""
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False  # the same precision as the engine
    keep_freed_memory()
    store = FaceStore(str(data))
    pixels = np.empty((len(store.ages), store.size, store.size, 3), np.uint8)
    for key, face in enumerate(pixels):
        face[...] = store.pixels(key).transpose(1, 2, 0)
    faces = torch.from_numpy(pixels).to(device)
    ages = torch.tensor(store.ages, device=device)
    net = _D2C(int(ages.max())).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimiser = torch.optim.SGD(net.parameters(), 1e-4, 0.9, weight_decay=5e-4, fused=True)
    loss_of, crops = torch.compile(net), torch.compile(_crops)
    while True:
        keys = torch.randint(len(faces), (batch,), device=device)
        corners = torch.randint(store.size - _CROP + 1, (batch, 2), device=device)
        images = crops(faces, keys, corners, torch.rand(batch, 1, device=device) < 0.5)
        with torch.autocast(device.type, torch.bfloat16, enabled=bf16):
            loss = loss_of(images, ages[keys, None])
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        yield loss.detach()
