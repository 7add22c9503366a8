"""Caffe's binary files as numpy arrays."""

from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError

from d2c.caffe.schema import BlobProto, Message, NetParameter
from d2c.errors import UserError
from python_layers.common import Array

Weights = dict[str, list[Array]]


def to_blob(array: Array) -> Message:
    return BlobProto(shape={"dim": array.shape}, data=array.astype("<f4", copy=False).tobytes())


def to_array(blob: Message) -> Array:
    legacy = (blob.num, blob.channels, blob.height, blob.width)
    return np.frombuffer(blob.data, "<f4").reshape(legacy if blob.HasField("num") else tuple(blob.shape.dim))


def read_binary(path: Path, kind: Message) -> Message:
    try:
        return kind.FromString(path.read_bytes())
    except DecodeError as error:
        wanted = "caffemodel" if kind is NetParameter else "solverstate"
        raise UserError(f"{path} is cut short or is not a {wanted}") from error


def weights_of(model: Message) -> Weights:
    return {layer.name: [to_array(blob) for blob in layer.blobs] for layer in model.layer if layer.blobs}


def read_weights(path: Path) -> Weights:
    weights = weights_of(read_binary(path, NetParameter))
    if not weights:
        raise UserError(f"{path} holds no weights. Upgrade an old model with Caffe's upgrade_net_proto_binary.")
    return weights


def to_model(weights: Weights) -> Message:
    return NetParameter(layer=[{"name": name, "blobs": map(to_blob, blobs)} for name, blobs in weights.items()])
