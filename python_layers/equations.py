"""The papers' signals and losses. Both engines run these definitions, so an edit here changes both.

`xp` is numpy in Caffe and PyTorch on the other engine. Call `xp.exp`, not `np.exp`, and keep to what both have.
A loss returns its value and its gradient with respect to its first argument.
"""

from typing import Any, Tuple

import numpy as np

from python_layers.common import Array


def cumulative_signal(labels: Array, size: int, xp: Any = np) -> Array:
    """Eq. 1: element k (from 1) is one while k <= label."""
    signal: Array = xp.where(xp.arange(1, size + 1) <= labels.reshape(-1, 1), 1.0, 0.0)
    return signal


def l1_loss(predicted: Array, target: Array, xp: Any = np) -> Tuple[float, Array]:
    """Eq. 4's two terms: summed over a face's elements, averaged over faces."""
    difference = predicted - target.reshape(predicted.shape)
    return xp.abs(difference).sum() / len(predicted), xp.sign(difference) / len(predicted)


def comparative_signal(first: Array, second: Array, xp: Any = np) -> Array:
    """Eq. 5: 1 if the first face is older, 0.5 for a tie, else 0."""
    signal: Array = (xp.sign(first - second) + 1) / 2
    return signal


def rank_loss(scores: Array, ages: Array, xp: Any = np) -> Tuple[float, Array]:
    """Eqs. 7 and 8, averaged over pairs. Face i is paired with face i + N/2."""
    first, second = scores.reshape(2, -1)
    first_age, second_age = ages.reshape(2, -1)
    margin = first - second
    target = comparative_signal(first_age, second_age, xp)
    # These forms of the cross-entropy and of the logistic cannot overflow.
    loss = xp.logaddexp(xp.zeros_like(margin), margin) - target * margin
    slope = ((1 + xp.tanh(margin / 2)) / 2 - target) / len(margin)
    return loss.mean(), xp.concatenate([slope, -slope]).reshape(scores.shape)


def label_distribution(labels: Array, size: int, sigma: float, xp: Any = np) -> Array:
    """Net_LDL's target: a Gaussian over the labels 1..size that sums to one."""
    density = xp.exp(-0.5 * ((xp.arange(1, size + 1) - labels.reshape(-1, 1)) / sigma) ** 2)
    distribution: Array = density / density.sum(axis=1, keepdims=True)
    return distribution


def kl_loss(logits: Array, target: Array, xp: Any = np) -> Tuple[float, Array]:
    """KL(target || softmax(logits)), averaged over faces."""
    shifted = logits - xp.amax(logits, axis=1, keepdims=True)
    log_probability = shifted - xp.log(xp.exp(shifted).sum(axis=1, keepdims=True))
    loss = target * (xp.log(xp.clip(target, 1e-30, None)) - log_probability)
    return loss.sum() / len(logits), (xp.exp(log_probability) - target) / len(logits)
