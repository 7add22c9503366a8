"""Age estimation after D2C (Li et al.) and Ito et al., on BVLC Caffe."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import python_layers

__version__ = "0.1.0"

python_layers.IN_CAFFE = False

if TYPE_CHECKING:
    from d2c.api import build_dataset, evaluate, make_spec, resume, train, train_prototxts
    from d2c.engines import open_engine
    from d2c.errors import UserError
    from d2c.serving.predictor import Prediction, Predictor
    from d2c.spec.fields import RunSpec

__all__ = [
    "Prediction",
    "Predictor",
    "RunSpec",
    "UserError",
    "build_dataset",
    "evaluate",
    "make_spec",
    "open_engine",
    "resume",
    "train",
    "train_prototxts",
]

_MODULES = {
    "Prediction": "serving.predictor",
    "Predictor": "serving.predictor",
    "RunSpec": "spec.fields",
    "UserError": "errors",
    "open_engine": "engines",
}


def __getattr__(name: str) -> Any:
    """Imported on first use, so that each command loads only what it needs."""
    if name not in __all__:
        raise AttributeError(name)
    return getattr(import_module(f"d2c.{_MODULES.get(name, 'api')}"), name)
