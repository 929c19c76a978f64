"""Logistic regression for many variants in one wide product.

Adam works coordinate by coordinate, so no variant's path depends on those that it is trained beside.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from baselines.runtime.matmul import linear
from baselines.runtime.progress import progress
from probing.methods.probes.batches import schedule
from probing.methods.probes.probe import Labelled, Probe, log_prior

# The weights' learning rate falls with a variant's width to this power, and below this C with C to that one.
_WIDTH_POWER, _FULL_RATE_STRENGTH, _STRENGTH_POWER = -0.75, 0.01, 0.3
_BIAS_RATE = 0.03


class Effort(NamedTuple):
    """How long a fit runs, and its learning rate."""

    epochs: int
    fewest_steps: int
    rate: float


# Short fits: from nothing, and from the probe of a neighbouring C.
START, TRIAL = Effort(4, 50, 4.0), Effort(2, 40, 2.4)
# Long fits: from a probe of the same C, and from that of a smaller one.
FINISH, FULL = Effort(8, 100, 0.8), Effort(11, 140, 1.6)


class Fit(NamedTuple):
    """The positions of a variant's blocks, its C, and the probe to start from."""

    blocks: Sequence[int]
    strength: float
    start: Probe | None = None


def fit_together(
    train: Labelled, fits: Sequence[Fit], classes: int, effort: Effort, seed: int
) -> list[Probe]:
    """A probe for each fit, from the shuffled rows of `train`."""
    labels, device = train.labels, train.labels.device
    # A variant's true weights are its stored ones times `scale`. Adam is blind to the size of a gradient, so
    # this gives each variant a learning rate of its own inside one tensor.
    scales = [effort.rate * _rate(train, fit) for fit in fits]
    scale = torch.tensor(scales, device=device).view(-1, 1, 1)
    penalty = scale / torch.tensor([len(labels) * fit.strength for fit in fits], device=device).view(-1, 1, 1)
    prior = log_prior(labels, classes)
    bias = torch.stack([fit.start.bias if fit.start else prior for fit in fits])[..., None]
    users = {b: [v for v, fit in enumerate(fits) if b in fit.blocks] for fit in fits for b in fit.blocks}
    index = {b: torch.tensor(own, device=device) for b, own in users.items()}
    penalties = {b: penalty[own] for b, own in index.items()}
    weights = {b: prior.new_zeros(len(own), classes, train.blocks[b].dim) for b, own in users.items()}
    own_weights = [[weights[b][users[b].index(v)] for b in fit.blocks] for v, fit in enumerate(fits)]
    for fit, parts, own in zip(fits, own_weights, scales, strict=True):
        for part, start in zip(parts, fit.start.weights if fit.start else (), strict=False):
            torch.div(start, own, out=part)
    # An optimiser for each block, stepped while its gradient is still in the processor's cache.
    optimisers, bias_optimiser = {b: _adam(own) for b, own in weights.items()}, _adam(bias)
    numbers = torch.arange(classes, device=device)[:, None]

    steps = schedule(len(labels), effort.epochs, effort.fewest_steps, seed)
    for start, stop, rate in progress(steps, label="fitting"):
        blocks = {b: train.blocks[b].read(start, stop) for b in users}
        # With the rows last, the softmax over a few classes runs on whole vector registers.
        logits = prior.new_zeros(len(fits), classes, stop - start)
        for b, vectors in blocks.items():
            part = linear(vectors, weights[b].flatten(0, 1)).T.contiguous()
            logits.index_add_(0, index[b], part.view(-1, *logits.shape[1:]))
        # Far tails would be subnormal numbers, on which processors are very slow.
        error = torch.addcmul(bias, logits, scale).log_softmax(1).clamp_(min=-30).exp_()
        error.sub_((labels[start:stop] == numbers).float()).div_(stop - start)
        for b, vectors in reversed(blocks.items()):
            gradient = linear(error.index_select(0, index[b]).flatten(0, 1), vectors.T).view_as(weights[b])
            _step(optimisers[b], gradient.addcmul_(weights[b], penalties[b]), rate)
        _step(bias_optimiser, error.sum(2, keepdim=True), rate * _BIAS_RATE)

    return [
        Probe([part * own for part in parts], bias[v, :, 0].add, fit.strength)
        for v, (fit, parts, own) in enumerate(zip(fits, own_weights, scales, strict=True))
    ]


def _rate(train: Labelled, fit: Fit) -> float:
    width = train.only(fit.blocks).width
    return width**_WIDTH_POWER * min(1, fit.strength / _FULL_RATE_STRENGTH) ** _STRENGTH_POWER


def _adam(parameter: Tensor) -> torch.optim.Adam:
    return torch.optim.Adam([parameter], betas=(0.9, 0.99), eps=1e-7, fused=not parameter.is_meta)


def _step(optimiser: torch.optim.Adam, gradient: Tensor, rate: float) -> None:
    (group,) = optimiser.param_groups
    group["lr"], group["params"][0].grad = rate, gradient
    optimiser.step()
    group["params"][0].grad = None
