"""What the solvers share: labelled vectors, the order of their batches, and a fitted probe."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from baselines.runtime.devices import linear
from probing.vectors.matrix import Matrix

# A processor is fastest on what stays in its cache, and a GPU on few, large kernels.
_RUN_VALUES, _GPU_RUN_VALUES = 1 << 20, 1 << 27
BATCH = 512
_FEWEST_BATCHES = 4
_WARM_UP = 0.05


@dataclass(frozen=True)
class Labelled:
    """Standardised vectors, block by block, and the class numbers (n,) of their first n rows.

    `Logistic.fit` also takes a single SciPy sparse matrix for the blocks.
    """

    blocks: Sequence[Matrix]
    labels: Tensor

    @property
    def width(self) -> int:
        """The vectors' width before any columns were folded, which is their total variance."""
        return sum(block.width for block in self.blocks)

    def only(self, blocks: Iterable[int]) -> Labelled:
        """One variant's part of a group's blocks."""
        return Labelled([self.blocks[number] for number in blocks], self.labels)

    def first(self, rows: int) -> Labelled:
        """The first `rows` examples."""
        return Labelled(self.blocks, self.labels[:rows])

    def runs(self, start: int = 0) -> Iterator[tuple[list[Tensor], Tensor]]:
        """The vectors and labels from row `start` on, a run of rows at a time."""
        values = _GPU_RUN_VALUES if self.labels.device.type == "cuda" else _RUN_VALUES
        step = max(256, values // sum(block.dim for block in self.blocks))
        for first in range(start, len(self.labels), step):
            labels = self.labels[first : first + step]
            yield [block.read(first, first + len(labels)) for block in self.blocks], labels


@dataclass(frozen=True)
class Probe:
    """A classifier whose first layer is a sum over blocks, so that it can read them one at a time.

    Attributes:
        weights: for each block, (units, width).
        head: from that sum (rows, units) to logits (rows, classes).
        C: a linear probe's inverse regularisation strength.
    """

    weights: Sequence[Tensor]
    head: Callable[[Tensor], Tensor]
    C: float | None = None

    @property
    def bias(self) -> Tensor:
        """The bias (classes,) of a linear probe."""
        return self.head(self.weights[0].new_zeros(len(self.weights[0])))

    def logits(self, blocks: Sequence[Tensor]) -> Tensor:
        """Logits (rows, classes), from each block's vectors (rows, width)."""
        return self.head(summed_products(blocks, self.weights))

    def predict(self, data: Labelled) -> Tensor:
        """The predicted class numbers (n,)."""
        return torch.cat([self.logits(blocks).argmax(1) for blocks, _ in data.runs()])

    def bits(self, data: Labelled, trained_on: int, start: int = 0) -> float:
        """The length of a code for the labels from row `start` on. Those of no known class are left out.

        One example's worth of probability is spread evenly, or a class that the probe has yet to see would
        cost without limit.
        """
        nats = []
        for blocks, labels in data.runs(start):
            chances = self.logits(blocks).softmax(1)
            classes = chances.shape[1]
            of_gold = chances.gather(1, labels.clamp(max=classes - 1)[:, None])[:, 0]
            nats.append(
                (((of_gold * trained_on + 1 / classes) / (trained_on + 1)).log() * (labels < classes)).sum()
            )
        return -sum(torch.stack(nats).tolist()) / math.log(2)


def summed_products(blocks: Sequence[Tensor], weights: Sequence[Tensor]) -> Tensor:
    """The product of a concatenation, without forming it."""
    first, *rest = (linear(vectors, part) for vectors, part in zip(blocks, weights, strict=True))
    return sum(rest, first)


def log_prior(labels: Tensor, classes: int) -> Tensor:
    """(classes,): the bias from which a fit starts."""
    counts = torch.full((classes,), 0.5, device=labels.device)
    return counts.index_add_(0, labels, torch.ones_like(labels).float()).log()


def schedule(rows: int, epochs: int, fewest_steps: int, seed: int) -> list[tuple[int, int, float]]:
    """For each step: its first row, the row past its last, and the share of the full learning rate.

    The rows are already shuffled, so a batch is a contiguous run and can be streamed from disk; the seed
    orders the batches. The rate rises briefly and then falls to zero, which averages out their noise.
    """
    batches = min(rows, max(_FEWEST_BATCHES, rows // BATCH))
    rng = np.random.default_rng(seed)
    order = np.concatenate(
        [rng.permutation(batches) for _ in range(max(epochs, -(-fewest_steps // batches)))]
    )
    steps = len(order)
    return [
        (
            n * rows // batches,
            (n + 1) * rows // batches,
            min(1, (i + 1) / (_WARM_UP * steps)) * (1 - i / steps),
        )
        for i, n in enumerate(order.tolist())
    ]
