"""A probe's predictions, scored and counted up for the record."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

from probing.records.schema import ProbeDetails
from probing.vectors.spans import SpanSet


def accuracy(gold: np.ndarray, predicted: np.ndarray) -> float:
    """In percent."""
    return float(100 * (gold == predicted).mean())


def macro_f1(gold: np.ndarray, predicted: np.ndarray) -> float:
    """The mean F1 of the labels that occur in `gold`, in percent."""
    size = max(gold.max(), predicted.max()) + 1
    right, true, guessed = (
        np.bincount(x, minlength=size) for x in (gold[gold == predicted], gold, predicted)
    )
    return float(np.mean(200 * right[true > 0] / (true + guessed)[true > 0]))


def count_details(
    spans: SpanSet, labels: Sequence[str], gold: np.ndarray, predicted: np.ndarray
) -> ProbeDetails:
    """The counts from which tables and intervals are made, for label numbers (spans,)."""
    right = gold == predicted
    lengths = spans.index[:, 2] - spans.index[:, 1]
    total, correct = np.bincount(lengths), np.bincount(lengths, right)
    pairs = Counter(zip(gold.tolist(), predicted.tolist(), strict=True))
    return ProbeDetails(
        labels=list(labels),
        confusion=[[*pair, count] for pair, count in sorted(pairs.items())],
        by_length=[[int(n), int(correct[n]), int(total[n])] for n in np.flatnonzero(total)],
        sentence_correct=spans.per_sentence(right).tolist(),
        sentence_total=[len(own) for own in spans.spans],
    )
