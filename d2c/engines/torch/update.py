"""Caffe's rate policies and updates. Unlike torch.optim, the rate goes inside the momentum."""

import math

import numpy as np
import torch
from torch import Tensor

from d2c.caffe.schema import Message
from d2c.engines.torch.parameters import Parameter
from d2c.errors import UserError, look_up
from python_layers.common import Array

HISTORY_SLOTS = {"SGD": 1, "Nesterov": 1, "Adam": 2}


def drops_before(solver: Message, iteration: int) -> int:
    if solver.lr_policy == "step":
        return int(iteration // solver.stepsize)
    return sum(step <= iteration for step in solver.stepvalue) if solver.lr_policy == "multistep" else 0


def rate_at(solver: Message, iteration: int) -> float:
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


def _flat(tensor: Tensor) -> Array:
    """In memory order. Autograd gives a gradient the layout of its weights."""
    return tensor.detach().as_strided((tensor.numel(),), (1,)).numpy()


class Updater:
    def __init__(self, solver: Message, parameters: list[Parameter], tuned: bool) -> None:
        self.solver, self.parameters, self.tuned = solver, parameters, tuned
        self.history = [torch.zeros_like(p.tensor) for _ in range(HISTORY_SLOTS[solver.type]) for p in parameters]

    def _scale_gradients(self) -> None:
        """Caffe clips the sum over iter_size passes, and averages afterwards."""
        if self.solver.clip_gradients < 0 and self.solver.iter_size == 1:
            return
        gradients = [p.tensor.grad for p in self.parameters if p.tensor.grad is not None]
        factor: Tensor | float = 1 / self.solver.iter_size
        if self.solver.clip_gradients >= 0:
            norm = torch.stack([gradient.square().sum() for gradient in gradients]).sum().sqrt()
            factor = factor * (self.solver.clip_gradients / norm).clamp(max=1)
        for gradient in gradients:
            gradient.mul_(factor)

    def _update(self, index: int, rate: float, decay: float, iteration: int) -> None:
        """Decay and momentum apply even where no gradient arrived."""
        solver, weights, history = self.solver, self.parameters[index].tensor, self.history[index]
        if self.tuned and solver.type != "Adam":
            from d2c.engines.torch.kernels import momentum_update

            flat = np.zeros(0, np.float32) if weights.grad is None else _flat(weights.grad)
            factors = (np.float32(rate), np.float32(decay), np.float32(solver.momentum))
            momentum_update(_flat(weights), flat, _flat(history), *factors, solver.type == "Nesterov")
            return
        gradient = weights * decay if weights.grad is None else weights.grad.add_(weights, alpha=decay)
        if solver.type == "Adam":
            squares, time = self.history[len(self.parameters) + index], iteration + 1
            history.lerp_(gradient, 1 - solver.momentum)
            squares.mul_(solver.momentum2).addcmul_(gradient, gradient, value=1 - solver.momentum2)
            correction = math.sqrt(1 - solver.momentum2**time) / (1 - solver.momentum**time)
            weights.addcdiv_(history, squares.sqrt().add_(solver.delta), value=-rate * correction)
            return
        history.mul_(solver.momentum).add_(gradient, alpha=rate)
        weights.sub_(gradient.mul_(rate).add_(history, alpha=solver.momentum) if solver.type == "Nesterov" else history)

    @torch.no_grad()
    def apply(self, iteration: int) -> float:
        """Returns the rate that it used."""
        rate = rate_at(self.solver, iteration)
        self._scale_gradients()
        for index, parameter in enumerate(self.parameters):
            if parameter.lr_mult:
                self._update(
                    index, rate * parameter.lr_mult, self.solver.weight_decay * parameter.decay_mult, iteration
                )
                parameter.tensor.grad = None
        return rate
