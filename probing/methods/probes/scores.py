"""A probe's predictions, scored and counted up for the record."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

from probing.records.schema import ProbeDetails
from probing.tasks import Examples


def macro_f1(gold: np.ndarray, predicted: np.ndarray) -> float:
    """The mean F1 of the labels that occur in `gold`, in percent."""
    size = max(gold.max(), predicted.max()) + 1
    right, true, guessed = (
        np.bincount(x, minlength=size) for x in (gold[gold == predicted], gold, predicted)
    )
    return float(np.mean(200 * right[true > 0] / (true + guessed)[true > 0]))


def count_details(
    examples: Examples, labels: Sequence[str], gold: np.ndarray, predicted: np.ndarray
) -> ProbeDetails:
    """The counts by label and by length, for label numbers (examples,)."""
    right = gold == predicted
    lengths = [end - start for *_, (_, start, end) in (item.spans for item in examples.items)]
    total, correct = np.bincount(lengths), np.bincount(lengths, right)
    pairs = Counter(zip(gold.tolist(), predicted.tolist(), strict=True))
    return ProbeDetails(
        labels=list(labels),
        confusion=[(*pair, count) for pair, count in sorted(pairs.items())],
        by_length=[(int(n), int(correct[n]), int(total[n])) for n in np.flatnonzero(total)],
    )
