"""Sizes a net's validation pass for the dataset at hand, which a committed net cannot know."""

import re
from pathlib import Path

from d2c.caffe.prototxt import find_layer, layer_settings
from d2c.caffe.schema import Message
from d2c.errors import UserError
from python_layers.solver_files import anchored, equal_parts


def validation_pass(net: Message, home: Path) -> tuple[int, int] | None:
    """The numbers of faces and of batches, if the net has validation faces and reads them with our layer."""
    if (validation := find_layer(net, "ValidationData")) is None:
        return None
    from python_layers.batches import Batches

    try:
        faces = len(Batches(**anchored(layer_settings(validation), str(home))).validation)
    except TypeError as error:
        raise UserError(f"layer {validation.name}: {error}") from error
    if not faces:
        return None
    training = find_layer(net, "PairData")
    return faces, equal_parts(faces, layer_settings(training).get("batch") if training else None)


def with_parts(net_text: bytes, parts: int) -> bytes:
    """Edits the text, so that comments and fields beyond our schema stay."""
    return re.sub(rb'(ValidationData["\'][^}]*?param_str.*?"parts\\?": *)\d+', rb"\g<1>%d" % parts, net_text)
