"""How much memory a training run needs, worked out from its net's shapes.

It counts what Caffe allocates on the CPU. The PyTorch engine keeps fewer copies, so the same figure covers it.
"""

from collections import Counter

from d2c.caffe.prototxt import is_python, layer_settings
from d2c.caffe.schema import TEST, TRAIN, Message
from d2c.caffe.shapes import shaped_layers

_FLOAT = 4
_PROGRAMS = 600_000_000  # the interpreters and their libraries
# Arrays of its output's size that a layer keeps for itself: masks, scales and copies of an input that it overwrites.
_PRIVATE_COPIES = {"BatchNorm": 2, "Scale": 1, "LRN": 1, "Pooling": 1, "Dropout": 1}


def _floats_per_face(net: Message, phase: int) -> int:
    layers = shaped_layers(net, phase)
    readers = Counter(blob for one in layers for blob in one.layer.bottom if blob not in one.layer.top)
    floats = 0
    for one in layers:
        top = one.layer.top[0]
        copies = _PRIVATE_COPIES.get(one.layer.type, 0)
        if top not in one.layer.bottom:
            # Each of several readers has a gradient of its own, beside their sum.
            gradients = 1 + readers[top] if readers[top] > 1 else 1
            copies += 1 + gradients if phase == TRAIN else 1
        floats += copies * one.output.size
    return floats


def _model_bytes(net: Message) -> int:
    return _FLOAT * sum(one.parameters for one in shaped_layers(net, TRAIN))


def snapshot_bytes(net: Message, solver: Message) -> int:
    """A caffemodel and its solverstate, which has one or two numbers for each weight."""
    return _model_bytes(net) * (3 if solver.type == "Adam" else 2)


def training_bytes(net: Message, solver: Message) -> int:
    """The peak of all of a run's processes together, without the dataset's mapped pages, which are shared."""
    batch: int = next(layer_settings(layer)["batch"] for layer in net.layer if is_python(layer, "PairData"))
    per_face = _floats_per_face(net, TRAIN) + (_floats_per_face(net, TEST) if solver.test_iter else 0)
    # The solver holds a snapshot's worth and the gradients. Writing a snapshot and checking it each take as much again.
    weights = 3 * snapshot_bytes(net, solver) + _model_bytes(net)
    return _PROGRAMS + weights + _FLOAT * batch * per_face
