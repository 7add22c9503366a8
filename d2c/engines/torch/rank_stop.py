"""The rank branch's early stop, fed without making a GPU wait at every step."""

import torch
from torch import Tensor

from d2c.caffe.schema import Message
from d2c.engines.torch.parameters import Parameters
from python_layers.stopping import RANK_STATE_SIZE, STEPS, STOPPED, Patience, observe_rank_loss


class RankStop:
    """Losses wait on the device until a window ends, and then go to the rule that Caffe's layer applies."""

    def __init__(self, parameters: Parameters, layer: Message, rule: Patience) -> None:
        self.rule, self.top = rule, layer.top[0]
        (self.state,) = parameters.counters(layer, [RANK_STATE_SIZE])
        self.waiting: list[Tensor] = []

    @property
    def stopped(self) -> bool:
        return bool(self.state[STOPPED])

    def observe(self, loss: Tensor) -> None:
        self.waiting.append(loss)
        if (int(self.state[STEPS]) + len(self.waiting)) % self.rule.window == 0:
            self.settle()

    def settle(self) -> None:
        if self.waiting:
            for loss in torch.stack(self.waiting).tolist():
                observe_rank_loss(self.rule, self.state, loss)
            self.waiting.clear()
