"""A probe with one hidden layer. Its settings are fixed, so nothing is chosen on dev."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from baselines.runtime.matmul import linear
from baselines.runtime.progress import progress
from probing.methods.probes.batches import schedule
from probing.methods.probes.probe import Labelled, Probe, summed_products

HIDDEN = 256
DROPOUT = 0.2
EPOCHS = 10
FEWEST_STEPS = 200
_RATE = 0.01
_WEIGHT_DECAY = 0.1


def fit_mlp(train: Labelled, classes: int, seed: int) -> Probe:
    """One variant's network, from its shuffled training vectors."""
    device, generator = train.labels.device, torch.Generator().manual_seed(seed)
    width, dims = train.width, [block.dim for block in train.blocks]
    whole = torch.randn(HIDDEN, sum(dims), generator=generator) / width**0.5
    first = [part.contiguous().to(device) for part in whole.split(dims, 1)]
    second = (torch.randn(classes, HIDDEN, generator=generator) / HIDDEN**0.5).to(device)
    rest = [second, torch.zeros(HIDDEN, device=device), torch.zeros(classes, device=device)]

    def head(summed: Tensor, kept: Tensor | float = 1.0) -> Tensor:
        return functional.linear((summed + rest[1]).relu() * kept, second, rest[2])

    groups = [{"params": first}, {"params": [part.requires_grad_() for part in rest]}]
    optimiser = torch.optim.AdamW(groups, weight_decay=_WEIGHT_DECAY, fused=device.type != "meta")
    rates = [_RATE * min(1, (HIDDEN / width) ** 0.75), _RATE]
    for start, stop, share in progress(schedule(len(train.labels), EPOCHS, FEWEST_STEPS, seed), label="MLP"):
        blocks = [block.read(start, stop) for block in train.blocks]
        # The wide first layer stays outside autograd, where the faster product applies.
        summed = summed_products(blocks, first).requires_grad_()
        kept = (torch.rand(summed.shape, generator=generator) >= DROPOUT).to(device) / (1 - DROPOUT)
        with torch.enable_grad():
            functional.cross_entropy(head(summed, kept), train.labels[start:stop]).backward()
        assert summed.grad is not None
        error = summed.grad.T.contiguous()
        for vectors, weights in zip(blocks, first, strict=True):
            weights.grad = linear(error, vectors.T)
        for group, rate in zip(optimiser.param_groups, rates, strict=True):
            group["lr"] = rate * share
        optimiser.step()
        optimiser.zero_grad()
    for part in rest:
        part.requires_grad_(False)
    return Probe(first, head)
