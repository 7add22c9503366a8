"""Starting weights: which layers a caffemodel fills, and which stay fresh."""

from pathlib import Path

import numpy as np

from d2c.caffe.prototxt import in_phase, is_python, layer_settings
from d2c.caffe.schema import TRAIN, Message, NetParameter
from d2c.caffe.weights import Weights, read_binary, read_weights, to_model
from d2c.errors import UserError
from d2c.files import write_file
from d2c.nets.pretrained import convert
from d2c.runs.lineage import Lineage
from python_layers.common import Array

_LEARNABLE = ("Convolution", "InnerProduct", "BatchNorm", "Scale")
_HOLD_STATE = ("SeenFaces", "PairData", "RankLoss")
_ONE_OUTPUT_PER_AGE = ("chl", "fc8")


def _places_by_age(net: Message, lineage: Lineage) -> Array | None:
    """For each age of `net`, the source's output for that age or for the nearest that it has."""
    own = next((layer_settings(layer).get("ages") for layer in net.layer if is_python(layer, "PairData")), None)
    if not own or not lineage.metadata.get("ages"):
        return None
    (youngest, oldest), (first, last) = own, lineage.metadata["ages"]
    places: Array = np.arange(youngest, oldest + 1).clip(first, last) - first
    return places


def _for_other_ages(weights: Weights, net: Message, lineage: Lineage) -> Weights:
    """The age head's layers for the net's own ages, so that another range of ages does not cost the head."""
    if (places := _places_by_age(net, lineage)) is None:
        return {}
    first, last = lineage.metadata["ages"]
    adapted: Weights = {}
    by_age: set[str] = set()  # blobs with an element for each age
    for layer in net.layer:
        blobs, width = weights.get(layer.name), layer.inner_product_param.num_output
        if blobs and layer.name in _ONE_OUTPUT_PER_AGE and (width, len(blobs[0])) == (len(places), last - first + 1):
            adapted[layer.name] = [blob[places] for blob in blobs]
            by_age.update(layer.top)
        elif by_age.intersection(layer.bottom) and not width:
            by_age.update(layer.top)
        elif by_age.intersection(layer.bottom) and blobs:
            adapted[layer.name] = [blobs[0][..., places], *blobs[1:]]
    return adapted


def transplant(source: Path, net: Message, target: Path, name: str | None = None) -> tuple[list[str], list[str]]:
    """Write the blobs that fit `net` and the source's lineage, never a data position or a rank stop.

    `name` is what model cards call the source. Returns the layers that were loaded, and those left fresh.
    """
    if source.suffix == ".safetensors":
        weights, lineage = convert(source, net), Lineage(source, {}, None)
    else:
        weights, lineage = read_weights(source), Lineage.of(read_binary(source, NetParameter), source)
    weights |= _for_other_ages(weights, net, lineage)
    loaded, fresh = {}, []
    refitted: set[str] = set()
    for layer in net.layer:
        if not in_phase(layer, TRAIN) or any(is_python(layer, kind) for kind in _HOLD_STATE):
            continue
        width = layer.convolution_param.num_output or layer.inner_product_param.num_output
        blobs = weights.get(layer.name)
        # Old models store an InnerProduct's weights as (1, 1, out, in).
        if blobs and layer.type == "InnerProduct":
            blobs = [blobs[0].reshape(blobs[0].shape[-2:]), *blobs[1:]]
        if blobs and width:
            blobs = [blobs[0], *(bias.ravel() for bias in blobs[1:])]
        # A layer of another width starts fresh, and so must the next, whose input it is.
        resized = blobs is not None and width and (len(blobs[0]) != width or refitted.intersection(layer.bottom))
        if blobs and not resized:
            loaded[layer.name] = blobs
        elif layer.type in _LEARNABLE:
            fresh.append(layer.name)
        if (blobs and width and len(blobs[0]) != width) or (not width and refitted.intersection(layer.bottom)):
            refitted.update(layer.top)
        if layer.name in fresh and layer.type == "Convolution" and layer.param and not layer.param[0].lr_mult:
            raise UserError(
                f"{source} has no weights for layer {layer.name}, which this net does not train. "
                "Name the --trunk that those weights are of."
            )
    if not loaded:
        raise UserError(f"no layer of {source} has the name and width of one in this net")
    model = to_model(loaded)
    model.layer.extend(lineage.passed_on(net, name or source.name))
    write_file(target, model.SerializeToString())
    return list(loaded), fresh
