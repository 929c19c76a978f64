"""Votes for spans, from trees and from the raw text, and the trees that they elect.

A sentence's votes are an array (words + 1, words + 1), indexed by a span's start and end.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import log

import numpy as np
import torch

from baselines.encoder import Sentences, Span, Spans
from diora_model.architecture import Decoding
from diora_model.decoding import decode, is_punctuation, violations
from diora_model.layout import cell_count, cell_spans

Votes = list[np.ndarray]

_BATCH_WORDS = 2000
_VIOLATION_COST = 5.0


def of_trees(sentences: Sentences, trees: Spans) -> Votes:
    """One vote for each span of a tree."""
    votes = [np.zeros((len(words) + 1,) * 2, np.float32) for words in sentences]
    for table, tree in zip(votes, trees, strict=True):
        for span in tree:
            table[span] = 1
    return votes


def weighted(*parts: tuple[float, Votes]) -> Votes:
    """The sum of several voters' votes, each times its weight."""
    weights, voters = zip(*parts, strict=True)
    return [np.tensordot(weights, tables, 1).astype(np.float32) for tables in zip(*voters, strict=True)]


def cuts_capitals(words: Sequence[str]) -> np.ndarray:
    """Which spans hold a part of a run of capitalised words, and more. A first word's capital is ignored.

    >>> cuts = cuts_capitals("to New York City today".split())
    >>> bool(cuts[0, 2]), bool(cuts[1, 3]), bool(cuts[1, 5])
    (True, False, False)
    """
    capital = np.array([place > 0 and word[:1].isupper() for place, word in enumerate(words)])
    within = np.r_[False, capital[:-1] & capital[1:], False]
    others = np.r_[0, np.cumsum(~capital)]
    return (within[:, None] | within) & (others > others[:, None])


def cut_pmi(sentences: Sentences, text: Sentences) -> Votes:
    """For each span, the positive PMI in `text` of the two pairs of words that its ends separate."""
    lowered = [[word.lower() for word in words] for words in text]
    counts = Counter(word for words in lowered for word in words)
    pairs = Counter(pair for words in lowered for pair in pairwise(words))
    total = counts.total()

    def pmi(first: str, second: str) -> float:
        if is_punctuation(first) or is_punctuation(second):
            return 0
        # Half a count on each side keeps rare pairs near zero.
        return max(0, log((pairs[first, second] + 0.5) / (counts[first] * counts[second] / total + 0.5)))

    gaps = (np.array([0, *(pmi(a.lower(), b.lower()) for a, b in pairwise(words)), 0]) for words in sentences)
    return [(gap[:, None] + gap).astype(np.float32) for gap in gaps]


def punctuation_prior(sentences: Sentences) -> torch.Tensor:
    """(cells, sentences), for sentences of one length: what a span loses in log weight by punctuation."""
    starts, ends = cell_spans(len(sentences[0]))
    against = np.stack([violations(words, starts, ends, "segments") for words in sentences], 1)
    return torch.from_numpy(-_VIOLATION_COST * against).float()


def elect(sentences: Sentences, votes: Votes) -> list[list[Span]]:
    """Each sentence's binary tree with the most votes, among those that punctuation's `segments` allow."""
    trees: dict[int, list[Span]] = {}
    for length, batch in equal_lengths(sentences):
        table = torch.from_numpy(np.stack([votes[number] for number in batch], -1))
        splits = [table.diagonal(level + 1).T.expand(level, -1, -1) for level in range(1, length)]
        unused = torch.zeros(cell_count(length), len(batch))
        words = [sentences[number] for number in batch]
        found = decode(splits, unused, [length] * len(batch), Decoding("cky", "segments"), words)
        trees.update(zip(batch, found, strict=True))
    return [trees[number] for number in range(len(sentences))]


def equal_lengths(sentences: Sentences) -> Iterator[tuple[int, list[int]]]:
    """Batches of the numbers of sentences that have one length, each with that length."""
    groups = defaultdict(list)
    for number, words in enumerate(sentences):
        groups[len(words)].append(number)
    for length, numbers in groups.items():
        size = _BATCH_WORDS // max(length, 1)
        yield from ((length, numbers[start : start + size]) for start in range(0, len(numbers), size))
