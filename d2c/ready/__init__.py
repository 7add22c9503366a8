"""The ready model, which comes with the package under a licence of its own. `ready_model/` makes it."""

from pathlib import Path

NAME = "ready"
FILE = Path(__file__).with_name(f"{NAME}.onnx")
DATASET = "UTKFace, WIKI and FairFace"


def model_path(named: str | Path) -> Path:
    """The word `ready` stands for the ready model, unless a file or folder of that name is here."""
    return FILE if str(named) == NAME and not Path(named).exists() else Path(named)
