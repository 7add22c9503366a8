"""Base classes for Python layers that run on both engines and whose errors reach the user."""

import functools
import json
import os
import sys
import traceback
from typing import TYPE_CHECKING, Any, Callable, Sequence, Tuple

import numpy as np

from python_layers import IN_CAFFE, errors
from python_layers.common import Array
from python_layers.errors import ERROR_MARK, UserError

Blobs = Sequence[Any]

if TYPE_CHECKING or not IN_CAFFE:
    _Base = object
else:
    from caffe import Layer as _Base


def _reporting(method: Callable[..., None]) -> Callable[..., None]:
    """The binary aborts on an exception and loses its message, so print it and leave first."""

    @functools.wraps(method)
    def guarded(self: Any, *arguments: Any) -> None:
        try:
            method(self, *arguments)
        except Exception as error:
            if not errors.exit_on_error:
                raise
            if not isinstance(error, (UserError, OSError)):
                traceback.print_exc()
            print(f"{ERROR_MARK}{type(self).__name__}: {error}", file=sys.stderr, flush=True)
            os._exit(1)

    return guarded


class Layer(_Base):
    """`param_str` is a JSON object, whose entries become the arguments of `configure`."""

    bottoms = 1
    tops = 1
    param_str: str
    blobs: Any
    # A Signal or Loss sets `portable` if its `compute` depends on its arguments alone and calls `self.xp` for numpy.
    # The PyTorch engine then runs it on tensors, and a GPU need not wait for the CPU. Subclasses must say so again.
    portable = False
    xp: Any = np

    def __init_subclass__(cls) -> None:
        if IN_CAFFE:
            for name in ("setup", "reshape", "forward", "backward"):
                setattr(cls, name, _reporting(getattr(cls, name)))

    def configure(self, *args: Any, **kwargs: Any) -> None:
        if kwargs:
            raise UserError(f"takes no settings, but param_str has {', '.join(kwargs)}")

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        if (len(bottom), len(top)) != (self.bottoms, self.tops):
            raise UserError(f"needs {self.bottoms} bottom(s) and {self.tops} top(s)")
        self.configure(**json.loads(self.param_str or "{}"))

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        for index in range(len(top)):  # pycaffe cannot iterate over these vectors
            top[index].reshape(1)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        raise NotImplementedError("a layer must define forward")

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        """Signals and monitors send no gradient."""


class Signal(Layer):
    """A training target made from the labels. Subclasses give `compute`."""

    def compute(self, labels: Array) -> Array:
        raise NotImplementedError("a signal must define compute")

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        # Caffe sizes the net before any label has been read; 1 is a label of every net.
        top[0].reshape(*self.compute(np.ones_like(bottom[0].data)).shape)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        top[0].data[...] = self.compute(bottom[0].data)


class Loss(Layer):
    """A loss of (prediction, target). Subclasses give `compute`; the loss weight is applied here."""

    bottoms = 2
    per_face_target = False  # the target is a column, such as the ages, whatever the prediction's width

    def shaped_target(self, predicted: Array, target: Array) -> Array:
        return target.reshape((len(predicted), 1) if self.per_face_target else predicted.shape)

    def compute(self, predicted: Array, target: Array) -> Tuple[float, Array]:
        """The loss and its gradient with respect to `predicted`."""
        raise NotImplementedError("a loss must define compute")

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        predicted, target = bottom[0].data, bottom[1].data
        if target.size != (len(predicted) if self.per_face_target else predicted.size):
            raise UserError(
                f"its bottoms differ in size: {predicted.shape} and {target.shape}. "
                "A loss of a distribution and an age sets per_face_target = True."
            )
        super().reshape(bottom, top)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        predicted = bottom[0].data
        top[0].data[...], self.gradient = self.compute(predicted, self.shaped_target(predicted, bottom[1].data))

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        if propagate_down[0]:
            # Caffe leaves loss_weight in the top's diff and does not apply it for us.
            bottom[0].diff[...] = self.gradient * top[0].diff[0]
