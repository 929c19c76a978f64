"""Logistic regression in the span of the training examples, for several strengths at once.

The objective is the linear probe's. Its weights are a sum of training vectors, so conjugate gradients can
work on that sum's coefficients. A step then costs one product with the Gram matrix, whatever the width.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from probing.methods.probes.probe import log_prior

# From coefficients (rows, training examples) to their product with a Gram matrix.
Kernel = Callable[[Tensor], Tensor]

_MOST_STEPS, _MOST_HALVINGS = 300, 20
# A strength has converged when `_WINDOW` steps gain less than this share of its objective.
_TOLERANCE, _WINDOW = 1e-3, 3
_TINY = 1e-30


def held_out_logits(
    within: Kernel, across: Kernel, gold: Tensor, classes: int, strengths: Sequence[float]
) -> Tensor:
    """(strengths, classes, held-out examples), with minus infinity for a class that training lacks.

    Args:
        within: multiplies by the Gram matrix of the training examples.
        across: multiplies by their inner products with the held-out examples.
        gold: (training examples,), class numbers.
    """
    seen, gold = gold.unique(return_inverse=True)
    coefficients, bias = _fit(within, gold, len(seen), strengths)
    found = _apply(across, coefficients) + bias
    return found.new_full((len(found), classes, found.shape[2]), -torch.inf).index_copy_(1, seen, found)


def _fit(kernel: Kernel, gold: Tensor, classes: int, strengths: Sequence[float]) -> tuple[Tensor, Tensor]:
    """The coefficients (strengths, classes, examples) and the bias (strengths, classes, 1)."""
    target = torch.nn.functional.one_hot(gold, classes).T.contiguous().float()
    penalty = 1 / target.new_tensor(strengths)[:, None, None]
    bias = log_prior(gold, classes)[:, None].repeat(len(strengths), 1, 1)
    logits = bias.repeat(1, 1, len(gold))
    coefficients, direction, image, last_gradient = (torch.zeros_like(logits) for _ in range(4))
    bias_direction, last_bias_gradient = torch.zeros_like(bias), torch.zeros_like(bias)
    squared_weights, last_size = torch.zeros_like(penalty), torch.full_like(penalty, torch.inf)
    logs = logits.log_softmax(1)
    objectives = [-_dot(logs, target)]
    for number in range(_MOST_STEPS):
        chances = logs.clamp(min=-30).exp_()
        error = chances - target
        gradient, bias_gradient = error.addcmul(coefficients, penalty), error.sum(2, keepdim=True)
        product = _apply(kernel, gradient)
        if not number:
            # The bias moves like one more feature, whose size matches the curvature of the others.
            bias_scale = (_dot(gradient, product) / (_dot(gradient, gradient) + _TINY) + penalty) / len(gold)
        bias_product = bias_scale * bias_gradient
        size = _dot(gradient, product) + _dot(bias_gradient, bias_product)
        overlap = _dot(last_gradient, product) + _dot(last_bias_gradient, bias_product)
        kept = ((size - overlap) / last_size).clamp_(0, 10)  # Polak and Ribière's rule
        last_gradient, last_bias_gradient, last_size = gradient, bias_gradient, size.clamp(min=_TINY)
        direction, image = kept * direction - gradient, kept * image - product
        bias_direction = kept * bias_direction - bias_product

        # Newton's step along that direction, halved until it lowers the objective.
        change = image + bias_direction
        along, squared = _dot(coefficients, image), _dot(direction, image).clamp_(min=0)
        centred = change - (chances * change).sum(1, keepdim=True)
        curvature = _dot(chances * centred, centred) + penalty * squared
        step = -(_dot(error, change) + penalty * along) / (curvature + _TINY)
        for left in reversed(range(_MOST_HALVINGS)):
            moved = logits.addcmul(change, step)
            logs, grown = moved.log_softmax(1), squared_weights + step * (2 * along + step * squared)
            objective = penalty / 2 * grown - _dot(logs, target)
            if (better := objective <= objectives[-1] * (1 + 1e-5)).all() or not left:
                break
            step = step.where(better, step / 2 if left > 1 else 0)
        logits, squared_weights = moved, grown
        coefficients.addcmul_(direction, step)
        bias.addcmul_(bias_direction, step)
        objectives.append(objective)
        if number >= _WINDOW and (objectives[-1 - _WINDOW] - objective <= _TOLERANCE * objective).all():
            break
    return coefficients, bias


def _apply(kernel: Kernel, values: Tensor) -> Tensor:
    return kernel(values.flatten(0, 1)).unflatten(0, values.shape[:2])


def _dot(some: Tensor, other: Tensor) -> Tensor:
    """(strengths, 1, 1)."""
    return (some * other).sum((1, 2), keepdim=True)
