"""What a build found: a summary for the terminal, and report.html beside the dataset."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from d2c.datasets.leaks import identical_groups
from d2c.datasets.pack import Cutter
from d2c.datasets.table import PARTS, Dataset
from d2c.faces.images import read_image, resize
from d2c.files import write_file
from d2c.pages import face_uri, image_uri, render
from python_layers.common import read_stored

_SHEET_FACES = 12
_SPLITS_PRINTED = 6


def summary(dataset: Dataset, skipped: Sequence[tuple[str, str]]) -> list[str]:
    about = dataset.description
    size = about["framing"]["size"]
    lines = [
        f"{about['name']}: {about['count']:,} faces aged {dataset.youngest}-{dataset.oldest}, "
        f"{size}x{size} ({dataset.profile} profile)"
    ]
    lines += [f"cleaning removed {count:,}: {rule}" for rule, count in about["cleaning"].items()]
    lines += [f"skipped {count:,}: {why}" for why, count in Counter(why for _, why in skipped).most_common()]
    if groups := identical_groups(dataset.faces):
        conflicts = sum(len({face.age for face in group}) > 1 for group in groups)
        lines.append(f"{len(groups):,} groups of identical images, {conflicts:,} of them with conflicting ages")
    for name in about["splits"][:_SPLITS_PRINTED]:
        split = read_stored(dataset.split_folder(name), "split.json")
        counts = ", ".join(f"{count:,} {part}" for part, count in split["counts"].items())
        lines.append(f"split {name} ({split['description']}): {counts}")
        if split["test_images_seen"] or split["test_subjects_seen"]:
            lines.append(
                f"split {name} leaks: the training side has a copy of {split['test_images_seen']:,} test images "
                f"and the subject of {split['test_subjects_seen']:,}"
            )
    if len(about["splits"]) > _SPLITS_PRINTED:
        lines.append(f"and further splits, up to {about['splits'][-1]}")
    if about["framing"]["crop"] == "aligned" and not about["framing"]["template"] and not about["synthetic"]:
        lines.append("eye positions unknown: models will take only faces cut the same way (predict --aligned)")
    return lines


def write_report(dataset: Dataset, cutter: Cutter, skipped: Sequence[tuple[str, str]]) -> None:
    sheet = []
    for face in dataset.faces[:: max(1, len(dataset.faces) // _SHEET_FACES)][:_SHEET_FACES]:
        photo = read_image(cutter.root / face.file)
        before = resize(photo, max(1, 128 * photo.shape[1] // photo.shape[0]), 128)
        sheet.append((face, image_uri(before), face_uri(cutter.face(face.file))))
    histograms = {}
    for name in dataset.description["splits"]:
        split = dataset.split(name)
        histograms[name] = {
            part: np.bincount(dataset.ages[getattr(split, part)], minlength=dataset.oldest + 1)[
                dataset.youngest :
            ].tolist()
            for part in PARTS
        }
    page = render(
        "dataset.html",
        dataset=dataset,
        summary=summary(dataset, skipped),
        histograms=histograms,
        sheet=sheet,
        conflicts=[group for group in identical_groups(dataset.faces) if len({face.age for face in group}) > 1],
        skipped=skipped,
    )
    write_file(dataset.folder / "report.html", page)
