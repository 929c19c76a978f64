"""The binary trees whose brackets are clustered: gold, or induced by an encoder that parses."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from baselines.encoder import Span
from baselines.runtime.tensor_files import read_tensors, write_tensors
from probing.corpora.types import Sentence
from probing.encoders.checks import EncoderError
from probing.metrics.binarize import binarize
from probing.vectors.source import VectorSource
from probing.vectors.spans import SpanSet


def gold_trees(sentences: Sequence[Sentence], direction: Any) -> list[list[Span]]:
    """The gold trees, binarized to the `right` or `left`."""
    return [sorted(binarize(sentence, direction)) for sentence in sentences]


def induced_trees(sentences: Sequence[Sentence], parser: Any, source: VectorSource) -> list[list[Span]]:
    """`parser.trees` of each sentence, kept in the cache."""
    trees: list[list[Span]] = []
    for chunk in SpanSet.over(sentences, [[] for _ in sentences]).chunks:
        path = source.path(parser, chunk, "trees")
        if (kept := read_tensors(path, ["brackets"])) is None:
            parsed = [sorted(tree) for tree in parser.trees(chunk.sentences)]
            if [len(set(tree)) for tree in parsed] != [len(words) - 1 for words in chunk.sentences]:
                raise EncoderError(f"{type(parser).__name__}.trees must give n-1 brackets for n words")
            kept = {"brackets": torch.from_numpy(SpanSet(chunk.sentences, parsed).index)}
            write_tensors(path, kept)
        own: list[list[Span]] = [[] for _ in chunk.sentences]
        for number, start, end in kept["brackets"].tolist():
            own[number].append((start, end))
        trees += own
    return trees
