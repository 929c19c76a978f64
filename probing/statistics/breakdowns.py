"""Where a probe errs: its scores by label and by span length."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter
from typing import NamedTuple

from probing.records.schema import Record

# Where each band of lengths starts. Long spans are too few to be scored one length at a time.
_BANDS = (*range(1, 11), 11, 16, 21, 31)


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
    """Every band of lengths that holds a test span, the shortest first."""
    spans: Counter[int] = Counter()
    correct: Counter[int] = Counter()
    for words, right, total in record.details.get("by_length", []):
        band = bisect_right(_BANDS, words) - 1
        spans[band] += total
        correct[band] += right
    ends = [*(start - 1 for start in _BANDS[1:]), None]
    return [
        LengthScore(_BANDS[band], ends[band], spans[band], correct[band], 100 * correct[band] / spans[band])
        for band in sorted(+spans)
    ]
