"""From a chart's split scores to binary trees."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch

from baselines.encoder import Sentences, Span
from baselines.errors import UserError
from diora_model.architecture import Decoding
from diora_model.chart.layout import cell_index, cell_spans, inside_pairs, level_cells
from diora_model.punctuation import objections

# More than any difference between two trees' scores, yet small enough for float64 to keep those.
_OBJECTION_COST = 1e7


def decode(
    local: Sequence[torch.Tensor],
    inside_scores: torch.Tensor,
    lengths: Sequence[int],
    decoding: Decoding,
    sentences: Sentences | None,
) -> list[list[Span]]:
    """Each sentence's best tree by CKY, from a `Chart`'s scores, as its sorted spans of two or more words."""
    length, cpu = len(local) + 1, torch.device("cpu")
    splits = [scores.cpu().numpy().astype(np.float64) for scores in local]
    inside = inside_scores.detach().cpu().numpy()
    best = np.zeros(inside.shape)
    if decoding.punctuation != "none":
        if sentences is None or [len(words) for words in sentences] != list(lengths):
            raise UserError("to decode with punctuation, give the words of each of the chart's sentences")
        starts, ends = cell_spans(length)
        for row, words in enumerate(sentences):
            own = ends <= len(words)
            best[own, row] = -_OBJECTION_COST * objections(
                words, starts[own], ends[own], decoding.punctuation
            )

    choices = np.zeros(inside.shape, dtype=np.int64)
    for level, scores in enumerate(splits, 1):
        left, right = (index.numpy() for index in inside_pairs(length, level, cpu))
        if decoding.decoder == "greedy":
            # The best split of every cell costs nothing, so that without objections it is the one taken.
            scores += inside[left] + inside[right]
            scores -= scores.max(0)
        scores += best[left] + best[right]
        choices[level_cells(length, level)] = scores.argmax(0)
        best[level_cells(length, level)] += scores.max(0)
    return [_follow(own, length, words) for own, words in zip(choices.T, lengths, strict=True)]


def _follow(choices: Sequence[int], length: int, words: int) -> list[Span]:
    spans, waiting = [], [(0, words)]
    while waiting:
        start, end = waiting.pop()
        if end - start > 1:
            spans.append((start, end))
            middle = start + 1 + int(choices[cell_index(length, end - start - 1, start)])
            waiting += [(start, middle), (middle, end)]
    return sorted(spans)
