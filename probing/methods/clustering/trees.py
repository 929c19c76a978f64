"""The binary trees whose brackets are clustered: gold, or induced by an encoder that parses."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from baselines.encoder import Span
from baselines.runtime.tensor_files import read_tensors, write_tensors
from probing.bracketing.binarize import binarize
from probing.corpora.types import Sentence, any_cross
from probing.encoders.checks import EncoderError
from probing.vectors.source import VectorSource
from probing.vectors.spans import SpanSet, by_sentence


def gold_trees(sentences: Sequence[Sentence], direction: Any) -> list[list[Span]]:
    """The gold trees, binarized to the `right` or `left`."""
    return [sorted(binarize(sentence, direction)) for sentence in sentences]


def induced_trees(sentences: Sequence[Sentence], parser: Any, source: VectorSource) -> list[list[Span]]:
    """`parser.trees` of each sentence, kept in the cache."""
    trees: list[list[Span]] = []
    for chunk in SpanSet.over(sentences, [[] for _ in sentences]).chunks:
        path = source.path(parser, chunk, "trees")
        if (kept := read_tensors(path, ["brackets"])) is None:
            parsed = [sorted((i, j) for i, j in tree) for tree in parser.trees(chunk.sentences)]
            lengths = [len(words) for words in chunk.sentences]
            if len(parsed) != len(lengths) or not all(map(_is_binary_tree, parsed, lengths)):
                raise EncoderError("trees() must give, for n words, the n-1 brackets of a binary tree")
            kept = {"brackets": torch.from_numpy(SpanSet(chunk.sentences, parsed).index)}
            write_tensors(path, kept)
        trees += by_sentence(kept["brackets"].tolist(), len(chunk.sentences))
    return trees


def _is_binary_tree(tree: Sequence[Span], words: int) -> bool:
    """n-1 distinct spans of two or more words, none crossing another, can only be a binary tree."""
    inside = all(start >= 0 and start + 2 <= end <= words for start, end in tree)
    return inside and not any_cross(tree) and len(tree) == len(set(tree)) == words - 1
