"""Annotated passages as a tagger's examples, and what is fitted on them: finder, labeller and control."""

from __future__ import annotations

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from baselines.encoder import Span
from baselines.errors import UserError
from probing.classifier.answers import Answering
from probing.classifier.finder import Finder, compatible, fit_finder
from probing.classifier.span_scores import FoundPhrases
from probing.classifier.tagging import Linear, Tag, Tagged, in_characters, span_vectors
from probing.corpora.passages import Passage
from probing.corpora.types import parents_first
from probing.methods.solvers import Labelled
from probing.methods.solvers.logistic import Logistic
from probing.vectors.matrix import Matrix

# The log of the probability of a label that training lacked.
LEAST_LOG = -10.0
# What fewer than this share of the phrases do, such as lie inside another, is taken for a slip.
_RARE = 0.01
_FEWEST_PHRASES = 10

log = logging.getLogger(__name__)


class Example(NamedTuple):
    """A sentence, split as `tag` would split it, with the phrases that can be learned, in word offsets."""

    passage: int
    words: tuple[str, ...]
    offsets: list[Span]
    spans: dict[Span, int]


class TrainingSet:
    """Labelled passages as examples, and what their phrases are like.

    Attributes:
        fine, depth: as in `Finding`.
        widest: the most words in a span that is scored.
        limits: the values of `Finding.longest` that are tried.
    """

    def __init__(self, passages: Sequence[Passage]) -> None:
        self.passages = passages
        self.labels = sorted({label for passage in passages for *_, label in passage.gold})
        total = sum(len(passage.gold) for passage in passages)
        # The annotation splits words at its edges. New text has no annotation, so they must not help here.
        self.fine, self.examples = False, self._split(fine=False)
        if self.count(self.examples) < (1 - _RARE) * total:
            finer = self._split(fine=True)
            if self.count(finer) > self.count(self.examples):
                self.fine, self.examples = True, finer
        if (count := self.count(self.examples)) < _FEWEST_PHRASES:
            raise UserError(
                f"--find needs {_FEWEST_PHRASES} phrases of whole words, and has {count}. Add examples"
            )
        widths = [end - start for example in self.examples for start, end in example.spans]
        usual, most = np.percentile(widths, [95, 99], method="higher").tolist()
        self.widest = min(max(widths), 2 * most) + 2
        self.limits = sorted({self.widest, self.widest - 2, most, usual}, reverse=True)
        self.depth = 1
        # Crossing phrases cannot both be found at any depth.
        kept, at_any_depth = self._learnable(1), self.count(self._learnable(self.widest))
        while self.count(kept) < (1 - _RARE) * at_any_depth:
            self.depth += 1
            kept = self._learnable(self.depth)
        self.examples = kept
        if self.count(kept) < (1 - 3 * _RARE) * total:
            cause = "start or end inside a word, cross another, or are far longer than the rest"
            log.warning("%s of %s phrases cannot be found: they %s", total - self.count(kept), total, cause)

    @staticmethod
    def count(examples: Sequence[Example]) -> int:
        """How many phrases they have."""
        return sum(len(example.spans) for example in examples)

    def _split(self, fine: bool) -> list[Example]:
        examples, number_of = [], {label: number for number, label in enumerate(self.labels)}
        for number, passage in enumerate(self.passages):
            for words, offsets in passage.sentences(fine):
                starts, ends = ({span[side]: n + side for n, span in enumerate(offsets)} for side in (0, 1))
                whole = (span for span in passage.gold if span[0] in starts and span[1] in ends)
                spans = {(starts[start], ends[end]): number_of[label] for start, end, label in whole}
                examples.append(Example(number, words, offsets, spans))
        return examples

    def _learnable(self, depth: int) -> list[Example]:
        """The examples without the phrases that are too long, too deep inside others, or cross them."""

        def spans_of(example: Example) -> dict[Span, int]:
            short = sorted(
                (span for span in example.spans if span[1] - span[0] <= self.widest), key=parents_first
            )
            return {span: example.spans[span] for span in compatible(short, len(example.words), depth)}

        return [example._replace(spans=spans_of(example)) for example in self.examples]

    def fit_finder(self, examples: Sequence[Example], states: Tensor, C: float) -> Finder:
        """The finder of some examples, given their word states."""
        return fit_finder(states, *sentences_and_spans(examples), self.widest, self.depth > 1, C)

    def fit_labellers(self, examples: Sequence[Example], states: Tensor, Cs: Sequence[float]) -> list[Linear]:
        """At each C, the logistic regression from the examples' `span_vectors` to their labels."""
        vectors, gold = span_vectors(states, *sentences_and_spans(examples)), labels_of(examples)
        deviation, mean = torch.std_mean(vectors, 0, correction=0)
        # A phrase's mean counts twice as much as its first and last word. One C suits any number of layers.
        deviation *= (
            torch.tensor([1, 2, 2]).repeat_interleave(states.shape[1]) * (states.shape[1] / 768) ** 0.5
        )
        deviation.masked_fill_(deviation < 1e-5, 1)
        if len(gold.unique()) < 2:
            bias = torch.where(torch.arange(len(self.labels)) == gold[:1].sum(), 0, LEAST_LOG)
            fitted = [(torch.zeros(len(bias), len(mean)), bias)] * len(Cs)
        else:
            blocks = []
            for part in vectors.sub_(mean).div_(deviation).split(1024, 1):
                blocks.append(Matrix(len(part), part.shape[1], part.device))
                blocks[-1].write(0, part)
            (probes,) = Logistic(Labelled(blocks, gold), [range(len(blocks))], len(self.labels)).fit(Cs)
            fitted = [(torch.cat(list(probe.weights), 1), probe.bias.clamp(min=-30)) for probe in probes]
        return [Linear(mean.numpy(), deviation.numpy(), w.numpy(), b.numpy()) for w, b in fitted]

    def found(
        self,
        examples: Sequence[Example],
        tags: Sequence[list[Tag]],
        units: np.ndarray,
        folds: int,
        passages: Sequence[Passage] = (),
    ) -> FoundPhrases:
        """The examples' tags, which are in word offsets, beside the gold phrases of their passages.

        Args:
            passages: those that the examples are of, if not the training set's.
        """
        passages = passages or self.passages
        tagged = {example.passage: Tagged(passages[example.passage], [], []) for example in examples}
        for (number, _, offsets, _), some in zip(examples, tags, strict=True):
            tagged[number].tags.extend(in_characters(some, offsets))
        phrases = list(map(Answering(self.labels).phrases, tagged.values()))
        return FoundPhrases(
            [item.passage for item in tagged.values()], phrases, units[list(tagged)].tolist(), folds
        )

    def lookup(self, examples: Sequence[Example]) -> Callable[[Sequence[str]], list[Tag]]:
        """The control: it finds the examples' phrases, the longest first, each with its commonest label."""
        seen: dict[tuple[str, ...], Counter[int]] = defaultdict(Counter)
        for example in examples:
            for (start, end), label in example.spans.items():
                seen[tuple(example.words)[start:end]][label] += 1
        certain = np.eye(len(self.labels))

        def tag(words: Sequence[str]) -> list[Tag]:
            plain, size = tuple(words), len(words)
            spans = ((i, i + width) for width in range(self.widest, 0, -1) for i in range(size - width + 1))
            kept = compatible((span for span in spans if plain[slice(*span)] in seen), size, self.depth)
            return [Tag(i, j, certain[seen[plain[i:j]].most_common(1)[0][0]]) for i, j in kept]

        return tag


def sentences_and_spans(examples: Sequence[Example]) -> tuple[list[tuple[str, ...]], list[list[Span]]]:
    """The examples as the finder takes them."""
    return [example.words for example in examples], [list(example.spans) for example in examples]


def word_flags(examples: Sequence[Example], flags: np.ndarray) -> Tensor:
    """(words,): each example's flag, for each of its words."""
    return torch.from_numpy(flags.repeat([len(example.words) for example in examples]))


def labels_of(examples: Sequence[Example]) -> Tensor:
    """(phrases,): the position of each one's label."""
    return torch.tensor([label for example in examples for label in example.spans.values()], dtype=torch.long)
