"""The bootstrap over units, which are mostly sentences: the spans of one sentence are not independent."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from math import hypot
from statistics import fmean

import numpy as np
from scipy.special import stdtrit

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


def widened(scores: np.ndarray, folds: int) -> np.ndarray:
    """Bootstrap scores (..., RESAMPLES), spread out if they are of cross-validation with that many folds.

    Each fold's examples trained the others' classifiers, so their errors are not independent. The correction
    of Nadeau and Bengio (2003) multiplies the variance by 1 + K / (K - 1).
    """
    if not folds:
        return scores
    centre = np.nanmean(scores, -1, keepdims=True)
    return centre + (scores - centre) * np.sqrt(1 + folds / (folds - 1))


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
    return {row: widened(scores, row.folds) for row, scores in found.items()}


def seed_margin(scores: Sequence[float]) -> float:
    """Half the width of Student's 95% interval for the mean over seeds; 0 for a single seed."""
    if len(scores) < 2:
        return 0.0
    return float(stdtrit(len(scores) - 1, 0.975) * np.std(scores, ddof=1) / np.sqrt(len(scores)))


def intervals(records: Sequence[Record]) -> dict[Row, Interval]:
    """The 95% interval of each record's expected score, over units and over any seeds that it averages.

    The two are independent, so each arm of the percentile interval and the seeds' margin add in quadrature.
    """
    scores, found = resampled(records), {}
    for record in (record for record in records if record.row in scores):
        low, high = np.nanpercentile(scores[record.row], [2.5, 97.5]).tolist()
        if record.row.folds and 0 <= (record.score or 0) <= 100:
            low, high = max(low, 0.0), min(high, 100.0)
        if margin := seed_margin(record.seed_scores):
            mean = fmean(record.seed_scores)
            low, high = mean - hypot(mean - low, margin), mean + hypot(high - mean, margin)
        found[record.row] = low, high
    return found
