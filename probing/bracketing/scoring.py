"""Scores a parser's brackets and the branching baselines, once a convention has said which brackets count."""

from __future__ import annotations

import operator
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

from probing.bracketing.brackets import Tally
from probing.corpora.types import LabelledSpan

SameLabel = Callable[[str, str], bool]


@dataclass(frozen=True)
class Bracketing:
    """The brackets that count in one sentence, over the `length` words that count."""

    length: int
    gold: Sequence[LabelledSpan]
    predicted: Sequence[LabelledSpan]


@dataclass(frozen=True)
class Matching:
    """How a convention counts.

    Attributes:
        repeats: whether a unary chain is several brackets even when labels are ignored.
        whole_sentence: whether a baseline's bracket over the whole sentence counts.
    """

    same_label: SameLabel = operator.eq
    repeats: bool = False
    whole_sentence: bool = True


@dataclass(frozen=True)
class Score:
    """A row of the output, in percent. All but `sentence_f1` are over the corpus."""

    precision: float
    recall: float
    f1: float
    sentence_f1: float
    recall_by_label: dict[str, float]


def _random_chance(start: int, end: int, length: int) -> float:
    """The chance of a span in a tree that splits every bracket at a uniformly random point.

    That is the same as cutting the gaps between words in random order, and a span appears when the gaps
    at its edges are cut before all those inside it.
    """
    words, edges = end - start, (start > 0) + (end < length)
    return (1, 1 / words, 2 / (words * (words + 1)))[edges]


# The chance that a span of two or more words is in the baseline's tree.
_BASELINES: dict[str, Callable[[int, int, int], float]] = {
    "left-branching": lambda start, end, length: start == 0,
    "right-branching": lambda start, end, length: end == length,
    "random-branching": _random_chance,
}

# A sentence's tally, and the credit for each of its gold brackets.
_Outcome = tuple[Tally, Sequence[float]]


def score_all(sentences: Sequence[Bracketing], matching: Matching) -> dict[str, Score]:
    """The rows `labelled` and `unlabelled`, and an unlabelled one for each baseline."""
    outcomes = {
        "labelled": [_labelled(sentence, matching.same_label) for sentence in sentences],
        "unlabelled": [_unlabelled(sentence, matching) for sentence in sentences],
    }
    for name, chance in _BASELINES.items():
        outcomes[name] = [_baseline(sentence, matching, chance) for sentence in sentences]
    return {name: _score(sentences, row) for name, row in outcomes.items()}


def label_counts(sentences: Sequence[Bracketing]) -> dict[str, int]:
    """How many gold brackets each label has, commonest first."""
    return dict(Counter(label for sentence in sentences for _, _, label in sentence.gold).most_common())


def found(sentence: Bracketing, same_label: SameLabel) -> list[bool]:
    """Whether each gold bracket has a match. A predicted bracket matches at most one."""
    unused = defaultdict(list)
    for start, end, label in sentence.predicted:
        unused[start, end].append(label)
    result = []
    for start, end, label in sentence.gold:
        match = next((other for other in unused[start, end] if same_label(label, other)), None)
        if match is not None:
            unused[start, end].remove(match)
        result.append(match is not None)
    return result


def _labelled(sentence: Bracketing, same_label: SameLabel) -> _Outcome:
    credit = found(sentence, same_label)
    return Tally(sum(credit), len(sentence.gold), len(sentence.predicted)), credit


def _spans(brackets: Sequence[LabelledSpan], matching: Matching) -> Counter[tuple[int, int]]:
    spans = [(start, end) for start, end, _ in brackets]
    return Counter(spans if matching.repeats else dict.fromkeys(spans, 1))


def _unlabelled(sentence: Bracketing, matching: Matching) -> _Outcome:
    gold, predicted = _spans(sentence.gold, matching), _spans(sentence.predicted, matching)
    tally = Tally((gold & predicted).total(), gold.total(), predicted.total())
    return tally, [(start, end) in predicted for start, end, _ in sentence.gold]


def _baseline(sentence: Bracketing, matching: Matching, chance: Callable[[int, int, int], float]) -> _Outcome:
    """Every binary tree has as many brackets, so the expected scores follow from the expected matches."""
    length, gold = sentence.length, _spans(sentence.gold, matching)
    credit = {(start, end): chance(start, end, length) if end - start > 1 else 0 for start, end in gold}
    predicted = max(0, length - (1 if matching.whole_sentence else 2))
    tally = Tally(sum(credit.values()), gold.total(), predicted)
    return tally, [credit[start, end] for start, end, _ in sentence.gold]


def _score(sentences: Sequence[Bracketing], outcomes: Sequence[_Outcome]) -> Score:
    credits = defaultdict(list)
    for sentence, (_, credit) in zip(sentences, outcomes, strict=True):
        for (_, _, label), value in zip(sentence.gold, credit, strict=True):
            credits[label].append(value)
    total = sum((tally for tally, _ in outcomes), Tally())
    by_label = {label: 100 * fmean(values) for label, values in credits.items()}
    return Score(total.precision, total.recall, total.f1, fmean(tally.f1 for tally, _ in outcomes), by_label)
