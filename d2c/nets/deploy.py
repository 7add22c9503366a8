"""The part of a training net that predicts."""

from d2c.caffe.schema import Message, NetParameter

OUTPUTS = ("age", "age_prob", "gender")


def deploy_net(net: Message, side: int) -> Message:
    """The layers that the outputs depend on, fed by an Input layer. `net` may be a caffemodel."""
    # A caffemodel also lists the Split layers that Caffe inserted; read through them.
    source: dict[str, str] = {}
    for layer in net.layer:
        if layer.type == "Split":
            source |= dict.fromkeys(layer.top, source.get(layer.bottom[0], layer.bottom[0]))
    deploy = NetParameter(name=net.name)
    needed, kept = set(OUTPUTS), []
    for layer in reversed(net.layer):
        tops = [source.get(top, top) for top in layer.top]
        if layer.type != "Split" and layer.bottom and needed.intersection(tops):
            bottoms = [source.get(bottom, bottom) for bottom in layer.bottom]
            needed.update(bottoms)
            kept.append((layer, bottoms, tops))
    images = next(layer.top[0] for layer in net.layer if layer.top and not layer.bottom)
    deploy.layer.add(name=images, type="Input", top=[images], input_param={"shape": [{"dim": [1, 3, side, side]}]})
    for layer, bottoms, tops in reversed(kept):
        copy = deploy.layer.add()
        copy.CopyFrom(layer)
        for field in ("bottom", "top", "blobs", "phase", "include"):
            copy.ClearField(field)
        copy.bottom.extend(bottoms)
        copy.top.extend(tops)
    return deploy


def outputs_of(net: Message) -> list[str]:
    tops = {top for layer in net.layer for top in layer.top}
    return [name for name in OUTPUTS if name in tops]
