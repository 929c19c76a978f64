"""A finished chart, and the step that ties the hand-written passes into autograd."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from baselines.encoder import Sentences, Span
from baselines.errors import UserError
from diora_model.architecture import Decoding
from diora_model.chart.composing import Composer
from diora_model.chart.layout import cell_index
from diora_model.chart.passes import Passes
from diora_model.decoding import decode


@dataclass(frozen=True)
class Chart:
    """The cells of a batch of sentences. Spans are half-open word offsets.

    In a padded batch, the cells of a span that runs past its sentence's end mean nothing.

    Attributes:
        lengths: the words in each sentence.
        inside_cells: (cells, batch, size), in the order of `layout.cell_index`.
        inside_scores: (cells, batch).
        outside_cells: (cells, batch, size), or None if the outside pass was left out.
        splits: the local score of every split; for spans of w words, `splits[w - 2]` is
            (w - 1, spans, batch).
        uncoded: the inside and the outside cells before the codebook. They are kept under `torch.no_grad()`.
    """

    lengths: Sequence[int]
    inside_cells: Tensor
    inside_scores: Tensor
    outside_cells: Tensor | None
    splits: Sequence[Tensor]
    uncoded: tuple[Tensor, Tensor] | None

    @property
    def length(self) -> int:
        """The words in a row of the batch, padding included."""
        return len(self.splits) + 1

    def inside(self, start: int, end: int) -> Tensor:
        """The span's inside vector, (batch, size)."""
        return self.inside_cells[self._index(start, end)]

    def outside(self, start: int, end: int) -> Tensor:
        """The span's outside vector, (batch, size)."""
        return self._outside()[self._index(start, end)]

    def inside_score(self, start: int, end: int) -> Tensor:
        """The span's inside score, (batch,)."""
        return self.inside_scores[self._index(start, end)]

    def contexts(self) -> Tensor:
        """The outside vector of each word, (batch, words, size)."""
        return self._outside()[: self.length].transpose(0, 1)

    def vectors(self, spans: Sequence[Sequence[Span]], before_codebook: bool = False) -> Tensor:
        """The inside and the outside vector of each sentence's spans, (total spans, 2, size)."""
        tables = self.uncoded if before_codebook else (self.inside_cells, self._outside())
        if tables is None:
            raise UserError("cells before the codebook need a codebook, both passes and torch.no_grad()")
        places = [(self._index(*span), row) for row, own in enumerate(spans) for span in own]
        cell, row = torch.tensor(places, dtype=torch.long, device=self.inside_cells.device).view(-1, 2).T
        return torch.stack([table[cell, row] for table in tables], 1)

    def trees(
        self, decoder: str = "greedy", punctuation: str = "none", sentences: Sentences | None = None
    ) -> list[list[Span]]:
        """For each sentence, the n-1 spans of two or more words in its best tree, sorted.

        `decoder` and `punctuation` are those of `Decoding`. Punctuation needs the words, as `sentences`.
        """
        return decode(
            self.splits, self.inside_scores, self.lengths, Decoding(decoder, punctuation), sentences
        )

    def _index(self, start: int, end: int) -> int:
        if not 0 <= start < end <= self.length:
            raise UserError(
                f"span ({start}, {end}) does not fit {self.length} words; spans are half-open word offsets"
            )
        return cell_index(self.length, end - start - 1, start)

    def _outside(self) -> Tensor:
        if self.outside_cells is None:
            raise UserError("this chart was filled with outside=False")
        return self.outside_cells


def fill_chart(
    leaves: Tensor,
    root: Tensor,
    inside: Composer,
    outside: Composer | None,
    lengths: Sequence[int],
    prior: Tensor | None,
    advance: Callable[[float], object] | None = None,
) -> Chart:
    """Run the passes over `leaves` (words, batch, size), with `root` (size,) as the outermost context."""
    padded = min(lengths) < len(leaves)
    on_device = torch.tensor(lengths, device=leaves.device) if padded else None
    passes = Passes(inside, outside, on_device, torch.is_grad_enabled(), advance)
    weights = [weight for composer in passes.composers for weight in composer.weights]
    inside_cells, inside_scores, outside_cells = _Differentiable.apply(passes, prior, leaves, root, *weights)
    return Chart(lengths, inside_cells, inside_scores, outside_cells, passes.splits, passes.uncoded)


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, passes: Passes, prior: Tensor | None, leaves: Tensor, root: Tensor, *weights: Tensor
    ) -> Any:
        passes.forward(leaves, root, prior)
        ctx.passes = passes
        # Aliases are returned: the tensors that `ctx` holds must not come to hold `ctx` in turn.
        outside = passes.outside.cells.detach() if passes.with_outside else None
        return passes.inside.cells.detach(), passes.inside.scores.detach(), outside

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *gradients: Any) -> Any:
        passes, ctx.passes = ctx.passes, None
        if passes is None:
            raise RuntimeError("a chart takes one backward pass; add the losses up, or fill it again")
        return None, None, *passes.backward(*gradients)
