"""Makes the ready model: python -m ready_model --help. The same command again goes on where it stopped."""

import json
from argparse import ArgumentParser, Namespace
from collections import Counter
from pathlib import Path

from torch import Tensor

import d2c
from d2c import ready
from d2c.cli.options import add_bf16, add_engine, add_landmarks
from d2c.datasets.records import OLDEST
from d2c.datasets.table import PARTS
from d2c.errors import reporting_errors
from d2c.faces.framing import Framing
from d2c.faces.landmarks import find_landmark_model
from d2c.files import write_file
from d2c.scoring.card import summary
from ready_model import sources
from ready_model.copies import without_copies
from ready_model.labels import Labeller, write_table
from ready_model.release import release
from ready_model.sources import Row
from ready_model.transformer import features_of

_EPOCHS, _EPOCHS_ON_THE_LISTS = 3, 2
_LR_ON_THE_LISTS = 1e-4


def _options() -> Namespace:
    parser = ArgumentParser(prog="python -m ready_model", description=__doc__)
    add = parser.add_argument
    add("--utkface", type=Path, required=True, metavar="DIR", help="its aligned crops")
    add("--lists", type=Path, required=True, nargs=2, metavar=("TRAIN", "TEST"), help="for its ages 21-60")
    add("--wiki", type=Path, required=True, metavar="DIR", help="wiki.mat and the supplied crops")
    add("--fairface", type=Path, required=True, nargs=2, metavar=("CSV", "DIR"), help="its training labels and images")
    add("--fgnet", type=Path, metavar="DIR", help="its photos, on which the finished model is scored for its card")
    add("--out", type=Path, required=True, metavar="DIR", help="for all work in between, and the results")
    add_landmarks(parser)
    add_engine(parser)
    add_bf16(parser)
    return parser.parse_args()


def _gather(options: Namespace) -> dict[str, list[Row]]:
    """Each source's faces, framed alike."""
    out, landmarks = options.out, find_landmark_model(options.landmarks, 5)
    listed = sources.built(options.utkface, out / "listed", tuple(options.lists))
    whole = sources.built(options.utkface, out / "whole")
    framing = Framing("aligned", sources.SIZE, whole.metadata["framing"]["template"])
    wiki = sources.wiki(options.wiki, sources.built(options.wiki, out / "wiki"))
    return {
        "utkface": sources.utkface(options.utkface, listed, whole),
        "wiki": sources.framed(wiki, out / "faces", framing, landmarks),
        "fairface": sources.framed(sources.fairface(*options.fairface), out / "faces", framing, landmarks),
    }


def _write_tables(options: Namespace, all_ages: Path, on_the_lists: Path) -> None:
    faces = _gather(options)
    features: dict[Path, Tensor] = {}
    for source in ("utkface", "fairface"):
        paths = [row.path for row in faces[source]]
        features |= dict(zip(paths, features_of(paths, options.out / "features" / source), strict=True))
    rows = without_copies([row for rows in faces.values() for row in rows], options.out / "likeness.pt")
    utkface, wiki, fairface = ([row for row in rows if row.source == source] for source in faces)
    listed, labeller = [row for row in utkface if row.is_listed], Labeller(features)
    teacher, list_teacher = labeller.train_teacher(utkface), labeller.train_teacher(listed)
    report = {
        "found": {source: len(found) for source, found in faces.items()},
        "kept": Counter(f"{row.source} {row.split}" for row in rows),
        "teacher's MAE on the lists": {part: labeller.error(list_teacher, listed, part) for part in PARTS[1:]},
    }
    write_file(options.out / "teacher.json", json.dumps(report, indent=1) + "\n")
    ages = [row.age for row in listed if row.age is not None]
    adults = labeller.within(teacher, fairface, min(ages), max(ages))
    write_table(all_ages, labeller.taught(teacher, utkface + fairface) + wiki)
    write_table(on_the_lists, labeller.taught(list_teacher, listed + adults))


def _dataset(table: Path, out: Path, landmarks: Path | None) -> Path:
    if not (out / "dataset.json").exists():
        # UTKFace's names hold its true ages, from which the table's differ on purpose.
        d2c.build_dataset(
            table, out, size=sources.SIZE, aligned=True, trust="labels", model_labelled=True, landmarks=landmarks
        )
    return out


def main() -> None:
    options = _options()
    out, engine = options.out, d2c.open_engine(options.engine, options.device, options.bf16)
    all_ages, on_the_lists = out / f"{ready.DATASET}.csv", out / "UTKFace 21-60 and FairFace.csv"
    if not on_the_lists.exists():
        _write_tables(options, all_ages, on_the_lists)
    data = _dataset(all_ages, out / "data/all-ages", options.landmarks)
    spec = d2c.make_spec(net="best", data=data, ages=(0, OLDEST), epochs=_EPOCHS)
    student = d2c.train(spec, out / "runs/all-ages", engine=engine).path
    data = _dataset(on_the_lists, out / "data/lists", options.landmarks)
    spec = d2c.make_spec(net="best", data=data, weights=student, epochs=_EPOCHS_ON_THE_LISTS, lr=_LR_ON_THE_LISTS)
    tuned = d2c.train(spec, out / "runs/lists", engine=engine).path
    print(*summary(d2c.evaluate(tuned, engine=d2c.open_engine()).scores), sep="\n")
    release(student, all_ages, out / "ready", options.fgnet, options.landmarks)


if __name__ == "__main__":
    with reporting_errors():
        main()
