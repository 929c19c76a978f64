"""Online codelength (Voita and Titov 2020): the bits that the training labels cost, given the vectors.

The first portion of the labels is sent in a uniform code. Each later one is coded by a linear probe trained
on all that came before it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from probing.methods.probes.batches import BATCH
from probing.methods.probes.linear import LinearProbes
from probing.vectors.matrix import Matrix

PERCENTAGES = (0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.25, 12.5, 25, 50, 100)


def portion_ends(rows: int) -> list[int]:
    """Where the portions end, for that many training spans.

    >>> portion_ends(100)
    [1, 2, 3, 6, 12, 25, 50, 100]
    """
    return sorted({max(1, round(rows * percent / 100)) for percent in PERCENTAGES})


def label_bits(logits: Tensor, labels: Tensor) -> Tensor:
    """(variants, candidates): the bits for `labels` (rows,) under `LinearProbes.logits`."""
    gold = labels.view(-1, 1, 1, 1).expand(*logits.shape[:3], 1)
    return -logits.log_softmax(3).gather(3, gold)[..., 0].sum(0).cpu().double() / math.log(2)


def portion_bits(
    probes: LinearProbes, train: Sequence[Matrix], labels: Tensor, start: int, stop: int
) -> Tensor:
    """(variants, candidates): the bits for the training labels from `start` to `stop`."""
    runs = [(i, min(i + BATCH, stop)) for i in range(start, stop, BATCH)]
    bits = [label_bits(probes.logits(matrix.read(i, j) for matrix in train), labels[i:j]) for i, j in runs]
    return torch.stack(bits).sum(0)
