"""The brackets that are clustered, and the gold labels that they are scored against."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from baselines.encoder import Span
from baselines.errors import Inapplicable
from probing.corpora.types import SPLITS, Dataset, Sentence
from probing.vectors.spans import SpanSet

MAX10_WORDS = 10
NO_LABEL = -1


def sentences_of(dataset: Dataset, setting: str, split: str) -> list[Sentence]:
    """The sentences of a split, or of `all`. `max10` drops punctuation and keeps those of 1 to 10 words."""
    sentences = [s for name in (SPLITS if split == "all" else [split]) for s in getattr(dataset, name)]
    if setting == "full":
        return sentences
    if not has_tags(sentences):
        raise Inapplicable("max10 finds punctuation by its tags, and this corpus has no tags")
    stripped = (sentence.without_tags(dataset.punctuation) for sentence in sentences)
    return [sentence for sentence in stripped if 1 <= len(sentence.words) <= MAX10_WORDS]


def has_tags(sentences: Sequence[Sentence]) -> bool:
    """Whether punctuation can be told from words."""
    return any(any(sentence.tags) for sentence in sentences)


class Brackets:
    """The binary trees of some sentences, beside their unbinarized gold phrases.

    Attributes:
        spans: the brackets, n-1 for a sentence of n words.
        labels: the gold labels, sorted.
        right: (brackets, labels), true for every label of a bracket's unary chain.
        innermost: (brackets,), the last of those labels; `NO_LABEL` for a bracket that is no gold phrase.
        predicted, gold: (sentences,), the counts of brackets and of labelled gold phrases.
    """

    def __init__(self, sentences: Sequence[Sentence], trees: Sequence[Sequence[Span]]) -> None:
        self.sentences = sentences
        self.spans = SpanSet.over(sentences, [sorted(tree) for tree in trees])
        phrases = [sentence.phrases() for sentence in sentences]
        self.labels = sorted({label for own in phrases for *_, label in own})
        self.predicted = np.array([len(tree) for tree in trees], dtype=np.int64)
        self.gold = np.array([len(own) for own in phrases], dtype=np.int64)

        place = {label: number for number, label in enumerate(self.labels)}
        chains = defaultdict(list)
        for number, sentence in enumerate(sentences):
            for start, end, label in sentence.spans:
                if end - start > 1:
                    chains[number, start, end].append(place[label])
        self.right = np.zeros((len(self.spans), len(self.labels)), dtype=bool)
        self.innermost = np.full(len(self.spans), NO_LABEL)
        for bracket, (number, start, end) in enumerate(self.spans.index.tolist()):
            if chain := chains.get((number, start, end)):
                self.right[bracket, chain] = True
                self.innermost[bracket] = chain[-1]

    def votes(self, cluster: np.ndarray, k: int) -> np.ndarray:
        """(k, labels): how many brackets of each cluster have each gold label."""
        bracket, label = self.right.nonzero()
        width = len(self.labels)
        return np.bincount(cluster[bracket] * width + label, minlength=k * width).reshape(k, width)

    def name_clusters(self, cluster: np.ndarray, k: int) -> list[str]:
        """Each cluster's most common gold label, ties going by alphabet; "" if it holds no gold phrase."""
        return [self.labels[votes.argmax()] if votes.any() else "" for votes in self.votes(cluster, k)]

    def hits(self, cluster: np.ndarray, names: Sequence[str]) -> np.ndarray:
        """(brackets,): whether the name of a bracket's cluster is one of its gold labels."""
        place = {label: number for number, label in enumerate(self.labels)}
        guess = np.array([place.get(name, NO_LABEL) for name in names])[cluster]
        return self.right[np.arange(len(guess)), guess] & (guess != NO_LABEL)

    def f1(self, hits: np.ndarray) -> float:
        """Labelled F1 over the corpus, in percent."""
        return float(200 * hits.sum() / (self.predicted.sum() + self.gold.sum()))
