"""The bootstrap over units, which are mostly sentences: the spans of one sentence are not independent."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from probing.methods.table import metric_of
from probing.records.schema import Record, Row
from probing.tasks import Metric

RESAMPLES = 2000
_WEIGHTS_AT_ONCE = 4_000_000

Interval = tuple[float, float]


def bootstrap(metric: Metric, counts: np.ndarray) -> np.ndarray:
    """The scores of many systems on the same resamples, which do not depend on the other systems.

    Args:
        counts: (systems, the metric's counts, units).

    Returns:
        (systems, RESAMPLES), with NaN for a resample that holds no example.
    """
    systems, kinds, units = counts.shape
    stacked = counts.reshape(-1, units).astype(np.float64)
    random = np.random.RandomState(0)  # unlike default_rng, its stream is the same in every NumPy release
    step = max(1, _WEIGHTS_AT_ONCE // max(units, len(stacked)))
    scores = []
    for done in range(0, RESAMPLES, step):
        draws = random.randint(units, size=(min(step, RESAMPLES - done), units), dtype=np.int32)
        weights = np.array([np.bincount(draw, minlength=units) for draw in draws], dtype=np.float64)
        sums = (weights @ stacked.T).reshape(-1, systems, kinds)
        scores.append(np.where(sums.any(-1), metric.score(sums), np.nan))
    return np.concatenate(scores).T


def resampled(records: Iterable[Record]) -> dict[Row, np.ndarray]:
    """Each record's bootstrap scores. One with an unknown metric, or under two scored units, has none."""
    alike: dict[tuple[Metric, tuple[int, ...]], dict[Row, np.ndarray]] = defaultdict(dict)
    for record in records:
        counts = np.array(record.counts, ndmin=2)
        if (metric := metric_of(record)) and counts.any(0).sum() > 1:
            alike[metric, counts.shape][record.row] = counts
    found: dict[Row, np.ndarray] = {}
    for (metric, _), group in alike.items():
        found.update(zip(group, bootstrap(metric, np.array([*group.values()])), strict=True))
    return found


def intervals(records: Iterable[Record]) -> dict[Row, Interval]:
    """The 95% percentile interval of each record's score."""
    ends = {row: np.nanpercentile(scores, [2.5, 97.5]) for row, scores in resampled(records).items()}
    return {row: (float(low), float(high)) for row, (low, high) in ends.items()}
