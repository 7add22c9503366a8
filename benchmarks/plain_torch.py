"""The peer for training: paper-size D2C as a plain eager PyTorch script with a DataLoader."""

import time
from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from python_layers.face_store import FaceStore


class Faces(Dataset[tuple[Tensor, float]]):
    def __init__(self, folder: str) -> None:
        self.store = FaceStore(folder)

    def __len__(self) -> int:
        return len(self.store.ages)

    def __getitem__(self, key: int) -> tuple[Tensor, float]:
        top, left, flip = (int(torch.randint(limit, ())) for limit in (30, 30, 2))
        image = torch.tensor(self.store.pixels(key)[:, top : top + 227, left : left + 227]) - 128.0
        return image.flip(2) if flip else image, self.store.ages[key]


def _dense(inputs: int, outputs: int) -> list[nn.Module]:
    hidden = [layer for width in (inputs, 4096) for layer in (nn.Linear(width, 4096), nn.ReLU(True), nn.Dropout())]
    return [nn.MaxPool2d(3, 2), nn.Flatten(), *hidden, nn.Linear(4096, outputs)]


def steps(folder: str, batch: int, device: str) -> Iterator[float]:
    """Trains, and yields the time after each step."""
    faces = Faces(folder)
    ages = int(faces.store.ages.max())

    def norm_and_pool() -> list[nn.Module]:
        return [nn.ReLU(True), nn.LocalResponseNorm(5), nn.MaxPool2d(3, 2)]

    root = nn.Sequential(
        *(nn.Conv2d(3, 96, 11, 4), *norm_and_pool(), nn.Conv2d(96, 256, 5, padding=2, groups=2), *norm_and_pool()),
        *(nn.Conv2d(256, 384, 3, padding=1), nn.ReLU(True), nn.Conv2d(384, 384, 3, padding=1, groups=2), nn.ReLU(True)),
    )
    cumulative = nn.Sequential(nn.Conv2d(384, 256, 3, padding=1, groups=2), nn.ReLU(True), *_dense(9216, ages))
    age, rank = nn.Linear(ages, 1), nn.Sequential(*_dense(13824, 1))
    optimiser = torch.optim.SGD(
        nn.ModuleList([root, cumulative, age, rank]).to(device).parameters(), 1e-3, 0.9, weight_decay=5e-4
    )
    for images, labels in DataLoader(
        faces, batch, shuffle=True, drop_last=True, num_workers=0 if device == "cpu" else 8
    ):
        maps, labels = root(images.to(device)), labels.to(device)[:, None]
        signal = cumulative(maps)
        loss = (age(signal) - labels).abs().mean()
        loss += (signal - (torch.arange(1, ages + 1, device=device) <= labels).float()).abs().sum(1).mean()
        (first, second), (first_age, second_age) = rank(maps).chunk(2), labels.chunk(2)
        loss += 0.25 * F.binary_cross_entropy_with_logits(first - second, ((first_age - second_age).sign() + 1) / 2)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        loss.item()
        yield time.perf_counter()
