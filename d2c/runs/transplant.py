"""Starting weights: which layers a caffemodel fills, and which stay fresh."""

from pathlib import Path

from d2c.caffe.prototxt import in_phase, is_python
from d2c.caffe.schema import TRAIN, Message, NetParameter
from d2c.caffe.weights import read_binary, read_weights, to_model
from d2c.errors import UserError
from d2c.files import write_file
from d2c.nets.pretrained import convert
from d2c.runs.lineage import Lineage

_LEARNABLE = ("Convolution", "InnerProduct", "BatchNorm", "Scale")
_HOLD_STATE = ("SeenFaces", "PairData", "RankLoss")


def transplant(source: Path, net: Message, target: Path, name: str | None = None) -> tuple[list[str], list[str]]:
    """Write the blobs that fit `net` and the source's lineage, never a data position or a rank stop.

    `name` is what model cards call the source. Returns the layers that were loaded, and those left fresh.
    """
    if source.suffix == ".safetensors":
        weights, lineage = convert(source, net), Lineage(source, {}, None)
    else:
        weights, lineage = read_weights(source), Lineage.of(read_binary(source, NetParameter), source)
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
        # Another age range changes the cumulative layer's width, and with it the next layer's input.
        resized = blobs is not None and width and (len(blobs[0]) != width or refitted.intersection(layer.bottom))
        if blobs and not resized:
            loaded[layer.name] = blobs
        elif layer.type in _LEARNABLE:
            fresh.append(layer.name)
        if (blobs and width and len(blobs[0]) != width) or (not width and refitted.intersection(layer.bottom)):
            refitted.update(layer.top)
    if not loaded:
        raise UserError(f"no layer of {source} has the name and width of one in this net")
    model = to_model(loaded)
    model.layer.extend(lineage.passed_on(net, name or source.name))
    write_file(target, model.SerializeToString())
    return list(loaded), fresh
