"""Caffe's learning-rate policies and updates, on PyTorch's fused kernels for every device."""

import math
from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from d2c.caffe.schema import Message
from d2c.engines.torch.parameters import Parameter
from d2c.errors import UserError, look_up

HISTORY_SLOTS = {"SGD": 1, "Nesterov": 1, "Adam": 2}


def drops_before(solver: Message, iteration: int) -> int:
    if solver.lr_policy == "step":
        return int(iteration // solver.stepsize)
    return sum(step <= iteration for step in solver.stepvalue) if solver.lr_policy == "multistep" else 0


def lr_at(solver: Message, iteration: int) -> float:
    if solver.lr_policy == "poly":
        return float(solver.base_lr * (1 - iteration / solver.max_iter) ** solver.power)
    return float(solver.base_lr * solver.gamma ** drops_before(solver, iteration))


def check_solver(solver: Message) -> None:
    look_up(HISTORY_SLOTS, solver.type, "solver type on the PyTorch engine")
    look_up(dict.fromkeys(("fixed", "step", "multistep", "poly")), solver.lr_policy, "lr_policy on the PyTorch engine")
    if solver.lr_policy == "step" and solver.stepsize < 1:
        raise UserError("lr_policy step needs a stepsize")
    for field in ("train_net", "test_net", "train_state", "test_state", "snapshot_diff", "debug_info"):
        if any(listed.name == field and value for listed, value in solver.ListFields()):
            raise UserError(f"the PyTorch engine does not cover the solver field {field}; use --engine caffe")
    if solver.regularization_type != "L2" or len(solver.test_iter) > 1:
        raise UserError("the PyTorch engine covers only regularization_type L2 and one test_iter; use --engine caffe")


class Updater:
    """`history` is in the order and the units of a solverstate's."""

    def __init__(self, solver: Message, parameters: Sequence[Parameter]) -> None:
        self.solver, self.parameters = solver, list(parameters)
        self.history = [torch.zeros_like(p.tensor) for _ in range(HISTORY_SLOTS[solver.type]) for p in parameters]
        self.learnt = [p.tensor for p in parameters if p.lr_mult]
        self._places = [place for place, p in enumerate(parameters) if p.lr_mult]
        # Tensors with the same multipliers are updated by one kernel.
        self._groups: dict[tuple[float, float], list[int]] = defaultdict(list)
        for index, place in enumerate(self._places):
            self._groups[parameters[place].lr_mult, parameters[place].decay_mult].append(index)
        self._zeros: dict[int, Tensor] = {}

    def _scalar(self, value: float) -> Tensor:
        return torch.full((), float(value), device=self.learnt[0].device)

    def _or_zeros(self, index: int, gradient: Tensor | None) -> Tensor:
        """Decay and momentum apply even where no gradient arrived."""
        if gradient is not None:
            return gradient
        if index not in self._zeros:
            self._zeros[index] = torch.zeros_like(self.learnt[index])
        return self._zeros[index]

    def _divisor(self, gradients: list[Tensor]) -> Tensor:
        """Caffe clips the sum over iter_size passes, and averages afterwards."""
        divisor = self._scalar(self.solver.iter_size)
        if self.solver.clip_gradients < 0:
            return divisor
        norm = torch.stack([gradient.square().sum() for gradient in gradients]).sum().sqrt()
        excess: Tensor = norm / self.solver.clip_gradients
        return divisor * excess.clamp(min=1)

    def _slot(self, slot: int, group: list[int]) -> list[Tensor]:
        return [self.history[slot * len(self.parameters) + self._places[index]] for index in group]

    def _momentum(self, group: list[int], gradients: list[Tensor], divisor: Tensor, lr: float, decay: float) -> None:
        """Caffe keeps the learning rate inside the momentum, so it scales the gradient and the decay, not the step."""
        momentum = self.solver.momentum
        torch._fused_sgd_(
            [self.learnt[index] for index in group],
            gradients,
            self._slot(0, group) if momentum else [],
            grad_scale=divisor / lr,
            weight_decay=lr * decay,
            lr=1.0,
            momentum=momentum,
            nesterov=self.solver.type == "Nesterov",
            dampening=0,
            maximize=False,
            is_first_step=False,
        )

    def _adam(
        self, group: list[int], gradients: list[Tensor], divisor: Tensor, lr: float, decay: float, step: int
    ) -> None:
        """Caffe adds delta before it corrects the second moment's bias, and PyTorch after."""
        solver = self.solver
        torch._fused_adam_(
            [self.learnt[index] for index in group],
            gradients,
            self._slot(0, group),
            self._slot(1, group),
            [],
            [self._scalar(step)] * len(group),
            grad_scale=divisor,
            weight_decay=decay,
            lr=lr,
            beta1=solver.momentum,
            beta2=solver.momentum2,
            eps=solver.delta / math.sqrt(1 - solver.momentum2**step),
            amsgrad=False,
            maximize=False,
        )

    @torch.no_grad()
    def apply(self, iteration: int, gradients: Sequence[Tensor | None]) -> float:
        """`gradients` are those of `learnt`, in their layout, and are overwritten. Returns the learning rate."""
        lr = lr_at(self.solver, iteration)
        filled = [self._or_zeros(index, gradient) for index, gradient in enumerate(gradients)]
        divisor = self._divisor(filled)
        for (lr_mult, decay_mult), group in self._groups.items():
            own, decay = [filled[index] for index in group], self.solver.weight_decay * decay_mult
            if self.solver.type == "Adam":
                self._adam(group, own, divisor, lr * lr_mult, decay, iteration + 1)
            else:
                self._momentum(group, own, divisor, lr * lr_mult, decay)
        return lr
