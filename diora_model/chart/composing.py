"""Composing one level of cells, forward and backward.

A cell is filled from pairs of finished ones: two children, or a sibling and a parent. The first layer and
the bilinear score are linear in each half of a pair, so their products are taken once per cell, and only
the later layers are paid for per pair. Gradients are written out by hand. Autograd would copy the chart's
gradient at every level and keep every gathered operand; here a pair keeps its layers' outputs alone.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from baselines.runtime.devices import linear
from diora_model.chart.stages import (
    Codes,
    Stage,
    Unit,
    dot,
    precise,
    product,
    reverse_stages,
    run_stages,
    through_relu,
)
from diora_model.layout import cell_count, level_cells

# The size of one temporary. A processor's should stay in its cache; a GPU wants few, large kernels.
CPU_BLOCK_BYTES = 1 << 20
GPU_BLOCK_BYTES = 1 << 28
# Each product repacks its weights, which fewer rows than this do not pay for.
FEWEST_BLOCK_ROWS = 2560


@dataclass
class Composer:
    """The weights of one pass.

    Attributes:
        joint: the first layer (2 size, size), whose halves take the first and the second cell of a pair.
        bias: that layer's (size,).
        bilinear: the pair score's matrix (size, size).
        per_pair: what follows the first layer.
        per_cell: what follows the weighted sum over a cell's pairs.
        hard: in the inside pass, a cell's best pair takes all the weight.
        negligible: at inference on a processor, pairs with a smaller share are left out.
    """

    joint: Tensor
    bias: Tensor
    bilinear: Tensor
    per_pair: Sequence[Stage]
    per_cell: Sequence[Stage]
    hard: bool = False
    negligible: float = 0.0

    @property
    def codes_pairs(self) -> bool:
        """Whether a codebook is applied to each pair."""
        return isinstance(self.per_pair[-1], Codes)

    @property
    def weights(self) -> list[Tensor]:
        stages = [*self.per_pair, *self.per_cell]
        return [self.joint, self.bias, self.bilinear, *(w for stage in stages for w in stage.weights)]


class Half(NamedTuple):
    """What each cell brings to a pair as its first or its second half, or the gradient of that."""

    hidden: Tensor  # (cells, batch, size), summed with the other half's
    key: Tensor  # (cells, batch, size), whose inner product with the other half's is the local score
    score: Tensor  # (cells, batch)

    def zeros(self) -> Half:
        return Half(*(torch.zeros_like(table) for table in self))


class _Block(NamedTuple):
    """Neighbouring cells of one level, and what their backward step needs."""

    first: Tensor  # (pairs, cells) indices
    second: Tensor
    cells: slice  # within the level
    outputs: list[Tensor]  # of the per-pair stages, each (pairs, cells, batch, size)


def _take(table: Tensor, index: Tensor) -> Tensor:
    return table.index_select(0, index.flatten()).unflatten(0, index.shape)


class Pass:
    """One half of the chart: the inside pass, or given that, the outside pass.

    Attributes:
        cells: the finished vectors (cells, batch, size).
        scores: (cells, batch).
        uncoded: the cells as they would be without their own codebook step. They are kept at inference,
            if there is a codebook.
    """

    def __init__(
        self, composer: Composer, leaves: Tensor, inside: Pass | None, prior: Tensor | None, keep: bool
    ) -> None:
        self.composer, self.prior, self.keep, self.is_inside = composer, prior, keep, inside is None
        self.length, batch, size = leaves.shape
        self.cells = leaves.new_empty(cell_count(self.length), batch, size)
        self.scores = leaves.new_zeros(self.cells.shape[:2], dtype=precise(leaves.dtype))
        self.to_first, self.to_second = composer.joint.chunk(2)
        self.hidden = leaves.new_empty(2, *self.cells.shape)  # of first and of second halves
        self.second = Half(self.hidden[1], self.cells, self.scores)
        if inside is None:
            self.first = Half(self.hidden[0], torch.empty_like(self.cells), self.scores)
        else:
            hidden, key = inside.first[:2] if inside.composer is composer else self._as_first(inside.cells)
            self.first = Half(self.hidden[0].copy_(hidden), key, inside.scores)
        coded = any(isinstance(stage, Codes) for stage in (*composer.per_pair, *composer.per_cell))
        self.uncoded = torch.empty_like(self.cells) if coded and not keep else None
        self.tape: dict[int, tuple[list[_Block], list[Tensor], Tensor, Tensor]] = {}

    def store(self, level: int, cells: Tensor) -> None:
        """Keep a level's finished cells, and what they bring to the pairs of later levels."""
        place = level_cells(self.length, level)
        self.cells[place] = cells
        self.second.hidden[place] = product(cells, self.to_second)
        if self.is_inside:
            self.first.hidden[place], self.first.key[place] = self._as_first(cells)

    def compose(
        self, level: int, first: Tensor, second: Tensor, is_padding: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """A level's cells (cells, batch, size), and the local scores of its pairs (pairs, cells, batch).

        The cells that `is_padding` (cells, batch) marks may come out as anything finite.
        """
        place = level_cells(self.length, level)
        local = self._local_scores(first, second)
        scores = local + _take(self.first.score, first) + _take(self.second.score, second)
        if self.composer.hard and self.is_inside:
            shares = torch.zeros_like(scores).scatter_(0, scores.argmax(0, keepdim=True), 1)
        else:
            shares = scores.softmax(0)
        self.scores[place] = (shares * scores).sum(0)
        if self.prior is not None:
            self.scores[place] += self.prior[place]
        if self.cells.is_cpu and not (self.keep or self.composer.codes_pairs):
            needed = shares if is_padding is None else shares.masked_fill(is_padding, 0)
            sums = plain = self._sparse_sums(first, second, needed)
        else:
            sums, plain, blocks = self._sums(first, second, shares)
        if self.uncoded is not None:
            self.uncoded[place] = Unit().forward(plain)
        values = run_stages(self.composer.per_cell, sums)
        if self.keep:
            self.tape[level] = blocks, values, scores, shares
        return values[-1], local

    def reverse(self, level: int, grad_cell: Tensor, grad_score: Tensor, first: Half, second: Half) -> None:
        """Take a level's gradients back through `compose`, adding to those of its pairs' halves."""
        blocks, values, level_scores, level_shares = self.tape.pop(level)
        grad_sum = reverse_stages(self.composer.per_cell, values, grad_cell)
        while blocks:
            firsts, seconds, cells, outputs = blocks.pop()
            a, b = firsts.flatten(), seconds.flatten()
            scores, shares = level_scores[:, cells], level_shares[:, cells]
            grad_share = dot(outputs[-1], grad_sum[cells]) + grad_score[cells] * scores
            grad_pair = shares * (grad_share - (shares * grad_share).sum(0) + grad_score[cells])
            grad_pair = grad_pair.flatten(0, 1)
            first.score.index_add_(0, a, grad_pair)
            second.score.index_add_(0, b, grad_pair)
            grad_local = grad_pair[..., None].to(grad_sum.dtype)
            first.key.index_add_(0, a, self.second.key.index_select(0, b).mul_(grad_local))
            second.key.index_add_(0, b, self.first.key.index_select(0, a).mul_(grad_local))

            hidden = self._first_layer(firsts, seconds)
            grad_output = shares[..., None].to(grad_sum.dtype) * grad_sum[cells]
            grad_hidden = reverse_stages(self.composer.per_pair, [hidden, *outputs], grad_output)
            grad_hidden = through_relu(grad_hidden, hidden).flatten(0, 1)
            first.hidden.index_add_(0, a, grad_hidden)
            second.hidden.index_add_(0, b, grad_hidden)

    def from_first(self, first: Half, place: slice) -> Tensor:
        """The gradient that reaches cells as first halves."""
        grad_hidden = linear(first.hidden[place], self.to_first)
        return grad_hidden.add_(linear(first.key[place], self.composer.bilinear))

    def from_second(self, second: Half, place: slice) -> Tensor:
        """The gradient that reaches cells as second halves."""
        return linear(second.hidden[place], self.to_second).add_(second.key[place])

    def _as_first(self, cells: Tensor) -> tuple[Tensor, Tensor]:
        """The `hidden` and the `key` of cells that stand first in a pair."""
        return product(cells, self.to_first, self.composer.bias), product(cells, self.composer.bilinear)

    def _local_scores(self, first: Tensor, second: Tensor) -> Tensor:
        shape = (*first.shape, self.cells.shape[1])
        if self.cells.is_cpu and self.cells.dtype == self.scores.dtype:
            # This derivative of `embedding_bag` is the inner product of rows a and b, with no copy of either.
            row_dots = torch.ops.aten._embedding_bag_per_sample_weights_backward
            a, b = self._rows(first), self._rows(second)
            return row_dots(self.first.key.flatten(0, 1), self.cells.flatten(0, 1), b, a, a, 0).view(shape)
        local = self.scores.new_empty(shape)
        for a, b, cells in self._blocks(first, second):
            local[:, cells] = _take(self.first.key, a).mul_(_take(self.second.key, b)).sum(-1)
        return local

    def _sums(self, first: Tensor, second: Tensor, shares: Tensor) -> tuple[Tensor, Tensor, list[_Block]]:
        """Each cell's weighted sum over its pairs; that without their codebook step; and blocks to keep."""
        sums = self.cells.new_empty(*shares.shape[1:], self.cells.shape[2])
        plain = torch.empty_like(sums) if self.composer.codes_pairs and not self.keep else sums
        weights, blocks = shares[..., None].to(sums.dtype), []
        for a, b, cells in self._blocks(first, second):
            _, *outputs = run_stages(self.composer.per_pair, self._first_layer(a, b))
            weigh = outputs[-1].mul if self.keep else outputs[-1].mul_
            torch.sum(weigh(weights[:, cells]), 0, out=sums[cells])
            if plain is not sums:
                plain[cells] = (outputs[-2] * weights[:, cells]).sum(0)
            if self.keep:
                blocks.append(_Block(a, b, cells, outputs))
        return sums, plain, blocks

    def _sparse_sums(self, first: Tensor, second: Tensor, shares: Tensor) -> Tensor:
        """Each cell's weighted sum over those of its pairs that have a share. Finding them would stall a GPU.

        `embedding_bag` adds rows as it gathers them: first the halves of each pair, then a cell's pairs.
        """
        _, width, batch = shares.shape
        target, pair = (shares > self.composer.negligible).flatten(1).T.nonzero().T.contiguous()
        needed = pair * (width * batch) + target
        halves = torch.stack([self._rows(first), self._rows(second + len(self.cells))], 1)
        halves, weights = halves.index_select(0, needed), shares.take(needed).to(self.cells.dtype)
        sums, table = self.cells.new_zeros(width * batch, self.cells.shape[2]), self.hidden.flatten(0, 2)
        for start in range(0, len(needed), self._block_rows):
            block = slice(start, start + self._block_rows)
            hidden = embedding_bag(halves[block], table, mode="sum").relu_()
            outputs = run_stages(self.composer.per_pair, hidden)[-1]
            low, high = int(target[start]), int(target[block][-1]) + 1
            offsets = torch.searchsorted(target[block], torch.arange(low, high))
            sums[low:high] += embedding_bag(
                torch.arange(len(outputs)), outputs, offsets, mode="sum", per_sample_weights=weights[block]
            )
        return sums.unflatten(0, (width, batch))

    def _rows(self, cells: Tensor) -> Tensor:
        """The rows of these cells, sentence by sentence, in a table whose first two axes are flattened."""
        batch = self.cells.shape[1]
        return torch.arange(batch).add(cells[..., None], alpha=batch).flatten()

    def _first_layer(self, a: Tensor, b: Tensor) -> Tensor:
        return _take(self.first.hidden, a).add_(_take(self.second.hidden, b)).relu_()

    @property
    def _block_rows(self) -> int:
        budget = CPU_BLOCK_BYTES if self.cells.is_cpu else GPU_BLOCK_BYTES
        return max(budget // self.cells[0, 0].nbytes, FEWEST_BLOCK_ROWS)

    def _blocks(self, first: Tensor, second: Tensor) -> Iterator[tuple[Tensor, Tensor, slice]]:
        """The pairs of a few neighbouring cells at a time, and the place of those within the level."""
        count = -(-first.numel() * self.cells.shape[1] // self._block_rows)
        step = -(-first.shape[1] // count)
        for start in range(0, first.shape[1], step):
            cells = slice(start, start + step)
            yield first[:, cells], second[:, cells], cells
