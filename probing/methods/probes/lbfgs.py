"""Logistic regression for one variant, run to convergence however weak its regularisation.

L-BFGS works on the principal axes of each block, scaled by each class's curvature along them. There it needs
several times fewer steps than on the standardised vectors. The objective is the same.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

import torch
from torch import Tensor

from baselines.runtime.matmul import linear
from probing.methods.probes.probe import Labelled, Probe, log_prior, summed_products

# Finding the axes of a wider block takes longer than it saves, unless the block is collinear.
_WIDEST_ROTATED, _WIDEST_COLLINEAR = 1024, 2560
# Collinearity is judged on this many columns and four times as many rows. The median variance along the
# principal axes is 0.3 or more for BERT, over 0.1 for DIORA, and under 0.03 after DIORA's codebook.
_SAMPLED_COLUMNS, _LOW_VARIANCE = 512, 0.05
_ROUND_STEPS, _TRIAL_ROUNDS, _MOST_ROUNDS = 20, 2, 15
# The fit has converged when a round of steps gains less than this share of the objective.
_TOLERANCE = 1e-3


def is_collinear(train: Labelled) -> bool:
    """Whether the vectors are one block that can be rotated, with little variance along half of its axes."""
    block, *others = train.blocks
    if others or block.dim > _WIDEST_COLLINEAR:
        return False
    rows = min(len(train.labels), 4 * _SAMPLED_COLUMNS)
    columns = torch.linspace(0, block.dim - 1, min(block.dim, max(1, rows // 4))).long()
    sample = block.read(0, rows).cpu()[:, columns].T.contiguous()
    return float(torch.linalg.eigvalsh(linear(sample, sample) / rows).median()) < _LOW_VARIANCE


def fit_path(
    train: Labelled,
    classes: int,
    strengths: Iterable[float],
    start: Probe | None = None,
    is_promising: Callable[[Probe], bool] = lambda probe: True,
) -> Iterator[Probe]:
    """A converged probe for each strength in turn, each starting from the one before.

    The path ends at a probe that is not promising, when it has converged or after `_TRIAL_ROUNDS`.
    """
    fit = _Fit(train, classes)
    if start:
        fit.weights, fit.bias = list(start.weights), start.bias
    for strength in strengths:
        for done in range(1, _MOST_ROUNDS + 1):
            before, after = fit.round(1 / (strength * len(train.labels)))
            probe, converged = Probe(fit.weights, fit.bias.add, strength), before - after < _TOLERANCE * after
            if (converged or done == _TRIAL_ROUNDS) and not is_promising(probe):
                return
            if converged:
                break
        yield probe


class _Fit:
    def __init__(self, train: Labelled, classes: int) -> None:
        self._train = train
        self.bias = log_prior(train.labels, classes)
        self.weights = [self.bias.new_zeros(classes, block.dim) for block in train.blocks]
        self._axes = [_principal_axes(train.only([number])) for number in range(len(train.blocks))]

    def round(self, penalty: float) -> tuple[float, float]:
        """Some steps, scaled by the curvature where they start. Returns the objective before and after."""
        origin = [*self.weights, self.bias[:, None]]
        before, _, curvature = self._objective(penalty)
        scales = [(curvature[:, None] * variance + penalty).rsqrt() for variance, _ in self._axes]
        scales.append((curvature[:, None] + penalty).rsqrt())
        turns = [*(axes for _, axes in self._axes), None]
        steps = [torch.zeros_like(part) for part in origin]

        def move() -> tuple[float, list[Tensor], Tensor]:
            moved = zip(origin, steps, scales, turns, strict=True)
            *self.weights, bias = (o + (s * z if t is None else linear(s * z, t)) for o, z, s, t in moved)
            self.bias = bias[:, 0]
            return self._objective(penalty)

        def closure() -> float:
            value, gradients, _ = move()
            for step, gradient, scale, turn in zip(steps, gradients, scales, turns, strict=True):
                step.grad = scale * (gradient if turn is None else linear(gradient, turn.T))
            return value

        torch.optim.LBFGS(steps, max_iter=_ROUND_STEPS, line_search_fn="strong_wolfe").step(closure)
        return before, move()[0]

    def _objective(self, penalty: float) -> tuple[float, list[Tensor], Tensor]:
        """Its value, its gradients for the weights and the bias, and each class's mean p(1 - p)."""
        rows = len(self._train.labels)
        value = sum(penalty / 2 * own.square().sum() for own in self.weights)
        gradients = [penalty * own for own in self.weights] + [torch.zeros_like(self.bias[:, None])]
        curvature = torch.zeros_like(self.bias)
        for blocks, labels in self._train.runs():
            logs = (summed_products(blocks, self.weights) + self.bias).T.contiguous().log_softmax(0)
            value -= logs.gather(0, labels[None]).sum() / rows
            error = logs.clamp_(min=-30).exp_()
            curvature += (error * (1 - error)).sum(1) / rows
            error.scatter_add_(0, labels[None], error.new_full((1, len(labels)), -1)).div_(rows)
            for gradient, vectors in zip(gradients, blocks, strict=False):
                gradient += linear(error, vectors.T)
            gradients[-1] += error.sum(1, keepdim=True)
        return float(value), gradients, curvature


def _principal_axes(data: Labelled) -> tuple[Tensor, Tensor | None]:
    """The variances along a block's axes, and the axes as columns; None for a block too wide to rotate."""
    (block,) = data.blocks
    if block.dim > _WIDEST_ROTATED and not is_collinear(data):
        return torch.ones(block.dim, device=block.device), None
    where = "cpu" if block.device.type == "mps" else block.device  # MPS has no float64.
    products = torch.zeros(block.dim, block.dim, dtype=torch.float64, device=where)
    for (vectors,), _ in data.runs():
        products += linear(vectors.T.contiguous(), vectors.T).to(where)
    variances, axes = torch.linalg.eigh(products / len(data.labels))
    return variances.clamp(min=0).float().to(block.device), axes.float().to(block.device)
