"""Logistic regression for many variants and strengths in one wide product.

Adam works coordinate by coordinate, so no variant's path depends on those that it is trained beside.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from baselines.runtime.matmul import linear
from baselines.runtime.progress import progress
from probing.methods.probes.batches import schedule
from probing.methods.probes.probe import Labelled, Probe, log_prior

EPOCHS = 15
FEWEST_STEPS = 200
# The weights' learning rate is this factor times the variant's width to this power.
_WEIGHT_RATE, _WIDTH_POWER = 2.4, -0.75
_BIAS_RATE = 0.03


def fit_together(
    train: Labelled, members: Sequence[Sequence[int]], classes: int, strengths: Sequence[float], seed: int
) -> list[list[Probe]]:
    """A probe for each variant and strength.

    Args:
        train: shuffled.
        members: for each variant, the positions of its blocks in `train`.
    """
    labels, device = train.labels, train.labels.device
    shape = (len(members), len(strengths), classes)
    users = [[v for v, own in enumerate(members) if b in own] for b in range(len(train.blocks))]
    user_index = [torch.tensor(own, device=device) for own in users]
    # A variant's true weights are its stored ones times `scale`. Adam is blind to the size of a gradient, so
    # this gives each variant a learning rate of its own inside one tensor.
    widths = torch.tensor([sum(train.blocks[b].dim for b in own) for own in members], device=device)
    scale = (_WEIGHT_RATE * widths.float() ** _WIDTH_POWER).view(-1, 1, 1)
    penalty = (scale / (len(labels) * torch.tensor(strengths, device=device).view(-1, 1))).expand(shape)
    penalties = [penalty[own].reshape(-1, 1) for own in user_index]
    weights = [
        torch.zeros(len(p), b.dim, device=device) for p, b in zip(penalties, train.blocks, strict=True)
    ]
    bias = log_prior(labels, classes).expand(shape).clone()
    # An optimiser for each block, stepped while its gradient is still in the processor's cache.
    optimisers = [_adam(parameter) for parameter in (*weights, bias)]

    for start, stop, rate in progress(schedule(len(labels), EPOCHS, FEWEST_STEPS, seed), label="probes"):
        blocks = [block.read(start, stop) for block in train.blocks]
        logits = torch.zeros(stop - start, *shape, device=device)
        for vectors, own, variants in zip(blocks, weights, user_index, strict=True):
            logits.index_add_(1, variants, linear(vectors, own).view(stop - start, -1, *shape[1:]))
        # With the rows last, the softmax over a few classes runs on whole vector registers.
        logits = logits.mul_(scale).add_(bias).flatten(1).T.contiguous().view(*shape, -1)
        # Far tails would be subnormal numbers, on which processors are very slow.
        error = logits.log_softmax(2).clamp_(min=-30).exp_()
        gold = labels[start:stop] == torch.arange(classes, device=device)[:, None]
        error.sub_(gold.float()).div_(stop - start)
        for b, vectors in enumerate(blocks):
            gradient = linear(error.index_select(0, user_index[b]).flatten(0, 2), vectors.T)
            _step(optimisers[b], gradient.addcmul_(weights[b], penalties[b]), rate)
        _step(optimisers[-1], error.sum(3), rate * _BIAS_RATE)

    def probe(v: int, s: int) -> Probe:
        own = [weights[b].view(len(users[b]), *shape[1:], -1)[users[b].index(v), s] for b in members[v]]
        return Probe([part * scale[v] for part in own], bias[v, s].add, strengths[s])

    return [[probe(v, s) for s in range(len(strengths))] for v in range(len(members))]


def _adam(parameter: Tensor) -> torch.optim.Adam:
    return torch.optim.Adam([parameter], betas=(0.9, 0.99), eps=1e-7, fused=not parameter.is_meta)


def _step(optimiser: torch.optim.Adam, gradient: Tensor, rate: float) -> None:
    (group,) = optimiser.param_groups
    group["lr"], group["params"][0].grad = rate, gradient
    optimiser.step()
    group["params"][0].grad = None
