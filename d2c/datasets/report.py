"""What a build found: a summary for the terminal, and report.html beside the dataset."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from d2c.datasets.leaks import copied_photos
from d2c.datasets.pack import Cutter
from d2c.datasets.table import PARTS, Dataset, Face
from d2c.faces.images import encode_jpeg, read_image, resize
from d2c.files import write_file
from d2c.pages import data_uri, render
from python_layers.common import Array

_SAMPLES = 12
_SAMPLE_HEIGHT = 128
_SPLITS_PRINTED = 6


def _conflicting(groups: list[list[Face]]) -> list[list[Face]]:
    return [group for group in groups if len({face.age for face in group}) > 1]


def summary(dataset: Dataset, notes: Sequence[str], skipped: Sequence[tuple[str, str]], copies: Array) -> list[str]:
    metadata, framing = dataset.metadata, dataset.metadata["framing"]
    lines = [
        f"{metadata['name']}: {metadata['count']:,} faces aged {dataset.youngest}-{dataset.oldest}, "
        f"{framing['size']}x{framing['size']} ({dataset.profile} profile)",
        *notes,
    ]
    lines += [f"cleaning removed {count:,}: {rule}" for rule, count in metadata["cleaning"].items()]
    lines += [f"skipped {count:,}: {why}" for why, count in Counter(why for _, why in skipped).most_common()]
    if groups := copied_photos(dataset.faces, copies):
        conflicts = len(_conflicting(groups))
        lines.append(f"{len(groups):,} photos are there more than once, {conflicts:,} of them with conflicting ages")
    for name in metadata["splits"][:_SPLITS_PRINTED]:
        split = dataset.split_metadata(name)
        counts = ", ".join(f"{count:,} {part}" for part, count in split["counts"].items())
        lines.append(f"split {name} ({split['description']}): {counts}")
        if split["test_images_seen"] or split["test_subjects_seen"]:
            lines.append(
                f"split {name} leaks: the training side has a copy of {split['test_images_seen']:,} test images "
                f"and the subject of {split['test_subjects_seen']:,}"
            )
    if len(metadata["splits"]) > _SPLITS_PRINTED:
        lines.append(f"and further splits, up to {metadata['splits'][-1]}")
    if framing["crop"] == "aligned" and not framing["template"] and not metadata["synthetic"]:
        lines.append("eye positions unknown: models will take only faces cut the same way (predict --aligned)")
    return lines


@dataclass(frozen=True)
class Histogram:
    caption: str
    counts: list[int]  # for each year from the first of `age_ticks` to the last
    age_ticks: range
    count_ticks: range


def _ticks(least: int, most: int) -> range:
    """At most seven round numbers that span both."""
    steps = (factor * 10**power for power in range(9) for factor in (1, 2, 5))
    step = next(step for step in steps if 5 * step >= most - least)
    return range(least // step * step, math.ceil(most / step) * step + 1, step)


def _histogram(dataset: Dataset, part: str, keys: Array) -> Histogram:
    ages, age_ticks = dataset.ages[keys], _ticks(dataset.youngest, dataset.oldest + 1)
    counts = np.bincount(ages, minlength=age_ticks[-1])[age_ticks[0] :].tolist()
    caption = f"{part}: {len(ages):,} faces"
    if len(ages):
        caption += f", ages {ages.min()} to {ages.max()}"
    return Histogram(caption, counts, age_ticks, _ticks(0, max(1, *counts)))


def _write_samples(dataset: Dataset, cutter: Cutter) -> list[tuple[Face, str, str]]:
    """A few photos, each with the face that was cut from it."""
    samples = []
    for number, face in enumerate(dataset.faces[:_SAMPLES]):
        photo = read_image(cutter.root / face.file)
        before = encode_jpeg(resize(photo, max(1, _SAMPLE_HEIGHT * photo.shape[1] // photo.shape[0]), _SAMPLE_HEIGHT))
        after = encode_jpeg(cutter.face(photo).transpose(1, 2, 0))
        write_file(dataset.folder / "samples" / f"{number}_before.jpg", before)
        write_file(dataset.folder / "samples" / f"{number}_after.jpg", after)
        samples.append((face, data_uri(before, "jpeg"), data_uri(after, "jpeg")))
    return samples


def write_report(
    dataset: Dataset, lines: Sequence[str], cutter: Cutter, skipped: Sequence[tuple[str, str]], copies: Array
) -> None:
    histograms = {}
    for name in dataset.metadata["splits"]:
        split = dataset.split(name)
        histograms[name] = [_histogram(dataset, part, getattr(split, part)) for part in PARTS]
    page = render(
        "dataset.html",
        name=dataset.metadata["name"],
        summary=lines,
        histograms=histograms,
        samples=_write_samples(dataset, cutter),
        conflicts=_conflicting(copied_photos(dataset.faces, copies)),
        skipped=skipped,
    )
    write_file(dataset.folder / "report.html", page)
