"""k-means with greedy k-means++ seeding, as in scikit-learn, for all seeds at once.

It needs only inner products, which add across blocks, so variants that share blocks share that work. Each
cluster is held as the products of its sum with every point. A step then costs only as much as the points that
moved, and the centroids are never formed.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import combinations_with_replacement
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from baselines.runtime.devices import has_bfloat16, linear
from probing.vectors.matrix import DiskMatrix, Matrix

_TILE_ROWS = 512
MAX_STEPS = 300
# A seed has converged when no more than this share of the points moves in a step.
SETTLED = 0.0005
# A step in which no more than this share of the points moves may have its products rounded coarsely.
# With a share of 0.1, the scores move twice as far.
SMALL_STEP = 0.03
_NARROWEST_ROUGH = 256
# All variants of a sweep draw the same random numbers, which are kept up to this many points times clusters.
_MOST_DRAWS_KEPT = 300_000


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

    def products(self, sums: Sums, rough: bool = False) -> Tensor:
        """(sums.size, n): each sum's inner product with each point; if `rough`, perhaps to two digits."""


class GramKernel:
    """From the n x n matrix of all products: a step of k-means then costs the same at any width."""

    def __init__(self, gram: Tensor) -> None:
        self._gram = gram
        self.norms = gram.diagonal().clone()

    def products(self, sums: Sums, rough: bool = False) -> Tensor:
        return sums.of(self._gram)


class VectorKernel:
    """From the vectors, for when n x n is too large."""

    def __init__(self, matrices: Sequence[Matrix]) -> None:
        self._matrices = matrices
        norms = [torch.cat([page.norm(dim=1) ** 2 for _, page in matrix.pages()]) for matrix in matrices]
        self.norms = torch.stack(norms).sum(0)

    def vectors(self, sums: Sums) -> list[Tensor]:
        """The sums themselves: (sums.size, width) for each block."""
        totals = [self.norms.new_zeros(sums.size, matrix.dim) for matrix in self._matrices]
        for matrix, total in zip(self._matrices, totals, strict=True):
            for start, page in matrix.pages():
                total += sums.of(page, None if len(page) == matrix.rows else start)
        return totals

    def products(self, sums: Sums, rough: bool = False) -> Tensor:
        products = self.norms.new_zeros(sums.size, len(self.norms))
        for matrix, vectors, rounded in zip(self._matrices, self.vectors(sums), self._rounded, strict=True):
            if rough and rounded:
                digits, scale = _int8(vectors)
                for start, page, page_scale in rounded:
                    whole = torch._int_mm(digits, page.T).float().mul_(scale)
                    products[:, start : start + len(page)].addcmul_(whole, page_scale.T)
                continue
            for start, page in matrix.pages():
                products[:, start : start + len(page)].add_(linear(vectors, page))
        return products

    @cached_property
    def _rounded(self) -> list[list[tuple[int, Tensor, Tensor]]]:
        """Each block's pages as `_int8`, where those multiply faster."""
        return [
            [(start, *_int8(page)) for start, page in matrix.pages()] if _gains_from_int8(matrix) else []
            for matrix in self._matrices
        ]


def _gains_from_int8(matrix: Matrix) -> bool:
    return (
        has_bfloat16(matrix.device) and matrix.dim >= _NARROWEST_ROUGH and not isinstance(matrix, DiskMatrix)
    )


def _int8(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Whole numbers from -127 to 127, and the factor (rows, 1) that gives back about `rows`."""
    scale = torch.maximum(rows.amax(1, keepdim=True), -rows.amin(1, keepdim=True)).clamp_(min=1e-30) / 127
    return (rows / scale).round_().to(torch.int8), scale


def gram_matrix(vectors: Tensor) -> Tensor:
    """`vectors @ vectors.T`, computing one triangle and mirroring it.

    A run of equal rows, such as the [CLS] vectors of one sentence's spans, is multiplied once.
    """
    if vectors.is_cpu and 2 * len(vectors[:, 0].unique_consecutive()) < len(vectors):
        distinct, place = vectors.unique_consecutive(return_inverse=True, dim=0)
        if len(distinct) < len(vectors):
            return gram_matrix(distinct)[:, place].index_select(0, place)
    gram = vectors.new_empty(len(vectors), len(vectors))
    tiles = [slice(start, start + _TILE_ROWS) for start in range(0, len(vectors), _TILE_ROWS)]
    for rows, columns in combinations_with_replacement(tiles, 2):
        gram[rows, columns] = tile = linear(vectors[rows], vectors[columns])
        gram[columns, rows] = tile.T.contiguous()  # Transposing is much faster within the cache.
    return gram


class Clustering(NamedTuple):
    """Attributes: both (seeds, n), each point's cluster and its squared distance to that centroid."""

    cluster: Tensor
    distance: Tensor


def kmeans(kernel: Kernel, k: int, seeds: Sequence[int]) -> Clustering:
    """Cluster the kernel's points once for each seed. The points should be centred, to spare float32."""
    runs, n, device = len(seeds), len(kernel.norms), kernel.norms.device
    cluster = _seed_clusters(kernel, k, seeds)
    products = kernel.products(memberships(cluster, k)).view(runs, k, n)
    distance, signs = kernel.norms.new_empty(runs, n), torch.tensor([-1.0, 1.0], device=device)
    active = list(range(runs))
    for _ in range(MAX_STEPS):
        nearest, sizes = cluster.clone(), _sizes(cluster, k)
        for run in active:
            nearest[run], distance[run] = _nearest(products[run], cluster[run], sizes[run], kernel.norms)
        # Reading a value stalls a GPU, so all seeds are asked at once.
        empty, moved = torch.stack([(sizes == 0).sum(1), (nearest != cluster).sum(1)]).tolist()
        for run in (run for run in active if empty[run]):
            _refill(nearest[run], distance[run], sizes[run], kernel.norms)
            moved[run] = int((nearest[run] != cluster[run]).sum())
        for run in (run for run in active if moved[run] <= SETTLED * n):
            cluster[run] = nearest[run]
        if not (active := [run for run in active if moved[run] > SETTLED * n]):
            break
        seed, point = (nearest != cluster).nonzero(as_tuple=True)
        left_and_joined = torch.cat([step[seed, point] + seed * k for step in (cluster, nearest)])
        changed, target = left_and_joined.unique(return_inverse=True)
        sums = Sums(point.repeat(2), signs.repeat_interleave(len(point)), target, len(changed))
        is_small = len(point) <= SMALL_STEP * n * len(active)
        products.view(-1, n).index_add_(0, changed, kernel.products(sums, rough=is_small))
        cluster = nearest
    return Clustering(cluster, distance)


def memberships(cluster: Tensor, k: int) -> Sums:
    """The sum of each cluster's points, seed after seed, for `cluster` (seeds, n)."""
    runs, n = cluster.shape
    target = cluster + k * torch.arange(runs, device=cluster.device)[:, None]
    point = torch.arange(n, device=cluster.device).repeat(runs)
    return Sums(point, torch.ones(runs * n, device=cluster.device), target.flatten(), runs * k)


def _sizes(cluster: Tensor, k: int) -> Tensor:
    """(seeds, k): the points in each cluster."""
    return cluster.new_zeros(len(cluster), k).scatter_add_(1, cluster, torch.ones_like(cluster))


def _nearest(products: Tensor, cluster: Tensor, sizes: Tensor, norms: Tensor) -> tuple[Tensor, Tensor]:
    """Each point's nearest centroid and the distance to it."""
    share = 1 / sizes.clamp(min=1)
    sums = torch.zeros_like(share).scatter_add_(0, cluster, products.gather(0, cluster[None])[0])
    squares = sums.mul_(share**2).masked_fill_(sizes == 0, math.inf)
    distances = torch.addcmul(squares[:, None], products, share[:, None], value=-2)
    # `min` takes several times as long to give the first index of the least value.
    distance, countdown = distances.amin(0), torch.arange(len(share), 0.0, -1, device=share.device)
    nearest = len(share) - distances.eq_(distance).mul_(countdown[:, None]).amax(0).long()
    return nearest, distance.add_(norms).clamp_(min=0)


def _refill(nearest: Tensor, distance: Tensor, sizes: Tensor, norms: Tensor) -> None:
    """Give the farthest points to the empty clusters. With too few distinct points, some stay empty."""
    empty = (sizes == 0).nonzero()[:, 0][: len(norms)]
    far, farthest = distance.topk(len(empty))
    apart = far > 1e-3 * norms.mean()
    nearest[farthest[apart]] = empty[apart]


def _seed_clusters(kernel: Kernel, k: int, seeds: Sequence[int]) -> Tensor:
    """(seeds, n): the nearest of k centres, each the best of a few points drawn by squared distance."""
    norms = kernel.norms
    runs, n, device = len(seeds), len(norms), norms.device
    every = torch.arange(runs, device=device)
    cluster = torch.zeros(runs, n, dtype=torch.long, device=device)
    closest = torch.full((runs, n), math.inf, device=device)
    draws = (_kept_draws if n * k <= _MOST_DRAWS_KEPT else _draws)(n, k, tuple(seeds))
    for centre, noise in enumerate(draws):
        trials = noise.shape[1]
        weights = closest[:, None] if centre else 1.0
        drawn = (weights / noise.to(device)).argmax(2).flatten()
        single = Sums(drawn, norms.new_ones(len(drawn)), torch.arange(len(drawn), device=device), len(drawn))
        distance = (norms[drawn, None] + norms).sub_(kernel.products(single), alpha=2).view(runs, trials, n)
        distance = distance.masked_fill_(distance < 1e-5 * norms, 0).minimum(closest[:, None])
        best = distance[every, distance.sum(2).argmin(1)]
        cluster.masked_fill_(best < closest, centre)
        closest = best
    return cluster


def _draws(n: int, k: int, seeds: Sequence[int]) -> Iterator[Tensor]:
    """For each centre, exponentials (seeds, trials, n).

    A race of exponentials draws in proportion to the weights. Unlike a search in their running sum, it almost
    never changes its pick when rounding changes.
    """
    generators = [np.random.default_rng(seed) for seed in seeds]
    for centre in range(k):
        shape = (2 + int(math.log(k)) if centre else 1, n)
        noise = np.stack([rng.standard_exponential(shape, dtype=np.float32) for rng in generators])
        yield torch.from_numpy(noise + 1e-20)


@lru_cache(maxsize=1)
def _kept_draws(n: int, k: int, seeds: Sequence[int]) -> list[Tensor]:
    return list(_draws(n, k, seeds))
