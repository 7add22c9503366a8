"""Our search for faces beside a full-size dlib scan: python benchmarks/detection.py FGNET FACELESS

FGNET has images/ and points/. FACELESS is a folder of pictures without faces, which are also the groups' backgrounds.
"""

import argparse
import math
import time
from collections.abc import Iterator
from pathlib import Path

import cv2
import dlib
import numpy as np

from d2c.faces.detect import find_faces
from d2c.faces.folders import find_images
from d2c.faces.images import read_image, resize
from d2c.faces.landmarks import find_landmark_model
from python_layers.common import Array

# A photo's width and height, its faces, and the widest of them in pixels. The narrowest has 80.
GROUPS = ((1600, 1200, 20, 120), (3000, 2000, 40, 200), (4000, 3000, 24, 400), (6000, 4000, 96, 160))
FACELESS, SIGNS = 200, 24
FACE_IN_EYE_DISTANCES = 2.4


def scaled(image: Array, scale: float) -> Array:
    return resize(image, max(1, round(scale * image.shape[1])), max(1, round(scale * image.shape[0])))


def group_photo(background: Array, fgnet: Path, count: int, widest: int, random: np.random.Generator) -> Array:
    """Pastes portraits onto `background` in a grid, and returns the point between each one's eyes."""
    height, width = background.shape[:2]
    columns = math.ceil(math.sqrt(count * width / height))
    down, across = height // math.ceil(count / columns), width // columns
    centres = []
    for index, name in enumerate(random.choice(find_images(fgnet / "images"), count)):
        points = np.loadtxt(fgnet / f"points/{Path(name).stem.lower()}.pts", skiprows=3, max_rows=68)
        left_eye, right_eye = points[27:31].mean(axis=0), points[32:36].mean(axis=0)
        scale = random.uniform(80, widest) / (FACE_IN_EYE_DISTANCES * float(np.linalg.norm(left_eye - right_eye)))
        portrait = scaled(read_image(fgnet / "images" / name), scale)[:down, :across]
        top, left = index // columns * down, index % columns * across
        background[top : top + portrait.shape[0], left : left + portrait.shape[1]] = portrait
        centres.append((left_eye + right_eye) / 2 * scale + (left, top))
    return np.array(centres)


def faceless_images(pictures: list[Path], random: np.random.Generator) -> Iterator[Array]:
    """Drawn speed limits, then random parts of the pictures at 400 to 1,000 pixels."""
    for limit in map(str, range(10, 10 + 5 * SIGNS, 5)):
        sign = np.full((400, 600, 3), (200, 160, 120), np.uint8)
        cv2.circle(sign, (300, 170), 130, (30, 30, 200), -1)
        cv2.circle(sign, (300, 170), 100, (255, 255, 255), -1)
        (width, height), _ = cv2.getTextSize(limit, 0, 7 / len(limit), 12)
        cv2.putText(sign, limit, (300 - width // 2, 170 + height // 2), 0, 7 / len(limit), (0, 0, 0), 12)
        yield sign
    for index in range(FACELESS - SIGNS):
        picture, share = read_image(pictures[index % len(pictures)]), random.uniform(0.4, 1)
        height, width = (int(share * length) for length in picture.shape[:2])
        top, left = random.integers(picture.shape[0] - height + 1), random.integers(picture.shape[1] - width + 1)
        yield scaled(picture[top : top + height, left : left + width], random.uniform(400, 1000) / max(height, width))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fgnet", type=Path)
    parser.add_argument("faceless", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    random, landmarks = np.random.default_rng(options.seed), find_landmark_model()
    pictures = [options.faceless / name for name in find_images(options.faceless)]
    detector = dlib.get_frontal_face_detector()
    for width, height, count, widest in GROUPS:
        theirs = shared = ours = 0
        seconds = np.zeros(2)
        for _ in range(3):
            photo = resize(read_image(pictures[random.integers(len(pictures))]), width, height)
            centres = group_photo(photo, options.fgnet, count, widest, random).astype(int).tolist()
            rgb, started = photo[..., ::-1].copy(), time.perf_counter()
            boxes, between = detector(rgb), time.perf_counter()
            faces = find_faces(photo, landmarks, every=True)
            seconds += (time.perf_counter() - between, between - started)
            boxes = [box for box in boxes if any(box.contains(*centre) for centre in centres)]
            theirs, ours = theirs + len(boxes), ours + len(faces)
            shared += sum(any(box.contains(*map(int, face.centre)) for face in faces) for box in boxes)
        print(
            f"{width}x{height}, {3 * count} faces: dlib finds {theirs} in {seconds[1] / 3:.2f} s a photo; "
            f"we find {shared} of those, and {ours} in all, in {seconds[0] / 3:.2f} s"
        )
    false = np.zeros(2, int)
    for image in faceless_images(pictures, random):
        false += (len(detector(image[..., ::-1].copy())), len(find_faces(image, landmarks, every=True)))
    print(f"{FACELESS} faceless images: dlib finds {false[0]} faces; we find {false[1]}")


if __name__ == "__main__":
    main()
