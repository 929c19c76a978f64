"""From passages to their labelled phrases: word states, the finder's spans, and a label for each."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Annotated, NamedTuple, TypeVar

import msgspec
import numpy as np
import torch
from torch import Tensor

from baselines.backbone import Backbone, PooledEncoder
from baselines.encoder import PhraseEncoder, Sentences, Span, Spans, checked_vectors
from baselines.pooling import range_means
from baselines.runtime.devices import linear, return_freed_memory
from baselines.runtime.progress import progress
from probing.classifier.finder import Finder, cells_of, lengths_of, likeliest_spans, marginals
from probing.corpora.passages import Passage
from probing.corpora.types import parents_first
from probing.embedding.text import Phrase, TextEncoder, by_sentence

BATCH_WORDS = 6000
Item = TypeVar("Item")


class Finding(msgspec.Struct, frozen=True):
    """How a classifier finds phrases.

    Attributes:
        layers: whose states it reads, side by side. None, if its encoder has no layers.
        strength: the finder's C.
        threshold: the least probability of a phrase with its label.
        longest: the most words in a phrase.
        depth: the most phrases that one word lies in. Above 1, phrases nest.
        fine: whether raw text is also split at hyphens and the like.
    """

    layers: tuple[int, ...]
    strength: float
    threshold: float
    longest: int
    depth: Annotated[int, msgspec.Meta(ge=1)]
    fine: bool


class Linear(NamedTuple):
    """The logits of a vector x are `weights @ ((x - mean) / deviation) + bias`."""

    mean: np.ndarray
    deviation: np.ndarray
    weights: np.ndarray
    bias: np.ndarray

    def logits(self, vectors: Tensor) -> Tensor:
        """(vectors, labels)."""
        mean, deviation, weights, bias = map(torch.from_numpy, self)
        return linear((vectors - mean) / deviation, weights) + bias


class Tag(NamedTuple):
    """A phrase that was found.

    Attributes:
        start, end: in its passage's text.
        chances: for each label, the probability that the span is a phrase and has that label.
    """

    start: int
    end: int
    chances: np.ndarray


class Tagged(NamedTuple):
    """A passage, its phrases with the outer ones first, and each sentence's word offsets as (words, 2)."""

    passage: Passage
    tags: list[Tag]
    sentences: list[np.ndarray]


class WordStates:
    """An encoder's vector of each word in its sentence: of some layers, or else of the word as a span."""

    def __init__(self, encoder: TextEncoder, layers: Sequence[int]) -> None:
        backbone = encoder.storage()
        self._layers: Sequence[PhraseEncoder] = [encoder]
        if layers and isinstance(backbone, Backbone):
            self._layers = [PooledEncoder(backbone, "mean", "avg", [layer]) for layer in layers]
        self.widths = [layer.dim for layer in self._layers]

    def __call__(self, sentences: Sentences) -> Tensor:
        """(words, the sum of `widths`) on the CPU, with the sentences end to end."""
        states, row = torch.empty(sum(map(len, sentences)), sum(self.widths)), 0
        for batch in progress(list(batches(sentences, len)), label="word states", unit="batch"):
            spans, size = [[(n, n + 1) for n in range(len(words))] for words in batch], sum(map(len, batch))
            for layer, part in zip(self._layers, states[row : row + size].split(self.widths, 1), strict=True):
                part.copy_(checked_vectors(layer, batch, spans))
            row += size
        return states


def batches(items: Iterable[Item], words: Callable[[Item], int]) -> Iterator[list[Item]]:
    """Runs of items with about `BATCH_WORDS` words each."""
    batch, size = [], 0
    for item in items:
        batch.append(item)
        if (size := size + words(item)) >= BATCH_WORDS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def span_vectors(states: Tensor, sentences: Sentences, spans: Spans) -> Tensor:
    """(spans, 3 * dim): the mean of each span's word states, its first, and its last."""
    first, further = cells_of(sentences, spans)
    last = first + further
    return torch.cat([range_means(states, first, last + 1), states[first], states[last]], 1)


def word_tags(
    states: Tensor, sentences: Sentences, found: Sequence[dict[Span, float]], labeller: Linear
) -> list[list[Tag]]:
    """For each sentence, a `Tag` in word offsets for each of the finder's spans."""
    rows = iter(labeller.logits(span_vectors(states, sentences, list(map(list, found)))).softmax(1).numpy())
    return [[Tag(*span, chance * next(rows)) for span, chance in spans.items()] for spans in found]


@dataclass(frozen=True)
class Tagger:
    """The parts of a classifier that was fitted with `--find`."""

    states: WordStates
    finding: Finding
    finder: Finder
    labeller: Linear

    def tag(self, passages: Iterable[Passage]) -> Iterator[Tagged]:
        """Each passage with its phrases, in order. It reads only a batch ahead, also within one passage."""
        waiting: deque[Tagged] = deque()

        def sentences() -> Iterator[tuple[Tagged, tuple[str, ...], list[Span]]]:
            for passage in passages:
                waiting.append(tagged := Tagged(passage, [], []))
                yield from ((tagged, *sentence) for sentence in passage.sentences(self.finding.fine))

        for batch in chain(batches(sentences(), lambda item: len(item[1])), [[]]):
            found = self.tag_words([words for _, words, _ in batch]) if batch else []
            for (tagged, _, offsets), tags in zip(batch, found, strict=True):
                tagged.tags.extend(in_characters(tags, offsets))
                tagged.sentences.append(np.array(offsets, np.int32))
            return_freed_memory()
            # The last passage may go on in the next batch.
            while len(waiting) > bool(batch):
                yield waiting.popleft()

    def tag_words(self, sentences: Sentences, states: Tensor | None = None) -> list[list[Tag]]:
        """The phrases of each sentence, in word offsets. `states` are the words', if they are at hand."""
        states, finding = self.states(sentences) if states is None else states, self.finding
        chances, _ = marginals(
            self.finder.logits(states, sentences), lengths_of(sentences), finding.depth > 1
        )
        found = word_tags(
            states, sentences, likeliest_spans(chances, sentences, finding.depth), self.labeller
        )
        kept = (passing(tags, finding.threshold, finding.longest) for tags in found)
        return [sorted(tags, key=lambda tag: parents_first(tag[:2])) for tags in kept]

    def vectors(self, phrases: Sequence[Phrase]) -> Iterator[np.ndarray]:
        """What the labeller reads of given phrases, in order and a batch at a time."""
        parts = list(batches(by_sentence(phrases), lambda run: len(run[0].words)))
        for batch in progress(parts, label="vectors", unit="batch"):
            sentences, spans = [run[0].words for run in batch], [[item.span for item in run] for run in batch]
            yield span_vectors(self.states(sentences), sentences, spans).numpy()


def in_characters(tags: Iterable[Tag], offsets: Sequence[Span]) -> list[Tag]:
    """Tags of words as tags of characters, given each word's offsets."""
    return [Tag(offsets[start][0], offsets[end - 1][1], chances) for start, end, chances in tags]


def passing(tags: Iterable[Tag], threshold: float, longest: int) -> list[Tag]:
    """Those of the tags, in word offsets, that are likely enough and short enough."""
    return [tag for tag in tags if tag.chances.max() >= threshold and tag.end - tag.start <= longest]
