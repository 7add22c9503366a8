"""Heads add outputs and losses to a trunk's features. A new one is a function and an entry in HEADS.

They read the blobs `true_age` (years) and `true_gender`. They give `age` (years), `gender` (its last column
scores "female"), or both, and name the age task's loss `age_loss`, which the plateau rule watches.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from d2c.errors import UserError, look_up
from d2c.nets.builder import FROZEN, Net
from d2c.nets.trunks import Features
from d2c.nets.user_files import is_user_file, load_definition
from d2c.spec.recipes import LOSS_WEIGHTS
from python_layers.common import UNKNOWN_GENDER
from python_layers.stopping import Patience

_TYPICAL_AGE = 35
SHARPNESS = 4  # of the soft step by which `best` reads out the median


@dataclass(frozen=True)
class Task:
    """What a head is told of the run."""

    youngest: int
    oldest: int
    settings: Mapping[str, Any]  # the spec's `loss` fields
    rank_stop: Patience
    has_gender: bool

    @property
    def age_count(self) -> int:
        """The paper's K."""
        return self.oldest - self.youngest + 1

    @property
    def alpha(self) -> float:
        """The weight of the cumulative loss."""
        return float(self.settings["alpha"])

    @property
    def beta(self) -> float:
        """The weight of the rank loss."""
        return float(self.settings["beta"])

    @property
    def balance(self) -> float:
        """The weight of the gender loss beside the age loss."""
        return float(self.settings["balance"])


def _label(net: Net, task: Task) -> str:
    return net.shift("label", "true_age", 1 - task.youngest)


def _cumulative_signal(net: Net, label: str, task: Task) -> str:
    return net.python("python_layers.cumulative_signal.CumulativeSignal", "signal", [label], {"size": task.age_count})


def _regress(net: Net, name: str, x: str, task: Task) -> None:
    net.shift("age", net.output(name, x, 1), task.youngest - 1)


def base(net: Net, features: Features, task: Task) -> None:
    _regress(net, "fc8", features.last, task)
    net.l1_loss("age_loss", "fc8", _label(net, task))


def _cumulative(net: Net, features: Features, task: Task) -> None:
    """Eqs. 1-3."""
    _regress(net, "age_output", net.output("chl", features.last, task.age_count), task)
    _cumulative_signal(net, _label(net, task), task)


def chl(net: Net, features: Features, task: Task) -> None:
    """Eq. 4."""
    _cumulative(net, features, task)
    net.l1_loss("age_loss", "age_output", "label")
    net.l1_loss("chl_loss", "chl", "signal", task.alpha)


def base_aug(net: Net, features: Features, task: Task) -> None:
    chl(net, features, replace(task, settings={"alpha": 0}))


def chl_l2(net: Net, features: Features, task: Task) -> None:
    _cumulative(net, features, task)
    net.add("EuclideanLoss", "age_loss", ["age_output", "label"], loss_weight=[1])
    net.add("EuclideanLoss", "chl_loss", ["chl", "signal"], loss_weight=[task.alpha])


def rank_branch(net: Net, features: Features, task: Task) -> None:
    """Eqs. 5-8. The towers share every weight, so one tower scores both faces of each pair."""
    with net.only_in():
        x, pools = features.tap, 0
        # One pool for AlexNet's conv4; wider maps get more, to keep R.FC1 near the paper's size.
        while net.sides[x] > (7 if pools else 2):
            pools += 1
            x = net.max_pool(f"rank_pool{pools}", x)
        x = net.hidden("rank_fc2", net.hidden("rank_fc1", x, features.hidden_width), features.hidden_width)
        # Eq. 9 has two faces to a pair and our age losses are means over faces, which halves beta.
        net.python(
            "python_layers.rank_loss.RankLoss",
            "rank_loss",
            [net.output("crl", x, 1), "true_age"],
            task.rank_stop._asdict(),
            param=[FROZEN],
            loss_weight=[task.beta / 2],
        )


def d2c(net: Net, features: Features, task: Task) -> None:
    """Figure 6 and Eq. 9."""
    chl(net, features, task)
    rank_branch(net, features, task)


def _age_classes(net: Net, features: Features, task: Task) -> str:
    logits = net.output("fc8", features.last, task.age_count)
    probabilities = net.softmax("age_prob", logits)
    net.shift("age", net.add("ArgMax", "age_class", [probabilities], argmax_param={"axis": 1}), task.youngest)
    return logits


def clc(net: Net, features: Features, task: Task) -> None:
    bottoms = [_age_classes(net, features, task), net.shift("true_class", "true_age", -task.youngest)]
    net.add("SoftmaxWithLoss", "age_loss", bottoms, loss_weight=[1])


def ldl(net: Net, features: Features, task: Task) -> None:
    settings = {"size": task.age_count, "sigma": task.settings["sigma"]}
    target = net.python("python_layers.label_distribution.LabelDistribution", "target", [_label(net, task)], settings)
    net.loss("python_layers.kl_loss.KLLoss", "age_loss", _age_classes(net, features, task), target)


def age_reg(net: Net, features: Features, task: Task) -> None:
    # From 0, every face would pull the same way for so long that VGG-16 overshoots and diverges.
    net.l1_loss("age_loss", net.output("age", features.last, 1, start=_TYPICAL_AGE), "true_age")


def gender_cls(net: Net, features: Features, task: Task, weight: float = 1) -> None:
    logits = net.output("gender_output", features.last, 2)
    net.softmax("gender", logits)
    ignore = {"ignore_label": UNKNOWN_GENDER}
    net.add("SoftmaxWithLoss", "gender_loss", [logits, "true_gender"], loss_weight=[weight], loss_param=ignore)


def gender_reg(net: Net, features: Features, task: Task) -> None:
    net.l1_loss("gender_loss", net.output("gender", features.last, 1, start=0.5), "true_gender")


def dmtl(net: Net, features: Features, task: Task) -> None:
    """Ito et al., Eq. 2."""
    age_reg(net, features, task)
    gender_cls(net, features, task, task.balance)


def d2c_gender(net: Net, features: Features, task: Task) -> None:
    d2c(net, features, task)
    gender_cls(net, features, task, task.balance)


def best(net: Net, features: Features, task: Task) -> None:
    """D2C's cumulative layer for fine-tuning. It is logistic: output k is the chance of the k-th age or more."""
    net.lr_mult = 3  # fresh layers learn faster than the pretrained trunk
    logits = net.output("chl", features.last, task.age_count)
    signal = _cumulative_signal(net, _label(net, task), task)
    net.add("SigmoidCrossEntropyLoss", "age_loss", [logits, signal], loss_weight=[task.alpha])
    if task.beta:
        rank_branch(net, features, task)
    if task.has_gender:
        gender_cls(net, features, task, 3 * task.balance)
    net.lr_mult = 1
    # The median errs least in absolute terms. It is the count of the chances above a half, here with a soft step.
    sharpened = net.add("Power", "sharpened", [logits], power_param={"scale": SHARPNESS})
    with net.frozen():
        count = net.fc("median", net.add("Sigmoid", "older_than", [sharpened]), 1, weight_filler={"value": 1})
    net.shift("age", count, task.youngest - 1)


@dataclass(frozen=True)
class Head:
    """A function that builds a head, and what it declares to the resolver of specs."""

    build: Callable[[Net, Features, Task], None]
    recipe: str = "d2c"
    trunk: str = "alexnet"
    # The settings that it reads, with their defaults. Bare names do for the papers' alpha, beta and balance.
    settings: Mapping[str, Any] | tuple[str, ...] = ()
    gender: str = ""  # "beside" the age, or "only"
    defaults: Mapping[str, Any] = field(default_factory=dict)  # other fields of the spec, where the recipe's won't do


HEADS = {
    "base": Head(base),
    "base_aug": Head(base_aug),
    "chl": Head(chl, settings=("alpha",)),
    # Squared errors of tens of years would blow up the first steps at the paper's lr.
    "chl_l2": Head(chl_l2, settings=("alpha",), defaults={"solver.clip_gradients": 100}),
    "clc": Head(clc),
    "ldl": Head(ldl, settings={"sigma": 2}),
    "d2c": Head(d2c, settings=("alpha", "beta")),
    "d2c_gender": Head(d2c_gender, settings=("alpha", "beta", "balance"), gender="beside"),
    "age_cls": Head(clc, "ito", "wrn16_8"),
    "age_reg": Head(age_reg, "ito", "wrn16_8"),
    "gender_cls": Head(gender_cls, "ito", "wrn16_8", gender="only"),
    "gender_reg": Head(gender_reg, "ito", "wrn16_8", gender="only"),
    "dmtl": Head(dmtl, "ito", "wrn16_8", settings=("balance",), gender="beside"),
    "best": Head(best, "best", "clip_resnet50", settings={**LOSS_WEIGHTS, "beta": 0}),
}


def find_head(name: str) -> Head:
    """A head of ours, or the HEAD that a user's file defines."""
    if not is_user_file(name):
        return look_up(HEADS, name, "net")
    head = load_definition(name, "HEAD")
    if not isinstance(head, Head):
        raise UserError(f"{name} must define HEAD = Head(...); see examples/my_net.py")
    return head
