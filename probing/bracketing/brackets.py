"""Bracket precision, recall and F1, and the unlabelled F1 of the unsupervised-parsing literature."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

from baselines.encoder import Span
from probing.corpora.types import Sentence, kept_before


@dataclass(frozen=True)
class Tally:
    """How many brackets matched, out of how many. Tallies add up, and their scores are percentages.

    >>> (Tally(matched=1, gold=1, predicted=2) + Tally(matched=2, gold=3, predicted=6)).f1
    50.0
    """

    matched: float = 0
    gold: int = 0
    predicted: int = 0

    def __add__(self, other: Tally) -> Tally:
        return Tally(self.matched + other.matched, self.gold + other.gold, self.predicted + other.predicted)

    @property
    def precision(self) -> float:
        """The share of predicted brackets that are right."""
        return 100 * self.matched / self.predicted if self.predicted else 0.0

    @property
    def recall(self) -> float:
        """The share of gold brackets that were found."""
        return 100 * self.matched / self.gold if self.gold else 0.0

    @property
    def f1(self) -> float:
        """Their harmonic mean; 100 where there was nothing to find and nothing was predicted."""
        brackets = self.gold + self.predicted
        return 200 * self.matched / brackets if brackets else 100.0


def is_trivial(start: int, end: int, length: int) -> bool:
    """Whether a span is one that every tree has: at most a word, or the whole sentence."""
    return end - start < 2 or end - start == length


def unlabelled_f1(
    gold: Sequence[Sentence], predicted: Sequence[Sequence[Span]], punctuation: frozenset[str]
) -> float:
    """Unlabelled F1 in percent, as work on unsupervised parsing reports it.

    Punctuation, one-word spans and the whole sentence are dropped, and F1 is averaged over sentences.
    As in the evaluation of the compound PCFG (Kim, Dyer and Rush, 2019), a sentence with fewer than two
    words left is skipped, one where neither side has a span left scores 100, and one where only one side
    has any scores 0. With no sentence to score the result is 0.

    Args:
        gold: the sentences, whose tags say which words are punctuation.
        predicted: for each sentence, half-open spans over all its words, punctuation included.
        punctuation: the tags to drop.

    >>> gold = Sentence(tuple("abcd."), tuple("WWWW."), ((0, 5, "S"), (0, 2, "NP"), (2, 4, "VP")))
    >>> unlabelled_f1([gold], [[(0, 5), (1, 5), (2, 5), (3, 5)]], frozenset("."))
    50.0
    """
    scores = []
    for sentence, spans in zip(gold, predicted, strict=True):
        offsets = kept_before(tag not in punctuation for tag in sentence.tags)
        if offsets[-1] >= 2:
            wanted = _nontrivial(((i, j) for i, j, _ in sentence.spans), offsets)
            found = _nontrivial(spans, offsets)
            scores.append(Tally(len(wanted & found), len(wanted), len(found)).f1)
    return fmean(scores) if scores else 0.0


def _nontrivial(spans: Iterable[Span], offsets: list[int]) -> set[Span]:
    moved = ((offsets[start], offsets[end]) for start, end in spans)
    return {span for span in moved if not is_trivial(*span, offsets[-1])}
