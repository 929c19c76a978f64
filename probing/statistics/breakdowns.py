"""Where a probe errs: its scores by label and by span length."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter
from typing import NamedTuple

from probing.records.schema import Record

# Where each band of lengths starts. Long spans are too few to be scored one length at a time.
_BANDS = (*range(1, 11), 11, 16, 21, 31)
FEWEST_SPANS = 30


class LabelScore(NamedTuple):
    """One label on the test split. Scores are percentages; one with nothing to divide by is None."""

    label: str
    gold: int
    predicted: int
    correct: int
    precision: float | None
    recall: float | None
    f1: float


def label_scores(record: Record) -> list[LabelScore]:
    """Every label that is gold or predicted for some test span, the commonest gold label first."""
    gold: Counter[str] = Counter()
    predicted: Counter[str] = Counter()
    correct: Counter[str] = Counter()
    for truth, guess, count in record.details.get("confusion", []):
        labels = record.details["labels"]
        gold[labels[truth]] += count
        predicted[labels[guess]] += count
        correct[labels[truth]] += count * (truth == guess)
    return [
        LabelScore(
            label,
            gold[label],
            predicted[label],
            correct[label],
            100 * correct[label] / predicted[label] if predicted[label] else None,
            100 * correct[label] / gold[label] if gold[label] else None,
            200 * correct[label] / (gold[label] + predicted[label]),
        )
        for label in sorted(gold | predicted, key=lambda label: (-gold[label], label))
    ]


class LengthScore(NamedTuple):
    """The test spans of `min_words` to `max_words` words. The last band has no upper end."""

    min_words: int
    max_words: int | None
    spans: int
    correct: int
    accuracy: float


def length_scores(record: Record) -> list[LengthScore]:
    """The bands of lengths, the shortest first. One with too few spans is merged with the next."""
    spans: Counter[int] = Counter()
    correct: Counter[int] = Counter()
    for words, right, total in record.details.get("by_length", []):
        band = bisect_right(_BANDS, words) - 1
        spans[band] += total
        correct[band] += right
    groups: list[list[int]] = []
    for band in sorted(+spans):
        so_far = sum(spans[own] for own in groups[-1]) if groups else FEWEST_SPANS
        left = sum(total for own, total in spans.items() if own >= band)
        if so_far < FEWEST_SPANS or (groups and left < FEWEST_SPANS):
            groups[-1].append(band)
        else:
            groups.append([band])
    ends, scores = [*(start - 1 for start in _BANDS[1:]), None], []
    for group in groups:
        total, right = (sum(counts[band] for band in group) for counts in (spans, correct))
        scores.append(LengthScore(_BANDS[group[0]], ends[group[-1]], total, right, 100 * right / total))
    return scores
