"""A probe with one hidden layer. Its settings are fixed, so nothing is chosen on dev."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from baselines.runtime.matmul import linear
from baselines.runtime.progress import progress
from probing.methods.probes.batches import schedule
from probing.vectors.matrix import Matrix

HIDDEN = 256
DROPOUT = 0.2
EPOCHS = 8
FEWEST_STEPS = 200
_RATE = 0.005
_WEIGHT_DECAY = 0.1


class MlpProbes:
    """A network for each variant, fitted on construction. The arguments are those of `LinearProbes`."""

    candidates: list[dict[str, float]] = [{}]

    def __init__(
        self,
        train: Sequence[Matrix],
        members: Sequence[Sequence[int]],
        labels: Tensor,
        classes: int,
        seed: int,
    ) -> None:
        self._members = members
        self._networks = [_Network([train[b] for b in own], labels, classes, seed) for own in members]

    def logits(self, blocks: Iterable[Tensor]) -> Tensor:
        """(rows, variants, 1, classes), from each block's standardised (rows, width)."""
        sums: dict[int, Tensor] = {}
        for b, vectors in enumerate(blocks):
            for variant, (own, network) in enumerate(zip(self._members, self._networks, strict=True)):
                if b in own:
                    sums[variant] = linear(vectors, network.first[own.index(b)]) + sums.get(variant, 0)
        with torch.no_grad():
            return torch.stack([network.head(sums[v]) for v, network in enumerate(self._networks)], 1)[
                :, :, None
            ]


class _Network:
    def __init__(self, train: Sequence[Matrix], labels: Tensor, classes: int, seed: int) -> None:
        device, generator = labels.device, torch.Generator().manual_seed(seed)
        width = sum(matrix.dim for matrix in train)

        def drawn(*shape: int, inputs: int) -> Tensor:
            return (torch.randn(shape, generator=generator) / inputs**0.5).to(device)

        self.first = [drawn(HIDDEN, matrix.dim, inputs=width) for matrix in train]
        self._second = drawn(classes, HIDDEN, inputs=HIDDEN).requires_grad_()
        self._biases = [torch.zeros(size, device=device, requires_grad=True) for size in (HIDDEN, classes)]
        rates = [_RATE * min(1, (HIDDEN / width) ** 0.5), _RATE]
        groups = [{"params": self.first}, {"params": [self._second, *self._biases]}]
        optimiser = torch.optim.AdamW(groups, weight_decay=_WEIGHT_DECAY, fused=device.type != "meta")
        for start, stop, share in progress(schedule(len(labels), EPOCHS, FEWEST_STEPS, seed), label="MLP"):
            blocks = [matrix.read(start, stop) for matrix in train]
            # The wide first layer stays outside autograd, where the faster product applies.
            summed = torch.stack([linear(x, w) for x, w in zip(blocks, self.first, strict=True)]).sum(0)
            kept = (torch.rand(summed.shape, generator=generator) >= DROPOUT).to(device) / (1 - DROPOUT)
            with torch.enable_grad():
                functional.cross_entropy(
                    self.head(summed.requires_grad_(), kept), labels[start:stop]
                ).backward()
            assert summed.grad is not None
            error = summed.grad.T.contiguous()
            for vectors, weights in zip(blocks, self.first, strict=True):
                weights.grad = linear(error, vectors.T)
            for group, rate in zip(optimiser.param_groups, rates, strict=True):
                group["lr"] = rate * share
            optimiser.step()
            optimiser.zero_grad()

    def head(self, summed: Tensor, kept: Tensor | float = 1.0) -> Tensor:
        return functional.linear((summed + self._biases[0]).relu() * kept, self._second, self._biases[1])
