"""Inner products between vectors, which is all that k-means needs of them.

Both kinds add across blocks, so variants that share blocks share this work.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from baselines.runtime.matmul import linear
from probing.vectors.matrix import Matrix

_TILE_ROWS = 512


class Sums(NamedTuple):
    """`size` weighted sums of points: sum `target[i]` has `weight[i]` times point `point[i]`."""

    point: Tensor
    weight: Tensor
    target: Tensor
    size: int

    def of(self, rows: Tensor, start: int | None = None) -> Tensor:
        """(size, width): the sums over `rows`, which are those of all points, or of some from `start` on."""
        point, weight, target = self.point, self.weight, self.target
        if start is not None:
            (inside,) = ((point >= start) & (point < start + len(rows))).nonzero(as_tuple=True)
            point, weight, target = point[inside] - start, weight[inside], target[inside]
        target, order = target.sort(stable=True)
        offsets = torch.searchsorted(target, torch.arange(self.size, device=rows.device))
        return embedding_bag(point[order], rows, offsets, mode="sum", per_sample_weights=weight[order])


class Kernel(Protocol):
    """Inner products of n points."""

    norms: Tensor  # (n,), squared

    def products(self, sums: Sums) -> Tensor:
        """(sums.size, n): each sum's inner product with each point."""


class GramKernel:
    """From the n x n matrix of all products: a step of k-means then costs the same at any width."""

    def __init__(self, gram: Tensor) -> None:
        self._gram = gram
        self.norms = gram.diagonal().clone()

    def products(self, sums: Sums) -> Tensor:
        return sums.of(self._gram)


class VectorKernel:
    """From the vectors, for when n x n is too large."""

    def __init__(self, matrices: Sequence[Matrix]) -> None:
        self._matrices = matrices
        norms = [torch.cat([page.square().sum(1) for _, page in matrix.pages()]) for matrix in matrices]
        self.norms = torch.stack(norms).sum(0)

    def vectors(self, sums: Sums) -> list[Tensor]:
        """The sums themselves: (sums.size, width) for each block."""
        totals = [self.norms.new_zeros(sums.size, matrix.dim) for matrix in self._matrices]
        for matrix, total in zip(self._matrices, totals, strict=True):
            for start, page in matrix.pages():
                total += sums.of(page, None if len(page) == matrix.rows else start)
        return totals

    def products(self, sums: Sums) -> Tensor:
        products = self.norms.new_zeros(len(self.norms), sums.size)
        for matrix, vectors in zip(self._matrices, self.vectors(sums), strict=True):
            for start, page in matrix.pages():
                products[start : start + len(page)] += linear(page, vectors)
        return products.T


def gram_matrix(vectors: Tensor) -> Tensor:
    """`vectors @ vectors.T`, computing one triangle and mirroring it.

    A run of equal rows, such as the [CLS] vectors of one sentence's spans, is multiplied once.
    """
    if vectors.is_cpu and 2 * len(vectors[:, 0].unique_consecutive()) < len(vectors):
        distinct, place = vectors.unique_consecutive(return_inverse=True, dim=0)
        if len(distinct) < len(vectors):
            return gram_matrix(distinct)[:, place].index_select(0, place)
    gram = vectors.new_empty(len(vectors), len(vectors))
    for start in range(0, len(vectors), _TILE_ROWS):
        stop = start + _TILE_ROWS
        strip = linear(vectors[start:], vectors[start:stop])
        gram[start:, start:stop] = strip
        for row in range(_TILE_ROWS, len(strip), _TILE_ROWS):
            gram[start:stop, start + row : stop + row] = strip[row : row + _TILE_ROWS].T
    return gram
