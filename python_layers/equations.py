"""The papers' signals and losses as plain numpy. Losses return (value, gradient of the first input)."""

from typing import Tuple

import numpy as np

from python_layers.common import Array


def cumulative_signal(labels: Array, size: int) -> Array:
    """Eq. 1: element k (from 1) is one while k <= label."""
    return (np.arange(1, size + 1) <= labels.reshape(-1, 1)).astype(np.float32)


def l1_loss(predicted: Array, target: Array) -> Tuple[float, Array]:
    """Eq. 4's two terms: summed over a face's elements, averaged over faces."""
    difference = predicted - target.reshape(predicted.shape)
    return float(np.abs(difference).sum()) / len(predicted), np.sign(difference) / len(predicted)


def comparative_signal(first: Array, second: Array) -> Array:
    """Eq. 5: 1 if the first face is older, 0.5 for a tie, else 0."""
    signal: Array = (np.sign(first - second) + 1) / 2
    return signal


def rank_loss(scores: Array, ages: Array) -> Tuple[float, Array]:
    """Eqs. 7 and 8, averaged over pairs. Face i is paired with face i + N/2."""
    first, second = scores.reshape(2, -1).astype(np.float64)
    margin = first - second
    target = comparative_signal(*ages.reshape(2, -1))
    # These forms of the cross-entropy and of the logistic cannot overflow.
    loss = np.logaddexp(0, margin) - target * margin
    slope = ((1 + np.tanh(margin / 2)) / 2 - target) / len(margin)
    return float(loss.mean()), np.concatenate([slope, -slope]).reshape(scores.shape)


def label_distribution(labels: Array, size: int, sigma: float) -> Array:
    """Net_LDL's target: a Gaussian over the labels 1..size that sums to one."""
    density = np.exp(-0.5 * ((np.arange(1, size + 1) - labels.reshape(-1, 1)) / sigma) ** 2)
    distribution: Array = density / density.sum(axis=1, keepdims=True)
    return distribution.astype(np.float32)


def kl_loss(logits: Array, target: Array) -> Tuple[float, Array]:
    """KL(target || softmax(logits)), averaged over faces."""
    shifted = logits - logits.max(axis=1, keepdims=True)
    log_probability = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    loss = target * (np.log(np.maximum(target, 1e-30)) - log_probability)
    return float(loss.sum()) / len(logits), (np.exp(log_probability) - target) / len(logits)
