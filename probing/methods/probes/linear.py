"""L2-regularised multinomial logistic regression, for many variants and strengths in one wide product.

The objective is scikit-learn's: the mean cross-entropy plus |W|^2 / (2 C n), with a free bias. Adam
minimises it, coordinate by coordinate, so no variant's path depends on those that it is trained beside.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from baselines.runtime.matmul import linear
from baselines.runtime.progress import progress
from probing.methods.probes.batches import schedule
from probing.vectors.matrix import Matrix

STRENGTHS = (0.001, 0.01, 0.1, 1.0)  # C; of two that tie on dev, the first is taken
EPOCHS = 12
FEWEST_STEPS = 300
# The weights' learning rate is this factor times the variant's width to this power.
_WEIGHT_RATE, _WIDTH_POWER = 2.0, -0.75
_BIAS_RATE = 0.02


class LinearProbes:
    """A classifier for each variant and strength, fitted on construction.

    Args:
        train: for each block, the standardised and shuffled training vectors.
        members: for each variant, the positions of its blocks in `train`.
        labels: (n,), class numbers. Only the first n rows of `train` are used.
    """

    def __init__(
        self,
        train: Sequence[Matrix],
        members: Sequence[Sequence[int]],
        labels: Tensor,
        classes: int,
        seed: int,
        strengths: Sequence[float] = STRENGTHS,
    ) -> None:
        device = labels.device
        self.candidates = [{"strength": strength} for strength in strengths]
        self._shape = (len(members), len(strengths), classes)
        self._users = [[v for v, own in enumerate(members) if b in own] for b in range(len(train))]
        # A variant's true weights are its stored ones times `_rate`. Adam is blind to the gradient's scale,
        # so this gives each variant a learning rate of its own inside one tensor.
        widths = torch.tensor([sum(train[b].dim for b in own) for own in members], device=device)
        self._rate = (_WEIGHT_RATE * widths.float() ** _WIDTH_POWER).view(-1, 1, 1)
        self._weights = [
            torch.zeros(len(users) * len(strengths) * classes, matrix.dim, device=device)
            for users, matrix in zip(self._users, train, strict=True)
        ]
        counts = torch.zeros(classes, device=device).index_add_(0, labels, torch.ones_like(labels).float())
        self._bias = (counts + 0.5).log().expand(self._shape).clone()
        self._fit(train, labels, torch.tensor(strengths, device=device), seed)

    def logits(self, blocks: Iterable[Tensor]) -> Tensor:
        """(rows, variants, strengths, classes), from each block's standardised (rows, width)."""
        total = None
        for vectors, weights, users in zip(blocks, self._weights, self._users, strict=True):
            if total is None:
                total = vectors.new_zeros(len(vectors), *self._shape)
            part = linear(vectors, weights).view(len(vectors), len(users), *self._shape[1:])
            for place, variant in enumerate(users):
                total[:, variant] += part[:, place]
        assert total is not None
        return total.mul_(self._rate).add_(self._bias)

    def _fit(self, train: Sequence[Matrix], labels: Tensor, strengths: Tensor, seed: int) -> None:
        penalty = (self._rate / (len(labels) * strengths.view(-1, 1))).expand(self._shape)
        users = [torch.tensor(own, device=labels.device) for own in self._users]
        penalties = [penalty[own].reshape(-1, 1) for own in users]
        # An optimiser for each block, stepped while its gradient is still in the processor's cache.
        optimisers = [_adam(weights) for weights in (*self._weights, self._bias)]
        minus_one = torch.full((1, 1, 1, 1), -1.0, device=labels.device)
        for start, stop, rate in progress(schedule(len(labels), EPOCHS, FEWEST_STEPS, seed), label="probes"):
            blocks = [matrix.read(start, stop) for matrix in train]
            # Far tails would be subnormal numbers, on which processors are very slow.
            error = self.logits(blocks).log_softmax(3).clamp_(min=-30).exp_()
            gold = labels[start:stop].view(-1, 1, 1, 1).expand(*error.shape[:3], 1)
            error = error.scatter_add_(3, gold, minus_one.expand_as(gold)).div_(stop - start)
            error = error.flatten(1).T.contiguous().view(*self._shape, -1)
            for b, (vectors, weights) in enumerate(zip(blocks, self._weights, strict=True)):
                gradient = linear(error.index_select(0, users[b]).flatten(0, 2), vectors.T)
                _step(optimisers[b], gradient.addcmul_(weights, penalties[b]), rate)
            _step(optimisers[-1], error.sum(3), rate * _BIAS_RATE)


def _adam(parameter: Tensor) -> torch.optim.Adam:
    fused = parameter.device.type != "meta"
    return torch.optim.Adam([parameter], betas=(0.9, 0.99), eps=1e-7, fused=fused)


def _step(optimiser: torch.optim.Adam, gradient: Tensor, rate: float) -> None:
    (group,) = optimiser.param_groups
    group["lr"], group["params"][0].grad = rate, gradient
    optimiser.step()
    group["params"][0].grad = None
