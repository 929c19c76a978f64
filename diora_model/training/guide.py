"""Trees that a model is to learn besides its own loss."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from torch import Tensor

from baselines.encoder import Sentences, Span, Spans
from baselines.runtime.files import digest, file_digest
from diora_model.chart.filled import Chart
from diora_model.chart.layout import cell_index
from diora_model.chart.stages import dot
from diora_model.model import Diora


class Guide:
    """A binary tree for every training sentence. Sentences that differ in case alone share the last one.

    Args:
        weight: of the loss on these trees.
        note: where they come from, for the checkpoint's record.
        start: the checkpoint whose weights training starts from.
    """

    def __init__(
        self, sentences: Sentences, trees: Spans, weight: float, note: str, start: Path | None
    ) -> None:
        self.weight, self.note, self.start = weight, note, start
        self.trees = {tuple(map(str.lower, own)): tree for own, tree in zip(sentences, trees, strict=True)}
        self.fingerprint = digest(trees, weight, start and file_digest(start))


def split_loss(model: Diora, chart: Chart, trees: Spans) -> Tensor:
    """The mean, over the trees' spans of three or more words, of the cross-entropy of each span's split."""
    places = [(row, *node) for row, tree in enumerate(trees) for node in _nodes(tree)]
    row, start, middle, end = torch.tensor(places, device=chart.inside_cells.device).T[..., None]
    every = start + torch.arange(1, chart.length, device=start.device)
    split = torch.minimum(every, end - 1)
    left, right = (
        cell_index(chart.length, split - start - 1, start),
        cell_index(chart.length, end - split - 1, split),
    )
    cells = chart.inside_cells.to(model.inside.bilinear.dtype)
    keys = cells @ (model.inside.bilinear * model.architecture.sharpness)
    scores = dot(keys[left, row], cells[right, row])
    scores = scores + chart.inside_scores[left, row] + chart.inside_scores[right, row]
    return -scores.masked_fill(every >= end, -torch.inf).log_softmax(1).gather(1, middle - start - 1).mean()


def _nodes(tree: Sequence[Span]) -> Iterator[tuple[int, int, int]]:
    """(start, split, end) of each span that has a choice of split. Its left child comes just before it."""
    before = (-1, -1)
    for start, end in sorted(tree):
        if end - start > 2:
            yield start, before[1] if before[0] == start else start + 1, end
        before = start, end
