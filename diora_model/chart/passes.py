"""The inside and the outside pass, forward and backward.

Both fill a cell from pairs of finished cells: two children, or a sibling and a parent. The first layer and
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

from baselines.runtime.matmul import linear, matmul
from diora_model.chart.layout import cell_count, inside_pairs, level_cells, outside_pairs
from diora_model.chart.stages import (
    Stage,
    dot,
    outer_sum,
    precise,
    reverse_stages,
    run_stages,
    through_relu,
)

# The size of one temporary. A processor's should stay in its cache; a GPU wants few, large kernels.
_CPU_BLOCK_BYTES = 1 << 20
_GPU_BLOCK_BYTES = 1 << 28
# The score of a parent that reaches into padding. It is finite, as it is multiplied by a weight of zero.
_IMPOSSIBLE = -1e30


@dataclass
class Composer:
    """The weights of one pass.

    Attributes:
        joint: the first layer (2 size, size), whose halves take the first and the second cell of a pair.
        bias: that layer's (size,).
        bilinear: the pair score's matrix (size, size).
        per_pair: what follows the first layer.
        per_cell: what follows the weighted sum over a cell's pairs.
    """

    joint: Tensor
    bias: Tensor
    bilinear: Tensor
    per_pair: Sequence[Stage]
    per_cell: Sequence[Stage]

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

    first: Tensor  # (pairs * cells,) indices
    second: Tensor
    cells: slice  # within the level
    outputs: list[Tensor]  # of the per-pair stages, each (pairs, cells, batch, size)
    scores: Tensor  # (pairs, cells, batch)
    shares: Tensor  # their softmax


def _take(table: Tensor, index: Tensor, pairs: int) -> Tensor:
    return table.index_select(0, index).unflatten(0, (pairs, -1))


class Pass:
    """One half of the chart.

    Attributes:
        cells: the finished vectors (cells, batch, size).
        scores: (cells, batch).
    """

    def __init__(
        self, composer: Composer, leaves: Tensor, first: Half | None, prior: Tensor | None, keep: bool
    ) -> None:
        self.composer, self.prior, self.keep = composer, prior, keep
        self.length, batch, size = leaves.shape
        self.cells = leaves.new_empty(cell_count(self.length), batch, size)
        self.scores = leaves.new_zeros(self.cells.shape[:2], dtype=precise(leaves.dtype))
        self.first = first or Half(torch.empty_like(self.cells), torch.empty_like(self.cells), self.scores)
        self.second = Half(torch.empty_like(self.cells), self.cells, self.scores)
        self.to_first, self.to_second = composer.joint.chunk(2)
        self.tape: dict[int, tuple[list[_Block], list[Tensor]]] = {}

    def as_first(self, cells: Tensor) -> tuple[Tensor, Tensor]:
        """The `hidden` and the `key` of cells that stand first in a pair."""
        return linear(cells, self.to_first.T, self.composer.bias), matmul(cells, self.composer.bilinear)

    def store(self, level: int, cells: Tensor) -> None:
        place = level_cells(self.length, level)
        self.cells[place] = cells
        self.second.hidden[place] = matmul(cells, self.to_second)

    def compose(self, level: int, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
        """A level's cells (cells, batch, size), and the local scores of its pairs (pairs, cells, batch)."""
        pairs, width = first.shape
        scores_here = self.scores[level_cells(self.length, level)]
        sums = self.cells.new_empty(width, *self.cells.shape[1:])
        local = self.scores.new_empty(pairs, *scores_here.shape)
        blocks = []
        for cells in self._blocks(pairs, width):
            a, b = first[:, cells].flatten(), second[:, cells].flatten()
            local[:, cells] = _take(self.first.key, a, pairs).mul_(_take(self.second.key, b, pairs)).sum(-1)
            scores = local[:, cells] + _take(self.first.score, a, pairs) + _take(self.second.score, b, pairs)
            shares = scores.softmax(0)
            scores_here[cells] = (shares * scores).sum(0)
            _, *outputs = run_stages(self.composer.per_pair, self._first_layer(a, b, pairs))
            torch.sum(outputs[-1] * shares[..., None].to(sums.dtype), 0, out=sums[cells])
            if self.keep:
                blocks.append(_Block(a, b, cells, outputs, scores, shares))
        if self.prior is not None:
            scores_here += self.prior[level_cells(self.length, level)]
        values = run_stages(self.composer.per_cell, sums)
        if self.keep:
            self.tape[level] = blocks, values
        return values[-1], local

    def reverse(self, level: int, by_cell: Tensor, by_score: Tensor, first: Half, second: Half) -> None:
        """Take a level's gradients back through `compose`, adding to those of its pairs' halves."""
        blocks, values = self.tape.pop(level)
        by_sum = reverse_stages(self.composer.per_cell, values, by_cell)
        while blocks:
            a, b, cells, outputs, scores, shares = blocks.pop()
            pairs = len(scores)
            by_share = dot(outputs[-1], by_sum[cells]) + by_score[cells] * scores
            by_pair = shares * (by_share - (shares * by_share).sum(0) + by_score[cells])
            by_pair = by_pair.flatten(0, 1)
            first.score.index_add_(0, a, by_pair)
            second.score.index_add_(0, b, by_pair)
            by_local = by_pair[..., None].to(by_sum.dtype)
            first.key.index_add_(0, a, self.second.key.index_select(0, b).mul_(by_local))
            second.key.index_add_(0, b, self.first.key.index_select(0, a).mul_(by_local))

            hidden = self._first_layer(a, b, pairs)
            by_output = shares[..., None].to(by_sum.dtype) * by_sum[cells]
            by_hidden = reverse_stages(self.composer.per_pair, [hidden, *outputs], by_output)
            by_hidden = through_relu(by_hidden, hidden).flatten(0, 1)
            first.hidden.index_add_(0, a, by_hidden)
            second.hidden.index_add_(0, b, by_hidden)

    def from_first(self, first: Half, place: slice) -> Tensor:
        """The gradient that reaches cells through `as_first`."""
        by_hidden = linear(first.hidden[place], self.to_first)
        return by_hidden.add_(linear(first.key[place], self.composer.bilinear))

    def from_second(self, second: Half, place: slice) -> Tensor:
        """The gradient that reaches cells as second halves."""
        return linear(second.hidden[place], self.to_second).add_(second.key[place])

    def _first_layer(self, a: Tensor, b: Tensor, pairs: int) -> Tensor:
        return _take(self.first.hidden, a, pairs).add_(_take(self.second.hidden, b, pairs)).relu_()

    def _blocks(self, pairs: int, width: int) -> Iterator[slice]:
        budget = _CPU_BLOCK_BYTES if self.cells.device.type == "cpu" else _GPU_BLOCK_BYTES
        count = -(-width * pairs * self.cells[0].nbytes // budget)
        step = -(-width // count)
        return (slice(start, start + step) for start in range(0, width, step))


class Passes:
    """Fills a chart, and takes gradients back through it.

    Args:
        inside: the inside pass's weights.
        outside: the outside pass's, which may be the same object; None leaves that pass out.
        lengths: the words in each sentence (batch,); None if there is no padding.
        keep: whether to keep what `backward` needs.
    """

    def __init__(
        self, inside: Composer, outside: Composer | None, lengths: Tensor | None, keep: bool
    ) -> None:
        self.composers = [inside] if outside is None or outside is inside else [inside, outside]
        self.with_outside, self.lengths, self.keep = outside is not None, lengths, keep
        self.splits: list[Tensor] = []

    def forward(self, leaves: Tensor, root: Tensor, prior: Tensor | None) -> None:
        """Fill `inside`, `splits` and `outside` from `leaves` (words, batch, size) and `root` (size,).

        `prior` (cells, batch) is added to the score of each composed cell, in both passes.
        """
        length, device = len(leaves), leaves.device
        inside = self.inside = Pass(self.composers[0], leaves, None, prior, self.keep)
        cells = leaves
        for level in range(length):
            if level:
                cells, local = inside.compose(level, *inside_pairs(length, level, device))
                self.splits.append(local)
            inside.store(level, cells)
            place = level_cells(length, level)
            inside.first.hidden[place], inside.first.key[place] = inside.as_first(cells)
        if not self.with_outside:
            return

        outside = self.outside = Pass(self.composers[-1], leaves, inside.first, prior, self.keep)
        if len(self.composers) == 2:
            outside.first = Half(*outside.as_first(inside.cells), inside.scores)
        for level in reversed(range(length)):
            if level == length - 1:
                cells = root.expand_as(leaves[:1])
            else:
                cells, _ = outside.compose(level, *outside_pairs(length, level, device))
            if self.lengths is not None:
                is_root, is_padding = self._boundaries(length, level, self.lengths)
                cells = torch.where(is_root[..., None], root, cells)
                scores = outside.scores[level_cells(length, level)]
                scores.masked_fill_(is_root, 0).masked_fill_(is_padding, _IMPOSSIBLE)
            outside.store(level, cells)

    def backward(self, by_inside: Tensor, by_score: Tensor, by_outside: Tensor | None) -> list[Tensor]:
        """The gradients of the leaves, the root and each composer's weights. It can run once."""
        inside, length = self.inside, self.inside.length
        first = inside.first.zeros()
        first.score.add_(by_score)
        second = Half(torch.zeros_like(inside.cells), by_inside.clone(), first.score)
        by_root = torch.zeros_like(inside.cells[0, 0])
        to_second, unshared = 0, []
        if by_outside is not None:
            outside = self.outside
            siblings = first if len(self.composers) == 1 else first.zeros()._replace(score=first.score)
            parents = Half(torch.zeros_like(by_outside), by_outside.clone(), torch.zeros_like(by_score))
            for level in range(length):
                place = level_cells(length, level)
                by_cell, by_own_score = outside.from_second(parents, place), parents.score[place]
                if self.lengths is not None:
                    is_root, is_padding = self._boundaries(length, level, self.lengths)
                    by_root += (by_cell * is_root[..., None]).sum((0, 1))
                    by_cell.masked_fill_((is_root | is_padding)[..., None], 0)
                    by_own_score.masked_fill_(is_root | is_padding, 0)
                if level < length - 1:
                    outside.reverse(level, by_cell, by_own_score, siblings, parents)
            by_root += by_cell.sum((0, 1))
            to_second = outer_sum(outside.cells, parents.hidden)
            if siblings is not first:
                second.key.add_(outside.from_first(siblings, slice(None)))
                to_second, unshared = 0, self._weight_gradients(outside.composer, siblings, to_second)

        for level in reversed(range(length)):
            place = level_cells(length, level)
            by_cell = inside.from_first(first, place).add_(inside.from_second(second, place))
            if level:
                inside.reverse(level, by_cell, first.score[place], first, second)
        by_second = outer_sum(inside.cells, second.hidden) + to_second
        return [by_cell, by_root, *self._weight_gradients(inside.composer, first, by_second), *unshared]

    def _weight_gradients(self, composer: Composer, first: Half, by_second: Tensor) -> list[Tensor]:
        """In the order of `Composer.weights`. The first half of a pair is always an inside cell."""
        stages = [*composer.per_pair, *composer.per_cell]
        return [
            torch.cat([outer_sum(self.inside.cells, first.hidden), by_second]),
            first.hidden.sum((0, 1)),
            outer_sum(self.inside.cells, first.key),
            *(gradient for stage in stages for gradient in stage.gradients),
        ]

    @staticmethod
    def _boundaries(length: int, level: int, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Which cells of a level span their whole sentence, and which run past it; both (cells, batch)."""
        start = torch.arange(length - level, device=lengths.device)[:, None]
        return (start == 0) & (lengths == level + 1), start + level >= lengths
