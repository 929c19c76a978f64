"""95% intervals, by bootstrap over sentences: the spans of one sentence are not independent."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from probing.records.schema import Record, Row

RESAMPLES = 2000
_WEIGHTS_AT_ONCE = 4_000_000

Interval = tuple[float, float]


def bootstrap(correct: np.ndarray, total: np.ndarray) -> np.ndarray:
    """Percentile intervals of sum(correct) / sum(total), for many systems on the same resamples.

    The sums are of whole numbers, so an interval depends neither on the machine nor on the other systems.

    Args:
        correct: (systems, sentences) counts.
        total: (systems, sentences) counts.

    Returns:
        (systems, 2), the low and high ends.

    >>> bootstrap(np.array([[1, 2, 3]]), np.array([[2, 4, 6]])).tolist()
    [[0.5, 0.5]]
    """
    systems, sentences = correct.shape
    counts = np.concatenate([correct, total]).astype(np.float64)
    random = np.random.RandomState(0)  # unlike default_rng, its stream is the same in every NumPy release
    step = max(1, _WEIGHTS_AT_ONCE // sentences)
    ratios = []
    for done in range(0, RESAMPLES, step):
        draws = random.randint(sentences, size=(min(step, RESAMPLES - done), sentences), dtype=np.int32)
        weights = np.array([np.bincount(draw, minlength=sentences) for draw in draws], dtype=np.float64)
        sums = counts @ weights.T
        ratios.append(sums[:systems] / np.where(sums[systems:] > 0, sums[systems:], np.nan))
    return np.nanpercentile(np.concatenate(ratios, axis=1), [2.5, 97.5], axis=1).T


def intervals(records: Iterable[Record]) -> dict[Row, Interval]:
    """The interval of each probe's test accuracy and each clustering's mean F1, in percent.

    A record with fewer than two scored sentences has none.
    """
    by_size = defaultdict(list)
    for record in records:
        total = record.counts[1] if record.counts else []
        if len(total) - total.count(0) > 1:
            by_size[len(total)].append(record)
    found = {}
    for group in by_size.values():
        ends = bootstrap(
            np.array([record.counts[0] for record in group]),
            np.array([record.counts[1] for record in group]),
        )
        for record, (low, high) in zip(group, ends.tolist(), strict=True):
            scale = 200 if record.row.method == "cluster" else 100  # F1 counts each match twice
            found[record.row] = (scale * low, scale * high)
    return found
