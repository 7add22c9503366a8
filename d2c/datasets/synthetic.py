"""Drawn faces whose look depends on age, for the demo and the tests. They show nothing about real faces."""

from pathlib import Path

import cv2
import numpy as np

from d2c.datasets.records import FEMALE, MALE
from d2c.files import write_csv, write_file
from python_layers.common import Array

SIDE = 96


def draw_face(age: int, gender: str, random: np.random.Generator) -> Array:
    """With age the hair greys and recedes, the face lengthens, the eyes shrink and lines appear."""
    years = float(np.clip(age + random.normal(0, 2), 0, 90)) / 90
    image = np.empty((SIDE, SIDE, 3), np.uint8)
    image[:] = random.integers(60, 200, 3)
    x, y = (int(SIDE // 2 + shift) for shift in random.integers(-3, 4, 2))
    skin = (np.array([130, 165, 215]) * random.uniform(0.6, 1.1)).tolist()
    line = [0.55 * channel for channel in skin]
    hair = [25 + 215 * years] * 3
    height = int(27 + 11 * years)
    cv2.ellipse(image, (x, y - 4), (36, height + 6), 0, 0 if gender == FEMALE else 180, 360, hair, -1)
    cv2.ellipse(image, (x, y + 2), (27, height), 0, 0, 360, skin, -1)
    for side in (-1, 1):
        cv2.circle(image, (x + 11 * side, y - 2), int(7 - 4 * years), (245, 245, 245), -1, cv2.LINE_AA)
        cv2.circle(image, (x + 11 * side, y - 2), 2, (40, 30, 20), -1, cv2.LINE_AA)
    for wrinkle in range(int(6 * years)):
        cv2.line(image, (x - 14, y - 11 - 3 * wrinkle), (x + 14, y - 11 - 3 * wrinkle), line, 1)
    cv2.line(image, (x, y + 2), (x, y + 10), line, 2)
    cv2.ellipse(image, (x, y + 17), (10, 4), 0, 0, 180, (60, 60, 170), 2, cv2.LINE_AA)
    noisy: Array = np.clip(image + random.normal(0, 5, image.shape), 0, 255).astype(np.uint8)
    return noisy


def write_synthetic_source(folder: Path, count: int, seed: int = 0) -> Path:
    """Images and their label table, whose path is returned."""
    random = np.random.default_rng(seed)
    rows = []
    for index in range(count):
        name, age, gender = f"face_{index:05d}.jpg", int(random.integers(5, 81)), (MALE, FEMALE)[index % 2]
        write_file(folder / name, cv2.imencode(".jpg", draw_face(age, gender, random))[1].tobytes())
        rows.append((name, age, gender, f"drawing{index}"))
    write_csv(folder / "labels.csv", ["path", "age", "gender", "subject"], rows)
    return folder / "labels.csv"
