"""Composes a trunk, a head and a recipe into the three prototxts."""

import math
import runpy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from d2c.caffe.prototxt import format_prototxt
from d2c.caffe.schema import TEST, TRAIN, Message, SolverParameter
from d2c.errors import UserError, look_up
from d2c.files import write_file
from d2c.nets.builder import FROZEN, Net
from d2c.nets.deploy import deploy_net, outputs_of
from d2c.nets.heads import HEADS, Head, Task
from d2c.nets.recipes import RECIPES, Recipe
from d2c.nets.trunks import TRUNKS, Trunk
from python_layers.stopping import Patience

_WEIGHTS = {"alpha": 1.0, "beta": 0.5, "balance": 1.0}
_ITO_OLDEST = 100


@dataclass(frozen=True)
class NetSettings:
    """None means the recipe's own value."""

    net: str = "d2c"
    trunk: str | None = None
    alpha: float | None = None
    beta: float | None = None
    balance: float | None = None
    rate: float | None = None
    max_iter: int | None = None
    batch_size: int | None = None
    window: int | None = None
    seed: int = 0


@dataclass(frozen=True)
class DataFacts:
    """All that a net needs to know of its data."""

    data: str
    lists: str | None
    profile: str
    youngest: int
    oldest: int
    training_faces: int
    validation_faces: int
    has_gender: bool = True


def find_head(name: str) -> Head:
    """A head of ours, or the `HEAD` that a user's Python file defines."""
    if not name.endswith(".py"):
        return look_up(HEADS, name, "net")
    try:
        head = runpy.run_path(name).get("HEAD")
    except Exception as error:
        raise UserError(f"{name} failed to load: {type(error).__name__}: {error}") from error
    if not isinstance(head, Head):
        raise UserError(f"{name} must define HEAD = Head(...); see examples/my_net.py")
    return head


class Design:
    def __init__(self, settings: NetSettings, facts: DataFacts) -> None:
        self.settings, self.facts = settings, facts
        self.head = find_head(settings.net)
        self.trunk_name = settings.trunk or self.head.trunk
        self.trunk: Trunk = look_up(TRUNKS, self.trunk_name, "trunk")[facts.profile]
        self.recipe: Recipe = look_up(RECIPES, self.head.recipe, "recipe")[facts.profile]
        self.batch = settings.batch_size or self.recipe.batch
        if self.batch % 2:
            raise UserError(f"a batch holds pairs, so --batch-size must be even, not {self.batch}")
        if self.head.gender and not facts.has_gender:
            raise UserError(f"net {settings.net} predicts gender, but {facts.data} has no gender labels")
        for name in _WEIGHTS:
            if getattr(settings, name) is not None and name not in self.head.settings:
                raise UserError(f"net {settings.net} has no {name} to set")
        epoch = math.ceil(facts.training_faces / self.batch)
        self.max_iter = settings.max_iter or self.recipe.max_iter or epoch * (self.recipe.epochs or 1)
        self.window = min(settings.window or self.recipe.window or epoch, self.max_iter)
        self.curriculum = self.max_iter // 3 if self.recipe.curriculum else 0
        # Harder pairs raise the losses, so neither plateau is judged until the curriculum has ended.
        self.patience = Patience(self.window, self.curriculum)
        self.test_iter = math.ceil(facts.validation_faces / self.batch)
        self.net = self._build()

    def _data_layers(self, net: Net, task: Task) -> None:
        spec = self.trunk.input._replace(flip_average=self.recipe.flip_average)
        shared: dict[str, Any] = {"data": self.facts.data} | ({"lists": self.facts.lists} if self.facts.lists else {})
        shared |= {
            "ages": [task.youngest, task.oldest],
            "input": {k: v for k, v in spec._asdict().items() if v},
        }
        training = {"batch": self.batch, "seed": self.settings.seed, "curriculum": self.curriculum}
        training |= {"augment": self.recipe.augment, "jitter": self.recipe.jitter}
        training |= {name: share for name in ("zoom", "erase") if (share := getattr(self.recipe, name))}
        tops = ["data", "true_age", "true_gender"]
        with net.only_in(TRAIN):
            net.python(
                "python_layers.pair_data.PairData",
                "pairs",
                [],
                shared | training,
                tops=tops,
                param=[FROZEN] * 2,
            )
        if self.test_iter:
            with net.only_in(TEST):
                net.python(
                    "python_layers.pair_data.ValidationData",
                    "validation",
                    [],
                    shared | {"parts": self.test_iter},
                    tops=tops,
                )

    def _build(self) -> Message:
        ages = (self.facts.youngest, self.facts.oldest)
        if self.head.recipe == "ito":
            ages = (0, max(_ITO_OLDEST, self.facts.oldest))
        weights = {n: usual if (given := getattr(self.settings, n)) is None else given for n, usual in _WEIGHTS.items()}
        task = Task(ages[0], ages[1], **weights, rank_stop=self.patience, has_gender=self.facts.has_gender)
        net = Net(f"{Path(self.settings.net).stem} on {self.trunk_name}", self.trunk.input.crop, self.trunk.msra)
        self._data_layers(net, task)
        try:
            self.head.build(net, self.trunk.build(net), task)
        except Exception as error:
            raise UserError(f"net {self.settings.net} failed to build: {type(error).__name__}: {error}") from error
        if not outputs_of(net.proto):
            raise UserError(f"net {self.settings.net} must give a blob named `age` or `gender`")
        if "age" in outputs_of(net.proto):
            net.l1_loss("age_mae", "age", "true_age", weight=0)
        read = {bottom for layer in net.proto.layer for bottom in layer.bottom}
        if unread := [
            blob
            for blob in ("true_age", "true_gender", "gender")
            if blob not in read and (blob != "gender" or blob in outputs_of(net.proto))
        ]:
            # Caffe would log every element of a blob that nothing reads.
            net.proto.layer.add(name="silence", type="Silence", bottom=unread)
        return net.proto

    def solver(self, net_path: str, snapshot_prefix: str) -> Message:
        """For plain `caffe train`, which knows no plateau: D2C's rate drops at fixed steps."""
        solver = SolverParameter(net=net_path, max_iter=self.max_iter, display=20, **self.recipe.solver)
        pretrained_rate = self.recipe.pretrained_rate if self.trunk.pretrained else None
        solver.base_lr = self.settings.rate or pretrained_rate or solver.base_lr or self.trunk.ito_rate
        solver.random_seed, solver.snapshot_prefix = self.settings.seed, snapshot_prefix
        solver.snapshot = self.window * max(1, self.max_iter // self.window // 6)
        if self.recipe.drop_on_plateau:
            solver.stepvalue.extend([self.max_iter * 2 // 3, self.max_iter * 5 // 6])
        if self.head.clip_gradients:
            solver.clip_gradients = self.head.clip_gradients
        if self.test_iter:
            solver.test_iter.append(self.test_iter)
            solver.test_interval, solver.test_initialization = self.window, False
        return solver

    def texts(self, net_path: str, snapshot_prefix: str, comment: str = "") -> dict[str, str]:
        messages = {
            "solver": self.solver(net_path, snapshot_prefix),
            "train_val": self.net,
            "deploy": deploy_net(self.net, self.trunk.input.crop),
        }
        return {name: format_prototxt(message, comment) for name, message in messages.items()}

    def write(self, folder: Path, snapshot_prefix: str) -> None:
        for name, text in self.texts("train_val.prototxt", snapshot_prefix).items():
            write_file(folder / f"{name}.prototxt", text)
