"""Three optimisers for the objective of `probing.methods.solvers.logistic`, which chooses among them.

Adam works coordinate by coordinate, so no variant's path depends on those that it is trained beside. L-BFGS
works on each block's principal axes, scaled by each class's curvature, where it needs several times fewer
steps. Conjugate gradients work on the weights as sums of training vectors, so a step costs one product with
the Gram matrix, whatever the width.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from baselines.runtime.devices import linear, matmul
from baselines.runtime.progress import progress
from probing.methods.solvers import Labelled, Probe, log_prior, schedule, summed_products

# The weights' learning rate falls with a variant's width to this power, and below this C with C to that one.
_WIDTH_POWER, _FULL_RATE_C, _C_POWER = -0.75, 0.01, 0.3
_BIAS_RATE = 0.03
# Finding the axes of a wider block takes longer than it saves, unless the block is collinear.
_WIDEST_ROTATED, _WIDEST_COLLINEAR = 1024, 2560
# Collinearity is judged on this many columns and four times as many rows. The median variance along the
# principal axes is 0.3 or more for BERT, over 0.1 for DIORA, and under 0.03 after DIORA's codebook.
_SAMPLED_COLUMNS, _LOW_VARIANCE = 512, 0.05
_ROUND_STEPS, _TRIAL_ROUNDS, _MOST_ROUNDS = 20, 2, 15
# A fit has converged when a round, or a window of steps, gains less than this share of the objective.
_TOLERANCE = 1e-3
_MOST_STEPS, _MOST_HALVINGS, _WINDOW = 300, 20, 3
_TINY = 1e-30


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
    C: float
    start: Probe | None = None


def adam(train: Labelled, fits: Sequence[Fit], classes: int, effort: Effort, seed: int) -> list[Probe]:
    """A probe for each fit, from the shuffled rows of `train`."""
    labels, device = train.labels, train.labels.device
    # A variant's true weights are its stored ones times `scale`. Adam is blind to the size of a gradient, so
    # this gives each variant a learning rate of its own inside one tensor.
    scales = [effort.rate * _rate(train, fit) for fit in fits]
    scale = torch.tensor(scales, device=device).view(-1, 1, 1)
    penalty = scale / torch.tensor([len(labels) * fit.C for fit in fits], device=device).view(-1, 1, 1)
    prior = log_prior(labels, classes)
    bias = torch.stack([fit.start.bias if fit.start else prior for fit in fits])[..., None]
    users = {b: [v for v, fit in enumerate(fits) if b in fit.blocks] for fit in fits for b in fit.blocks}
    index = {b: torch.tensor(variants, device=device) for b, variants in users.items()}
    penalties = {b: penalty[index[b]] for b in users}
    weights = {b: prior.new_zeros(len(users[b]), classes, train.blocks[b].dim) for b in users}
    variant_weights = [[weights[b][users[b].index(v)] for b in fit.blocks] for v, fit in enumerate(fits)]
    for fit, parts, factor in zip(fits, variant_weights, scales, strict=True):
        for part, start in zip(parts, fit.start.weights if fit.start else (), strict=False):
            torch.div(start, factor, out=part)
    # An optimiser for each block, stepped while its gradient is still in the processor's cache.
    optimisers, bias_optimiser = {b: _optimiser(weights[b]) for b in users}, _optimiser(bias)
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
        Probe([part * factor for part in parts], bias[v, :, 0].add, fit.C)
        for v, (fit, parts, factor) in enumerate(zip(fits, variant_weights, scales, strict=True))
    ]


def _rate(train: Labelled, fit: Fit) -> float:
    width = train.only(fit.blocks).width
    return width**_WIDTH_POWER * min(1, fit.C / _FULL_RATE_C) ** _C_POWER


def _optimiser(parameter: Tensor) -> torch.optim.Adam:
    return torch.optim.Adam([parameter], betas=(0.9, 0.99), eps=1e-7, fused=not parameter.is_meta)


def _step(optimiser: torch.optim.Adam, gradient: Tensor, rate: float) -> None:
    (group,) = optimiser.param_groups
    group["lr"], group["params"][0].grad = rate, gradient
    optimiser.step()
    group["params"][0].grad = None


def is_collinear(train: Labelled) -> bool:
    """Whether the vectors are one block that can be rotated, with little variance along half of its axes."""
    block, *others = train.blocks
    if others or block.dim > _WIDEST_COLLINEAR:
        return False
    rows = min(len(train.labels), 4 * _SAMPLED_COLUMNS)
    columns = torch.linspace(0, block.dim - 1, min(block.dim, max(1, rows // 4))).long()
    sample = block.read(0, rows).cpu()[:, columns].T.contiguous()
    return float(torch.linalg.eigvalsh(linear(sample, sample) / rows).median()) < _LOW_VARIANCE


def lbfgs(
    train: Labelled,
    classes: int,
    Cs: Iterable[float],
    start: Probe | None = None,
    is_promising: Callable[[Probe], bool] = lambda probe: True,
) -> Iterator[Probe]:
    """A converged probe for each C in turn, each starting from the one before.

    The path ends at a probe that is not promising, when it has converged or after `_TRIAL_ROUNDS`.
    """
    fit = _Lbfgs(train, classes, start)
    for C in Cs:
        for done in range(1, _MOST_ROUNDS + 1):
            before, after = fit.round(1 / (C * len(train.labels)))
            probe, converged = Probe(fit.weights, fit.bias.add, C), before - after < _TOLERANCE * after
            if (converged or done == _TRIAL_ROUNDS) and not is_promising(probe):
                return
            if converged:
                break
        yield probe


class _Lbfgs:
    def __init__(self, train: Labelled, classes: int, start: Probe | None) -> None:
        self._train = train
        self.bias = log_prior(train.labels, classes)
        self.weights = [self.bias.new_zeros(classes, block.dim) for block in train.blocks]
        self._axes = [_principal_axes(train.only([number])) for number in range(len(train.blocks))]
        if start:  # No step could remove weights that lie outside the axes' span.
            parts = zip(start.weights, self._axes, strict=True)
            self.weights = [w if axes is None else linear(matmul(w, axes), axes) for w, (_, axes) in parts]
            self.bias = start.bias

    def round(self, penalty: float) -> tuple[float, float]:
        """Some steps, scaled by the curvature where they start. Returns the objective before and after."""
        origin = [*self.weights, self.bias[:, None]]
        before, _, curvature = self._objective(penalty)
        scales = [(curvature[:, None] * variance + penalty).rsqrt() for variance, _ in self._axes]
        scales.append((curvature[:, None] + penalty).rsqrt())
        turns = [*(axes for _, axes in self._axes), None]
        steps = [torch.zeros_like(scale) for scale in scales]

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
        value = sum(penalty / 2 * part.square().sum() for part in self.weights)
        gradients = [penalty * part for part in self.weights] + [torch.zeros_like(self.bias[:, None])]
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
    device = "cpu" if block.device.type == "mps" else block.device  # MPS has no float64.
    if (rows := len(data.labels)) < block.dim // 2:  # The optimum lies in the span of the vectors.
        axes, lengths, _ = torch.linalg.svd(block.read(0, rows).T.to(device), full_matrices=False)
        return (lengths**2 / rows).to(block.device), axes.to(block.device)
    products = torch.zeros(block.dim, block.dim, dtype=torch.float64, device=device)
    for (vectors,), _ in data.runs():
        products += linear(vectors.T.contiguous(), vectors.T).to(device)
    variances, axes = torch.linalg.eigh(products / rows)
    return variances.clamp(min=0).float().to(block.device), axes.float().to(block.device)


def conjugate_gradients(
    kernel: Callable[[Tensor], Tensor], gold: Tensor, classes: int, Cs: Sequence[float]
) -> tuple[Tensor, Tensor]:
    """For all C at once: the coefficients (Cs, classes, examples) and the bias (Cs, classes, 1).

    Args:
        kernel: multiplies rows of coefficients by the Gram matrix of the training examples.
        gold: (examples,), class numbers. Every class must occur.
    """
    target = torch.nn.functional.one_hot(gold, classes).T.contiguous().float()
    penalty = 1 / target.new_tensor(Cs)[:, None, None]
    bias = log_prior(gold, classes)[:, None].repeat(len(Cs), 1, 1)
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
        product = kernel(gradient.flatten(0, 1)).unflatten(0, gradient.shape[:2])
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


def _dot(some: Tensor, other: Tensor) -> Tensor:
    """The inner product for each C: (Cs, 1, 1)."""
    return (some * other).sum((1, 2), keepdim=True)
