"""How a solver file is read by the `caffe` launcher and by pycaffe alike."""

import os
from typing import Any, Dict, Optional

START_WEIGHTS = "start.caffemodel"
PARTS_VARIABLE = "D2C_VALIDATION_PARTS"  # the launcher's word to the validation layer
_USUAL_BATCH = 64


def home_of(prototxt: str, name: str) -> str:
    """The folder from which `name`, a path written in that file, leads somewhere. Else the working folder."""
    working, beside = os.getcwd(), os.path.dirname(os.path.abspath(prototxt))
    folders = [working, beside, os.path.dirname(beside)]
    # A bare name means the one beside the file, even if the working folder has one of that name.
    if name and os.path.basename(name) == name:
        folders = [*folders[1:], working]
    return next((folder for folder in folders if os.path.exists(os.path.join(folder, name))), working)


def anchored(settings: Dict[str, Any], home: str) -> Dict[str, Any]:
    """A data layer's settings, with its paths starting from `home`."""
    return dict(
        settings, **{name: os.path.join(home, settings[name]) for name in ("data", "lists") if name in settings}
    )


def start_weights_of(solver: str) -> Optional[str]:
    """A fine-tuned run keeps its starting weights beside its solver, which in Caffe 1.0 cannot name them."""
    folder, name = os.path.split(os.path.abspath(solver))
    path = os.path.join(folder, START_WEIGHTS)
    return path if name == "solver.prototxt" and os.path.isfile(path) else None


def equal_parts(faces: int, training_batch: Optional[int]) -> int:
    """The batches of a validation pass.

    Caffe weighs all batches alike, so only equal ones give the mean over the faces. None is larger than a training
    batch, which is known to fit in memory.
    """
    largest = min(faces, training_batch or _USUAL_BATCH)
    return faces // max(size for size in range(1, largest + 1) if faces % size == 0)
