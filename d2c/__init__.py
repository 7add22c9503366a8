"""Age estimation after D2C (Li et al.) and Ito et al., on BVLC Caffe."""

from typing import TYPE_CHECKING, Any

import python_layers

if TYPE_CHECKING:
    from d2c.errors import UserError
    from d2c.serving.predictor import Prediction, Predictor

__all__ = ["Prediction", "Predictor", "UserError"]

python_layers.IN_CAFFE = False


def __getattr__(name: str) -> Any:
    """Imported on first use, so that commands which need no model start quickly."""
    if name not in __all__:
        raise AttributeError(name)
    from importlib import import_module

    return getattr(import_module("d2c.errors" if name == "UserError" else "d2c.serving.predictor"), name)
