"""make-lmdb beside Caffe's tools and beside a plain dlib loop: python benchmarks/data_tools.py UTKFACE FGNET"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from common import D2C, HERE, linked, median_seconds, report, run

from d2c.caffe.runtime import find_runtime
from d2c.faces.folders import find_images
from d2c.faces.landmarks import find_landmark_model


def ours(source: Path, out: Path, *options: str) -> None:
    run([D2C, "make-lmdb", source, "--out", out, *options])
    shutil.rmtree(out)


def packing(source: Path, scratch: Path, profile: str, size: int, rounds: int) -> None:
    runtime, listing, out = find_runtime(), scratch / "list.txt", scratch / "out"
    listing.write_text("".join(f"{name} {name.split('_')[0]}\n" for name in find_images(source)))

    def caffes() -> None:
        resize = [f"-resize_height={size}", f"-resize_width={size}"]
        run(runtime.command([runtime.program("convert_imageset"), *resize, f"{source}/", str(listing), str(out)]))
        run(runtime.command([runtime.program("compute_image_mean"), str(out), str(out / "mean")]))
        shutil.rmtree(out)

    sides = {
        "make-lmdb": lambda: ours(source, out, "--profile", profile),
        "convert_imageset + compute_image_mean": caffes,
    }
    report(f"packing UTKFace at {size} px", median_seconds(sides, rounds))


def detecting(source: Path, scratch: Path, copies: int, rounds: int) -> None:
    photos, out = linked(source, scratch / f"photos{copies}", copies), scratch / "out"

    def plain() -> None:
        run([sys.executable, HERE / "plain_dlib.py", photos, out, find_landmark_model()])
        shutil.rmtree(out)

    sides = {"make-lmdb": lambda: ours(photos, out), "plain dlib loop": plain}
    report(f"detect, align and pack {len(find_images(photos))} photos", median_seconds(sides, rounds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("utkface", type=Path)
    parser.add_argument("fgnet", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=("packing", "detecting"))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        if options.only in (None, "packing"):
            for profile, size in (("paper", 256), ("small", 72)):
                packing(options.utkface, Path(name), profile, size, options.rounds)
        if options.only in (None, "detecting"):
            for copies in (1, 4):
                detecting(options.fgnet, Path(name), copies, options.rounds)


if __name__ == "__main__":
    main()
