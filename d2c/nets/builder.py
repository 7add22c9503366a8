"""The vocabulary in which trunks and heads are written."""

import json
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from d2c.caffe.schema import AVE, MAX, TRAIN, NetParameter

FROZEN = {"lr_mult": 0, "decay_mult": 0}
MSRA = {"type": "msra"}


def gaussian(std: float) -> dict[str, Any]:
    return {"type": "gaussian", "std": std}


class Net:
    """Each method adds layers and returns the name of the blob that they produce."""

    def __init__(self, name: str, input_side: int, msra: bool, dropout: float, pretrained: bool = False) -> None:
        self.proto = NetParameter(name=name)
        self.msra = msra  # replaces the Gaussian fillers that layers ask for
        self.dropout = dropout
        self.pretrained = pretrained  # it starts from trained weights
        self.sides = {"data": input_side}
        self.lr_mult = 1.0  # multiplies the lr of the layers added from now on
        self._phase: int | None = None

    @contextmanager
    def only_in(self, phase: int = TRAIN) -> Iterator[None]:
        self._phase = phase
        yield
        self._phase = None

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """The layers added within keep their starting weights, and BatchNorm its stored statistics."""
        before, self.lr_mult = self.lr_mult, 0
        yield
        self.lr_mult = before

    def add(self, kind: str, name: str, bottoms: Sequence[str], tops: Sequence[str] = (), **fields: Any) -> str:
        """Any Caffe layer; `fields` are those of LayerParameter, with dicts for messages."""
        tops = tops or [name]
        layer = self.proto.layer.add(name=name, type=kind, bottom=bottoms, top=tops, **fields)
        if self._phase is not None:
            layer.include.add(phase=self._phase)
        if bottoms and bottoms[0] in self.sides:
            self.sides[tops[0]] = self.sides[bottoms[0]]
        return tops[0]

    def python(
        self,
        layer: str,
        name: str,
        bottoms: Sequence[str],
        settings: dict[str, Any] | None = None,
        **fields: Any,
    ) -> str:
        """`layer` is module.Class."""
        module, _, class_name = layer.rpartition(".")
        parameters = {"module": module, "layer": class_name}
        if settings:
            parameters["param_str"] = json.dumps(settings)
        return self.add("Python", name, bottoms, python_param=parameters, **fields)

    def loss(self, layer: str, name: str, predicted: str, target: str, weight: float = 1, **settings: Any) -> str:
        """A subclass of python_layers.base.Loss, as module.Class. `settings` go to its `configure`."""
        return self.python(layer, name, [predicted, target], settings, loss_weight=[weight])

    def l1_loss(self, name: str, predicted: str, target: str, weight: float = 1) -> str:
        return self.loss("python_layers.l1_loss.L1Loss", name, predicted, target, weight)

    def softmax(self, name: str, logits: str) -> str:
        return self.add("Softmax", name, [logits])

    def expectation(self, name: str, probabilities: str, youngest: int, oldest: int) -> str:
        """The mean of a distribution with a column for each of those ages. Gradients pass, and it exports."""
        ages = {"youngest": youngest, "oldest": oldest}
        return self.python("python_layers.expectation.Expectation", name, [probabilities], ages)

    def _learnable(self, std: float, bias: float | None) -> tuple[list[dict[str, float]], dict[str, Any]]:
        """AlexNet's multipliers: biases learn twice as fast and do not decay."""
        weights = {"lr_mult": self.lr_mult, "decay_mult": 1}
        fillers: dict[str, Any] = {"weight_filler": MSRA if self.msra else gaussian(std)}
        if bias is None:
            return [weights], fillers | {"bias_term": False}
        if bias and not self.msra:
            fillers["bias_filler"] = {"value": bias}
        return [weights, {"lr_mult": 2 * self.lr_mult, "decay_mult": 0}], fillers

    def conv(
        self,
        name: str,
        x: str,
        width: int,
        kernel: int,
        stride: int = 1,
        pad: int | None = None,
        group: int = 1,
        bias: float | None = 0,
    ) -> str:
        """Padded to keep the size unless `pad` is given; `bias=None` leaves the bias out."""
        pad = kernel // 2 if pad is None else pad
        param, fields = self._learnable(0.01, bias)
        fields |= {"num_output": width, "kernel_size": [kernel], "stride": [stride], "pad": [pad]}
        self.add(
            "Convolution",
            name,
            [x],
            param=param,
            convolution_param=fields | ({"group": group} if group > 1 else {}),
        )
        self.sides[name] = (self.sides[x] + 2 * pad - kernel) // stride + 1
        return name

    def fc(self, name: str, x: str, width: int, std: float = 0.01, bias: float = 0, **fillers: Any) -> str:
        param, fields = self._learnable(std, bias)
        return self.add(
            "InnerProduct",
            name,
            [x],
            param=param,
            inner_product_param=fields | fillers | {"num_output": width},
        )

    def output(self, name: str, x: str, width: int, start: float = 0) -> str:
        """A linear layer that starts near `start`; msra would make its first guesses wild."""
        return self.fc(name, x, width, weight_filler=gaussian(0.01), bias_filler={"value": start})

    def hidden(self, name: str, x: str, width: int) -> str:
        """A fully connected layer with ReLU and dropout, as in AlexNet and VGG."""
        x = self.relu(self.fc(name, x, width, std=0.005, bias=0.1))
        return self.add("Dropout", f"{name}_drop", [x], [x], dropout_param={"dropout_ratio": self.dropout})

    def relu(self, x: str) -> str:
        return self.add("ReLU", f"{x}_relu", [x], [x])

    def lrn(self, name: str, x: str) -> str:
        return self.add("LRN", name, [x], lrn_param={"local_size": 5, "alpha": 1e-4, "beta": 0.75})

    def max_pool(self, name: str, x: str, kernel: int = 3, pad: int = 0) -> str:
        fields = {"pool": MAX, "kernel_size": kernel, "stride": 2} | ({"pad": pad} if pad else {})
        self.add("Pooling", name, [x], pooling_param=fields)
        self.sides[name] = math.ceil((self.sides[x] + 2 * pad - kernel) / 2) + 1
        return name

    def halve(self, name: str, x: str) -> str:
        """The mean of each 2x2 square."""
        self.add("Pooling", name, [x], pooling_param={"pool": AVE, "kernel_size": 2, "stride": 2})
        self.sides[name] = math.ceil(self.sides[x] / 2)
        return name

    def global_pool(self, name: str, x: str) -> str:
        return self.add("Pooling", name, [x], pooling_param={"pool": AVE, "global_pooling": True})

    def batch_norm(self, name: str, x: str, gain: float = 1) -> str:
        # Caffe's default of 0.999 lags the weights by a thousand steps, which spoils short runs.
        statistics = {"moving_average_fraction": 0.95} | ({} if self.lr_mult else {"use_global_stats": True})
        self.add("BatchNorm", name, [x], batch_norm_param=statistics)
        undecayed = [{"lr_mult": self.lr_mult, "decay_mult": 0}] * 2
        fields = {"bias_term": True} | ({} if gain == 1 else {"filler": {"value": gain}})
        return self.add("Scale", f"{name}_scale", [name], [name], param=undecayed, scale_param=fields)

    def shift(self, name: str, x: str, by: float) -> str:
        return self.add("Power", name, [x], power_param={"shift": by})
