"""Paired tests between two systems scored on the same sentences, and Holm's correction."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from probing.methods.table import metric_of
from probing.records.schema import Record
from probing.statistics.intervals import resampled

ALPHA = 0.05
SMALLEST_P = 1e-12  # below this, rounding error would be reported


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
    from scipy import stats

    error = np.nanstd(differences) * np.sqrt(units / (units - 1))
    if not error:
        return SMALLEST_P if observed else 1.0
    return max(float(2 * stats.t.sf(abs(observed) / error, units - 1)), SMALLEST_P)


def seed_test(first: Sequence[float], second: Sequence[float]) -> float:
    """The two-sided p-value of Welch's t-test on two systems' scores, two or more seeds each."""
    from scipy import stats

    samples = (value for own in (first, second) for value in (np.mean(own), np.std(own, ddof=1), len(own)))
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

    def test(one: Record, other: Record) -> float | None:
        if tests.get(one.row) == "sign-flip" and one.counts and one.counts[1:] == other.counts[1:]:
            p = sign_flip_test(np.subtract(one.counts[0], other.counts[0]))
        elif {one.row, other.row} <= scores.keys() and len(one.counts[0]) == len(other.counts[0]):
            observed, units = (one.score or 0) - (other.score or 0), int(np.any(one.counts, 0).sum())
            p = bootstrap_test(observed, scores[one.row] - scores[other.row], units)
        else:
            return None
        seeds = one.seed_scores, other.seed_scores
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
