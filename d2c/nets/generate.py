"""A spec's three prototxts. Every setting in them comes from the spec."""

import math
from pathlib import Path
from typing import Any

from d2c.caffe.prototxt import format_prototxt
from d2c.caffe.schema import TEST, TRAIN, LayerParameter, Message, SolverParameter
from d2c.errors import UserError
from d2c.nets.builder import FROZEN, Net
from d2c.nets.deploy import deploy_net, outputs_of
from d2c.nets.heads import Task, find_head
from d2c.nets.trunks import find_trunk
from d2c.nets.user_files import describe_failure
from d2c.spec.fields import RunSpec
from d2c.spec.recipes import LOSS_WEIGHTS

# Plain `caffe train` knows no plateau. For it, the lr drops at these shares of the cap instead.
_DROPS_WITHOUT_PLATEAUS = (2 / 3, 5 / 6)
_SNAPSHOTS = 6


def _validation_batches(spec: RunSpec) -> int:
    return math.ceil(spec.facts.validation_faces / spec.solver.batch_size)


def _add_data_layers(net: Net, spec: RunSpec, lists: str | None) -> None:
    shared: dict[str, Any] = {"data": spec.data}
    if lists:
        shared["lists"] = lists
    shared["ages"] = list(spec.ages)
    shared["input"] = {name: value for name, value in spec.input._asdict().items() if value}
    training = {
        "batch": spec.solver.batch_size,
        "seed": spec.seed,
        "curriculum": spec.schedule.iteration_at(spec.schedule.curriculum),
        "augment": spec.augmentation is not None,
    }
    if spec.augmentation is not None:
        training |= {name: value for name, value in spec.augmentation._asdict().items() if value}
    tops = ["data", "true_age", "true_gender"]
    with net.only_in(TRAIN):
        net.python("python_layers.pair_data.PairData", "pairs", [], shared | training, tops=tops, param=[FROZEN] * 2)
    if parts := _validation_batches(spec):
        with net.only_in(TEST):
            net.python("python_layers.pair_data.ValidationData", "validation", [], shared | {"parts": parts}, tops=tops)


def _silence_unread(net: Net) -> None:
    """Caffe would log every element of a blob that nothing reads."""
    read = {bottom for layer in net.proto.layer for bottom in layer.bottom}
    if unread := [blob for blob in ("true_age", "true_gender", *outputs_of(net.proto)) if blob not in read]:
        net.proto.layer.add(name="silence", type="Silence", bottom=unread)


def _add_seen_faces(net: Net) -> None:
    """It must come before the PairData layer, which fills it."""
    python = {"module": "python_layers.pair_data", "layer": "SeenFaces"}
    layer = LayerParameter(name="seen_faces", type="Python", include=[{"phase": TRAIN}], python_param=python)
    net.proto.layer.insert(0, layer)


def training_net(spec: RunSpec, lists: str | None = None) -> Message:
    """`lists` is the folder of the split's lists; without it, the data layer reads the dataset's own."""
    head, trunk = find_head(spec.net), find_trunk(spec.trunk, spec.profile)
    name = f"{Path(spec.net).stem} on {Path(spec.trunk).stem}"
    net = Net(name, spec.input.crop, trunk.msra, spec.dropout, pretrained=bool(spec.pretrained or spec.weights))
    _add_data_layers(net, spec, lists)
    task = Task(*spec.ages, {**LOSS_WEIGHTS, **spec.loss}, spec.schedule.plateau_rule, spec.facts.has_gender)
    try:
        features = trunk.build(net)
    except Exception as error:
        raise UserError(f"trunk {spec.trunk} failed to build: {describe_failure(error, spec.trunk)}") from error
    try:
        head.build(net, features, task)
    except Exception as error:
        raise UserError(f"net {spec.net} failed to build: {describe_failure(error, spec.net)}") from error
    if not outputs_of(net.proto):
        raise UserError(f"net {spec.net} must give a blob named `age` or `gender`")
    if "age" in outputs_of(net.proto):
        net.l1_loss("age_mae", "age", "true_age", weight=0)
    _silence_unread(net)
    _add_seen_faces(net)
    return net.proto


def _set_lr_policy(solver: Message, spec: RunSpec) -> None:
    schedule = spec.schedule
    if schedule.policy == "fixed":
        solver.lr_policy = "fixed"
    elif schedule.policy == "poly":
        solver.lr_policy, solver.power = "poly", schedule.power
    else:
        shares = _DROPS_WITHOUT_PLATEAUS if schedule.policy == "plateau" else schedule.drops
        solver.lr_policy, solver.gamma = "multistep", schedule.gamma
        solver.stepvalue.extend(map(schedule.iteration_at, shares))


def solver_of(spec: RunSpec, net_path: str, snapshot_prefix: str) -> Message:
    schedule = spec.schedule
    solver = SolverParameter(
        net=net_path,
        type=spec.solver.type,
        base_lr=spec.solver.lr,
        momentum=spec.solver.momentum,
        weight_decay=spec.solver.weight_decay,
        clip_gradients=spec.solver.clip_gradients,
        max_iter=schedule.max_iter,
        display=20,
        random_seed=spec.seed,
        snapshot=schedule.window * max(1, schedule.max_iter // schedule.window // _SNAPSHOTS),
        snapshot_prefix=snapshot_prefix,
    )
    if spec.solver.type == "Adam":
        solver.momentum2 = spec.solver.momentum2
    _set_lr_policy(solver, spec)
    if batches := _validation_batches(spec):
        solver.test_iter.append(batches)
        solver.test_interval, solver.test_initialization = schedule.window, False
    return solver


def prototxts(spec: RunSpec, net: Message, net_path: str, snapshot_prefix: str, comment: str = "") -> dict[str, str]:
    """The text of the solver, train_val and deploy files."""
    messages = {
        "solver": solver_of(spec, net_path, snapshot_prefix),
        "train_val": net,
        "deploy": deploy_net(net, spec.input.crop),
    }
    return {name: format_prototxt(message, comment) for name, message in messages.items()}
