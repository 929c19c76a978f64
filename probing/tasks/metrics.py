"""Metrics as data: what each counts, and how summed counts become a score."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np


@dataclass(frozen=True)
class Metric:
    """A score that is a function of sums over examples, so that any resample of sentences has one too.

    Attributes:
        name: in files. A probe's columns are `dev_NAME` and `test_NAME`.
        title: for people.
        score: from summed counts (..., k) to scores (...).
        count: from gold and predicted values (examples,) to counts (examples, k >= 2). Its third argument
            is the labels: the values are positions in that list, or plain numbers if it is empty.
        test: the paired test. `sign-flip` is exact, and needs a score that is proportional to the first
            count, over totals that are the same for all systems. `bootstrap` fits any metric.
    """

    name: str
    title: str
    score: Callable[[np.ndarray], np.ndarray]
    count: Callable[[np.ndarray, np.ndarray, Sequence[str]], np.ndarray] | None = None
    higher_is_better: bool = True
    test: Literal["bootstrap", "sign-flip"] = "bootstrap"

    def counts(self, gold: np.ndarray, predicted: np.ndarray, labels: Sequence[str] = ()) -> np.ndarray:
        """(examples, k)."""
        assert self.count, f"{self.name} is counted by its method"
        return np.asarray(self.count(gold, predicted, labels))

    def of(self, gold: np.ndarray, predicted: np.ndarray, labels: Sequence[str] = ()) -> float:
        """The score of these predictions.

        >>> ACCURACY.of(np.array([0, 1, 1, 2]), np.array([0, 1, 2, 2]))
        75.0
        """
        return float(self.score(self.counts(gold, predicted, labels).sum(0)))


def _percent(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """0 where there is nothing to divide by."""
    return 100 * part / np.where(whole > 0, whole, np.inf)


def _label_counts(gold: np.ndarray, predicted: np.ndarray, labels: Sequence[str]) -> np.ndarray:
    """Whether each label is right, gold and predicted: (examples, 3 * labels)."""
    is_gold, is_predicted = (values[:, None] == np.arange(len(labels)) for values in (gold, predicted))
    return np.hstack([is_gold & is_predicted, is_gold, is_predicted])


def _macro_f1(sums: np.ndarray) -> np.ndarray:
    right, gold, predicted = np.split(sums, 3, axis=-1)
    return _percent(2 * right, gold + predicted).sum(-1) / np.maximum((gold > 0).sum(-1), 1)


def _pearson(sums: np.ndarray) -> np.ndarray:
    n, x, y, xx, yy, xy = np.moveaxis(sums, -1, 0)
    across, down = (n * square - total**2 for total, square in ((x, xx), (y, yy)))
    # A constant's variance is rounding error, which must not pass for a signal.
    varies = (across > 1e-13 * n * xx) & (down > 1e-13 * n * yy)
    return _percent(n * xy - x * y, np.sqrt(np.where(varies, across * down, 0)))


def f1_of(label: str) -> Metric:
    """The F1 of one label against all others."""

    def count(gold: np.ndarray, predicted: np.ndarray, labels: Sequence[str]) -> np.ndarray:
        is_label = np.array(labels) == label
        return np.stack([is_label[gold] & is_label[predicted], 1 * is_label[gold] + is_label[predicted]], 1)

    return Metric("f1", f"F1 of {label}", lambda sums: _percent(2 * sums[..., 0], sums[..., 1]), count)


ACCURACY = Metric(
    "accuracy",
    "accuracy",
    lambda sums: _percent(sums[..., 0], sums[..., 1]),
    lambda gold, predicted, labels: np.stack([gold == predicted, np.ones_like(gold)], 1),
    test="sign-flip",
)
# The mean is over the labels that are gold in the examples that are scored.
MACRO_F1 = Metric("macro_f1", "macro-F1", _macro_f1, _label_counts)
# Its counts are the brackets with a right label, and the predicted brackets plus the gold phrases.
LABELLED_F1 = Metric(
    "labelled_f1", "labelled F1", lambda sums: _percent(2 * sums[..., 0], sums[..., 1]), test="sign-flip"
)
PEARSON = Metric(
    "pearson",
    "Pearson's r × 100",
    _pearson,
    lambda x, y, labels: np.stack([np.ones_like(x), x, y, x * x, y * y, x * y], 1),
)
