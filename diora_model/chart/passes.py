"""The inside and the outside pass over a whole chart, forward and backward."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from diora_model.chart.composing import Composer, Half, Pass
from diora_model.chart.layout import cell_index, inside_pairs, level_cells, outside_pairs
from diora_model.chart.stages import outer_sum

# The score of a parent that reaches into padding. It is finite, as it is multiplied by a weight of zero.
_IMPOSSIBLE = -1e30


class Passes:
    """Fills a chart, and takes gradients back through it.

    Args:
        inside: the inside pass's weights.
        outside: the outside pass's, which may be the same object; None leaves that pass out.
        lengths: the words in each sentence (batch,); None if there is no padding.
        keep: whether to keep what `backward` needs.
        advance: called after each level, with its share of all the pairs to compose.
    """

    def __init__(
        self,
        inside: Composer,
        outside: Composer | None,
        lengths: Tensor | None,
        keep: bool,
        advance: Callable[[float], object] | None = None,
    ) -> None:
        self.composers = [inside] if outside is None or outside is inside else [inside, outside]
        self.with_outside, self.lengths, self.keep = outside is not None, lengths, keep
        self.advance = advance
        self.splits: list[Tensor] = []
        self.uncoded: tuple[Tensor, Tensor] | None = None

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
                self._report(length, level * (length - level))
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
                self._report(length, (length - level - 1) * (length - level))
            if self.lengths is not None:
                is_root, is_padding = self._boundaries(length, level, self.lengths)
                cells = torch.where(is_root[..., None], root, cells)
                scores = outside.scores[level_cells(length, level)]
                scores.masked_fill_(is_root, 0).masked_fill_(is_padding, _IMPOSSIBLE)
            outside.store(level, cells)

        if inside.uncoded is not None and outside.uncoded is not None:
            inside.uncoded[:length] = leaves
            rows = torch.arange(leaves.shape[1], device=device)
            levels = torch.full_like(rows, length - 1) if self.lengths is None else self.lengths - 1
            outside.uncoded[cell_index(length, levels, torch.zeros_like(rows)), rows] = root
            self.uncoded = inside.uncoded, outside.uncoded

    def backward(self, by_inside: Tensor, by_score: Tensor, by_outside: Tensor | None) -> list[Tensor]:
        """The gradients of the leaves, the root and each composer's weights. It can run once."""
        inside, length = self.inside, self.inside.length
        first = inside.first.zeros()
        first.score.add_(by_score)
        second = Half(torch.zeros_like(inside.cells), by_inside.clone(), first.score)
        by_root = torch.zeros_like(inside.cells[0, 0])
        to_second, unshared = torch.zeros_like(inside.to_second), []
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
            by_weight = outer_sum(outside.cells, parents.hidden)
            if siblings is first:
                to_second = by_weight
            else:
                second.key.add_(outside.from_first(siblings, slice(None)))
                unshared = self._weight_gradients(outside.composer, siblings, by_weight)

        for level in reversed(range(length)):
            place = level_cells(length, level)
            by_cell = inside.from_first(first, place).add_(inside.from_second(second, place))
            if level:
                inside.reverse(level, by_cell, first.score[place], first, second)
        by_second = outer_sum(inside.cells, second.hidden) + to_second
        return [by_cell, by_root, *self._weight_gradients(inside.composer, first, by_second), *unshared]

    def _report(self, length: int, pairs: int) -> None:
        if self.advance:
            self.advance(pairs / ((length**3 - length) / (2 if self.with_outside else 6)))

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
