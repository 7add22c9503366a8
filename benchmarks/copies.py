"""The perceptual hash's errors on a folder of photos: python benchmarks/copies.py PHOTOS [--sheet pairs.png]

A match counts as false if the two photos correlate poorly at 32x32 pixels, which the hash never sees.
"""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

from d2c.faces.folders import find_images
from d2c.faces.hashing import HASHED_SIDE, as_array, copy_pairs, find_copies, perceptual_hash
from d2c.faces.images import ImageFile, read_image, resize
from python_layers.common import Array

SAMPLE = 1000
ALIKE = 0.95
EDITS: dict[str, tuple[int, Callable[[Array], Array]]] = {
    "saved at quality 40": (40, lambda photo: photo),
    "halved": (75, lambda photo: cv2.resize(photo, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)),
    "shrunk to 70%, bilinearly": (75, lambda photo: cv2.resize(photo, None, fx=0.7, fy=0.7)),
    "enlarged to 150%": (75, lambda photo: cv2.resize(photo, None, fx=1.5, fy=1.5, interpolation=cv2.INTER_CUBIC)),
}


def hash_of(path: Path) -> bytes:
    return perceptual_hash(ImageFile(path).pixels(HASHED_SIDE))


def correlation(one: Path, other: Path) -> float:
    first, second = (resize(read_image(path), 32, 32).mean(axis=2).ravel() for path in (one, other))
    return float(np.corrcoef(first, second)[0, 1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--sheet", type=Path, help="draw the 60 least alike of the matches, to judge them by eye")
    options = parser.parse_args()
    paths = [options.photos / name for name in find_images(options.photos)]
    hashes = as_array(b"".join(map(hash_of, paths)))
    pairs = {(min(pair), max(pair)) for pair in copy_pairs(hashes).tolist() if pair[0] != pair[1]}
    matches = sorted((correlation(paths[one], paths[other]), one, other) for one, other in pairs)
    false = sum(alike < ALIKE for alike, _, _ in matches)
    print(f"{len(paths) * (len(paths) - 1) // 2:,} pairs: {len(matches):,} match, {false} of them falsely")
    if options.sheet:
        tiles = [resize(read_image(paths[key]), 96, 96) for _, *pair in matches[:60] for key in pair]
        cv2.imwrite(
            str(options.sheet), np.vstack([np.hstack(tiles[n : n + 12]) for n in range(0, len(tiles) - 11, 12)])
        )
    keys = np.random.default_rng(0).permutation(len(paths))[:SAMPLE]
    with tempfile.TemporaryDirectory() as folder:
        for name, (quality, edit) in EDITS.items():
            found, copy = 0, Path(folder, "copy.jpg")
            for key in keys:
                cv2.imwrite(str(copy), edit(read_image(paths[key])), [cv2.IMWRITE_JPEG_QUALITY, quality])
                found += find_copies(as_array(hash_of(copy)), hashes[[key]])[0] == 0
            print(f"{name}: {found} of {len(keys)} known again")


if __name__ == "__main__":
    main()
