"""Paired tests between two systems scored on the same sentences, and Holm's correction."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy.special import stdtr

from probing.records.schema import Record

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


def seed_test(first: Sequence[float], second: Sequence[float]) -> float:
    """The two-sided p-value of Welch's t-test on two systems' scores, two or more seeds each."""
    gap = abs(np.mean(first) - np.mean(second))
    one, other = (np.var(scores, ddof=1) / len(scores) for scores in (first, second))
    if one + other == 0:
        return SMALLEST_P if gap else 1.0
    freedom = (one + other) ** 2 / (one**2 / (len(first) - 1) + other**2 / (len(second) - 1))
    return max(float(2 * stdtr(freedom, -gap / np.sqrt(one + other))), SMALLEST_P)


def paired_p(first: Record, second: Record) -> float | None:
    """The p-value for "these two score alike", or None unless both were scored on the same spans.

    The seed moves k-means about as much as the choice of sentences does, so a gap between two clusterings
    must hold over both: it gets the larger of the two p-values.
    """
    if not first.counts or first.counts[1:] != second.counts[1:]:
        return None
    p = sign_flip_test(np.subtract(first.counts[0], second.counts[0]))
    if len(first.seed_scores) > 1 and len(second.seed_scores) > 1:
        return max(p, seed_test(first.seed_scores, second.seed_scores))
    return p


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusted p-values: rejecting those under alpha risks any false rejection at most alpha of the time.

    >>> holm([0.01, 0.04, 0.03])
    [0.03, 0.06, 0.06]
    """
    adjusted, floor = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        floor = max(floor, min(1.0, (len(p_values) - rank) * p_values[index]))
        adjusted[index] = floor
    return adjusted
