"""Poolings: one vector for a span from the vectors inside it, for all spans at once.

To add one, write a function of `Pieces` and enter it in `POOLS`. The catalogue, the flags and the tables
follow from that table. This module does not import torch until a pooling runs.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from torch import Tensor


class Pieces(NamedTuple):
    """Spans over one layer's vectors.

    Attributes:
        vectors: (units, width), the words or word pieces of all sentences, end to end.
        start, end: (spans,), half-open offsets into `vectors`.
        cls_and_eos: gives (spans, 2 * width), the [CLS] and [SEP] vectors of each span's sentence.
    """

    vectors: Tensor
    start: Tensor
    end: Tensor
    cls_and_eos: Callable[[], Tensor]


def range_means(vectors: Tensor, start: Tensor, end: Tensor) -> Tensor:
    """The mean of `vectors[start[i]:end[i]]` for each i, as (ranges, width).

    Each range is summed by itself: differences of float32 prefix sums lose digits on long texts.
    """
    import torch

    lengths = end - start
    offsets = lengths.cumsum(0) - lengths
    shift = (start - offsets).repeat_interleave(lengths)
    rows = torch.arange(len(shift), device=vectors.device) + shift
    return torch.nn.functional.embedding_bag(rows, vectors, offsets, mode="mean")


def average(spans: Pieces) -> Tensor:
    """The mean over the span."""
    return range_means(spans.vectors, spans.start, spans.end)


def maximum(spans: Pieces) -> Tensor:
    """The maximum over the span, from a sparse table: two overlapping runs of 2^k units cover any span."""
    lengths = spans.end - spans.start
    pooled = spans.vectors.new_empty(len(lengths), spans.vectors.shape[1])
    table, run = spans.vectors, 1  # table[i] is the maximum over units i to i + run
    while True:
        (now,) = ((lengths >= run) & (lengths < 2 * run)).nonzero(as_tuple=True)
        left, right = table.index_select(0, spans.start[now]), table.index_select(0, spans.end[now] - run)
        pooled.index_copy_(0, now, left.maximum(right))
        if not (lengths >= 2 * run).any():
            return pooled
        table, run = table[:-run].maximum(table[run:]), 2 * run


def heuristic(spans: Pieces) -> Tensor:
    """[first; last; first * last; first - last] (Peters et al. 2018)."""
    import torch

    first, last = spans.vectors.index_select(0, spans.start), spans.vectors.index_select(0, spans.end - 1)
    return torch.cat([first, last, first * last, first - last], dim=1)


def cls_and_eos(spans: Pieces) -> Tensor:
    """The sentence's [CLS] and [SEP] vectors."""
    return spans.cls_and_eos()


class Part(NamedTuple):
    """A pooling function. Poolings that hold the same part share its vectors.

    Attributes:
        widths: how many layer widths it gives.
        key: what its results are stored under, which must change with its code. By default a hash of that.
    """

    pool: Callable[[Pieces], Tensor]
    widths: int = 1
    key: str = ""


MAX, AVG = Part(maximum, 1, "maximum"), Part(average, 1, "average")
HEURISTIC, ENDS = Part(heuristic, 4, "heuristic"), Part(cls_and_eos, 2, "cls_and_eos")

POOLS: dict[str, tuple[Part, ...]] = {
    "max": (MAX,),
    "avg": (AVG,),
    "max+avg": (MAX, AVG),
    "heuristic": (HEURISTIC,),
    "max+heuristic": (MAX, HEURISTIC),
    "max+cls+eos": (MAX, ENDS),
}
