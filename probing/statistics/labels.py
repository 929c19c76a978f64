"""Precision, recall and F1 of each label, from a probe's confusion counts."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from probing.records.schema import Record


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
