"""Intervals and paired tests. They resample units, mostly sentences, whose spans are not independent."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from math import hypot
from statistics import fmean
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from diora_model.shipped import CHECKPOINTS, NEEDS_CODEBOOK
from probing.encoders.families import is_control
from probing.methods.table import metric_of
from probing.records.schema import Record, Row
from probing.statistics.selection import sign, sweep_setup
from probing.tasks import Metric

ALPHA = 0.05
SMALLEST_P = 1e-12  # below this, rounding error would be reported
RESAMPLES = 2000
WEIGHTS_AT_ONCE = 4_000_000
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
    step = max(1, WEIGHTS_AT_ONCE // max(units, len(stacked)))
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


def percentile_interval(scores: np.ndarray, units: int) -> Interval:
    """The central 95% of bootstrap scores.

    Resamples of units that are all right, or all wrong, cannot differ. Those get Clopper and Pearson's bound.
    """
    low, high = np.nanpercentile(scores, [2.5, 97.5]).tolist()
    bound = 100 * (ALPHA / 2) ** (1 / units)
    return {(100, 100): (bound, high), (0, 0): (low, 100 - bound)}.get((low, high), (low, high))


def intervals(records: Sequence[Record]) -> dict[Row, Interval]:
    """The 95% interval of each record's expected score, over units and over any seeds that it averages.

    The two are independent, so each arm of the percentile interval and the seeds' margin add in quadrature.
    """
    scores, found = resampled(records), {}
    for record in (record for record in records if record.row in scores):
        low, high = percentile_interval(scores[record.row], int(np.array(record.counts).any(0).sum()))
        if record.row.folds and 0 <= (record.score or 0) <= 100:
            low, high = max(low, 0.0), min(high, 100.0)
        if margin := seed_margin(record.seed_scores):
            mean = fmean(record.seed_scores)
            low, high = mean - hypot(mean - low, margin), mean + hypot(high - mean, margin)
        found[record.row] = low, high
    return found


def sign_flip_test(differences: np.ndarray) -> float:
    """The two-sided p-value of the paired randomization test, over all ways to swap the systems' sentences.

    The differences are whole numbers, so the distribution of their randomly signed sum is had exactly, from
    its characteristic function. Sampling swaps could not reach the p-values that 180 corrections need.

    Args:
        differences: (sentences,) one system's correct count less the other's.

    >>> round(sign_flip_test(np.array([1, 2, 1, 0])), 6)
    0.25
    """
    observed = abs(int(differences.sum()))
    if observed == 0:
        return 1.0
    sizes, counts = np.unique(np.abs(differences).astype(np.int64), return_counts=True)
    # By Hoeffding's inequality, less than 1e-13 of the mass lies over 8 deviations out.
    reach = int(8 * np.sqrt(counts @ sizes**2)) + 1
    if observed >= reach:
        return SMALLEST_P
    period = 1 << (2 * reach).bit_length()
    angles = 2 * np.pi / period * np.arange(period // 2 + 1)
    mass = np.fft.irfft(np.prod(np.cos(np.outer(sizes, angles)) ** counts[:, None], axis=0), period)
    return float(np.clip(2 * mass[observed:reach].sum(), SMALLEST_P, 1.0))


def bootstrap_test(observed: float, differences: np.ndarray, units: int) -> float:
    """The two-sided p-value of a difference, against its standard error in a paired bootstrap.

    Counting resamples could not reach the small p-values that many corrections need, so Student's t is used.
    """
    error = np.nanstd(differences) * np.sqrt(units / (units - 1))
    if not error:
        return SMALLEST_P if observed else 1.0
    return max(float(2 * stdtr(units - 1, -abs(observed) / error)), SMALLEST_P)


def seed_test(first: Sequence[float], second: Sequence[float]) -> float:
    """The two-sided p-value of Welch's t-test on two systems' scores, two or more seeds each."""
    from scipy import stats

    samples = (value for s in (first, second) for value in (np.mean(s), np.std(s, ddof=1), len(s)))
    p = stats.ttest_ind_from_stats(*samples, equal_var=False).pvalue
    return max(float(np.nan_to_num(p, nan=1)), SMALLEST_P)  # NaN if all the scores are equal


def paired_p(pairs: Sequence[tuple[Record, Record]]) -> list[float | None]:
    """For each pair, the p-value of its metric's test; None unless both were scored on the same examples.

    The seed moves k-means about as much as the choice of sentences does. So where scores are means over
    seeds, a difference must hold over both, and gets the larger of the two p-values.
    """
    records = {record.row: record for pair in pairs for record in pair}
    tests = {row: metric.test for row, record in records.items() if (metric := metric_of(record))}
    # The exact test takes the examples to be independent, which those of cross-validation are not.
    tests |= {row: "bootstrap" for row in tests if row.folds}
    scores = resampled(records[row] for row, test in tests.items() if test == "bootstrap")

    def test(first: Record, second: Record) -> float | None:
        if tests.get(first.row) == "sign-flip" and first.counts and first.counts[1:] == second.counts[1:]:
            p = sign_flip_test(np.subtract(first.counts[0], second.counts[0]))
        elif {first.row, second.row} <= scores.keys() and len(first.counts[0]) == len(second.counts[0]):
            observed, units = (first.score or 0) - (second.score or 0), int(np.any(first.counts, 0).sum())
            p = bootstrap_test(observed, scores[first.row] - scores[second.row], units)
        else:
            return None
        seeds = first.seed_scores, second.seed_scores
        return max(p, seed_test(*seeds)) if min(map(len, seeds)) > 1 else p

    return [test(*pair) for pair in pairs]


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusted p-values: rejecting those under alpha risks any false rejection at most alpha of the time.

    statsmodels gives the same, but runs the garbage collector in each call, which is slow beside a model.

    >>> holm([0.01, 0.04, 0.03])
    [0.03, 0.06, 0.06]
    """
    steps = np.maximum.accumulate(np.sort(p_values) * np.arange(len(p_values), 0, -1))
    return np.minimum(steps, 1)[np.argsort(np.argsort(p_values))].tolist()


def training_scores(row: Row) -> tuple[float, ...]:
    """The row's score for each training seed of its checkpoint's recipe, where that was measured."""
    if (shipped := CHECKPOINTS.get(row.model)) is None:
        return ()
    measured = replace(row.setup, task="") == replace(sweep_setup("cluster", "wsj-sample"), split="test")
    return tuple(shipped.seed_f1.get(row.encoder, ())) if measured else ()


class Gap(NamedTuple):
    """A paired test between two records."""

    first: Record
    second: Record
    p: float
    p_holm: float

    @property
    def difference(self) -> float:
        """The first score less the second."""
        return (self.first.score or 0) - (self.second.score or 0)

    @property
    def verdict(self) -> str:
        """Whether `first` ranks `above` or `below`; `tied` if the difference is not significant."""
        side = "above" if sign(self.first) * self.difference > 0 else "below"
        return side if self.p_holm < ALPHA else "tied"

    @property
    def training_seeds(self) -> str:
        """Whether a gap between two DIORA checkpoints `holds` over training seeds, by Welch's test.

        Otherwise `within spread` or `not measured`; and "" unless they are two trained checkpoints.
        """
        rows = self.first.row, self.second.row
        trained = (row for row in rows if row.encoder in NEEDS_CODEBOOK and not is_control(row.encoder))
        if len({(row.model, NEEDS_CODEBOOK[row.encoder]) for row in trained}) < 2:
            return ""
        first, second = map(training_scores, rows)
        if min(len(first), len(second)) < 2:
            return "not measured"
        same_way = (fmean(first) > fmean(second)) == (self.difference > 0)
        return "holds" if same_way and seed_test(first, second) < ALPHA else "within spread"

    @property
    def claim(self) -> str:
        """The verdict, or `unsettled` if another training run of the two checkpoints might reverse it."""
        return self.verdict if self.verdict == "tied" or self.training_seeds in ("", "holds") else "unsettled"


def gaps(pairs: Iterable[tuple[Record, Record]]) -> list[Gap]:
    """Test the pairs that can be tested, and correct for their number."""
    pairs = list(pairs)
    tested = [(*pair, p) for pair, p in zip(pairs, paired_p(pairs), strict=True) if p is not None]
    return [Gap(*test, p) for test, p in zip(tested, holm([p for *_, p in tested]), strict=True)]
