"""The peer for detect-align-pack: the loop that dlib's documentation leads to. Arguments: photos, LMDB, model."""

import sys
from pathlib import Path

import dlib
import lmdb
import numpy as np

from d2c.caffe.schema import Datum


def main(photos: str, out: str, model: str) -> None:
    detector, predictor = dlib.get_frontal_face_detector(), dlib.shape_predictor(model)
    total = np.zeros(3)
    with lmdb.open(out, map_size=2**36) as environment, environment.begin(write=True) as transaction:
        for index, path in enumerate(sorted(Path(photos).rglob("*.JPG"))):
            image = dlib.load_rgb_image(str(path))
            if faces := detector(image, 0) or detector(image, 1):
                chip = dlib.get_face_chip(image, predictor(image, faces[0]), 256, 0.4)[..., ::-1].transpose(2, 0, 1)
                total += chip.mean(axis=(1, 2))
                datum = Datum(channels=3, height=256, width=256, data=chip.tobytes(), label=int(path.name[4:6]))
                transaction.put(b"%08d" % index, datum.SerializeToString())


if __name__ == "__main__":
    main(*sys.argv[1:])
