"""Prepares `caffe test` and `caffe time`."""

import os
from pathlib import Path

from d2c.caffe.plain.flags import Call
from d2c.caffe.plain.plan import Plan, plan_validation, say
from d2c.caffe.prototxt import find_layer, in_phase, layer_settings, read_net_if_possible
from d2c.caffe.schema import TEST, TRAIN, Message, NetParameter
from d2c.caffe.threads import thread_variables
from d2c.errors import UserError
from python_layers.solver_files import home_of

_LEARNT = ("Convolution", "InnerProduct", "BatchNorm", "Scale")


def read_model_flag(call: Call) -> Message:
    (path,) = call.files("model")
    net = read_net_if_possible(path)
    if not net.layer and b"base_lr" in path.read_bytes():
        raise UserError(f"-model takes a net, and {path} is a solver. Give the net that it names.")
    return net


def _home(path: Path, net: Message) -> Path:
    """A run's net reads its lists from the run's folder."""
    layer = find_layer(net, "PairData") or find_layer(net, "ValidationData")
    settings = layer_settings(layer) if layer else {}
    return Path(home_of(str(path), settings.get("lists") or settings.get("data") or ""))


def _check_weights(net: Message, paths: list[Path]) -> None:
    """Caffe leaves a layer that the weights lack at random, and does not say so."""
    from d2c.caffe.weights import read_binary

    filled = set()
    for path in paths:
        layers = [] if path.suffix == ".h5" else read_binary(path, NetParameter).layer
        if not layers:  # a form that only Caffe reads
            return
        filled |= {layer.name for layer in layers if layer.blobs}
    missing = [
        layer.name
        for layer in net.layer
        if layer.type in _LEARNT
        and in_phase(layer, TEST)
        and layer.name not in filled
        and not any(param.name for param in layer.param)  # shared with another layer
        and len(layer.bottom) == 1  # a Scale with two has no weights
    ]
    if missing:
        raise UserError(
            f"{paths[0]} has no weights for {', '.join(missing[:5])}, which would be scored at random. "
            "Give the net that it was trained with as -model."
        )


def prepare_scoring(call: Call, net: Message) -> Plan:
    (path,) = call.files("model")
    plan = Plan(
        _home(path, net), path.absolute().parent, thread_variables(net, TEST if call.command == "test" else TRAIN)
    )
    if plan.home != Path.cwd():
        call.make_paths_absolute()
        os.chdir(plan.home)
    if call.command != "test":
        return plan
    sources = [layer for layer in net.layer if not layer.bottom and in_phase(layer, TEST)]
    if sources and all(layer.type == "Input" for layer in sources):
        raise UserError(f"{path} is a deploy net, so `caffe test` would score blank images. Give the train_val net.")
    if find_layer(net, "PairData") and not sources:
        raise UserError(f"{path} has no validation faces. `d2c evaluate` scores a model on the test faces.")
    _check_weights(net, call.files("weights"))
    if parts := plan_validation(net, plan):
        if call.flags.get("iterations", str(parts)) != str(parts):
            say(f"-iterations {call.flags['iterations']} is replaced by {parts}, which is one whole pass")
        call.flags["iterations"] = str(parts)
    return plan
