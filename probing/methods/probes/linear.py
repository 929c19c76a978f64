"""The linear probe: L2-regularised multinomial logistic regression, with its strength chosen on dev.

The objective is scikit-learn's: the mean cross-entropy plus |W|^2 / (2 C n), with a free bias.

Adam fits the small values of C for all variants at once. It stops short of the optimum at larger ones, so its
fit at the next C only shows whether they are worth trying. If so, L-BFGS fits them until dev stops gaining.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from probing.methods.probes.adam import fit_together
from probing.methods.probes.lbfgs import fit_path
from probing.methods.probes.probe import Labelled, Probe

SMALL_STRENGTHS = (0.001, 0.01)
LARGE_STRENGTHS = (0.1, 1.0, 10.0, 100.0)
# L-BFGS is slow on wider vectors, so there the trial must lower the cost by this much: half a point.
_NARROW, _WORTHWHILE = 1024, 0.005


def error_rate(probe: Probe, dev: Labelled) -> float:
    """The share of `dev` that it gets wrong."""
    return int((probe.predict(dev) != dev.labels).sum()) / len(dev.labels)


def fit_linear(
    train: Labelled,
    dev: Labelled,
    members: Sequence[Sequence[int]],
    classes: int,
    seed: int,
    cost: Callable[[Probe, Labelled], float] = error_rate,
) -> list[Probe]:
    """For each variant, the probe with the lowest cost on dev."""
    fits = fit_together(train, members, classes, (*SMALL_STRENGTHS, LARGE_STRENGTHS[0]), seed)
    return [
        _best(own, train.only(blocks), dev.only(blocks), classes, cost)
        for own, blocks in zip(fits, members, strict=True)
    ]


def _best(
    fits: Sequence[Probe],
    train: Labelled,
    dev: Labelled,
    classes: int,
    cost: Callable[[Probe, Labelled], float],
) -> Probe:
    *costs, trial = (cost(probe, dev) for probe in fits)
    lowest = min(costs)
    best = fits[costs.index(lowest)]
    narrow = sum(block.dim for block in train.blocks) <= _NARROW
    if lowest - trial >= (0 if narrow else _WORTHWHILE):
        for probe in fit_path(train, classes, LARGE_STRENGTHS):
            if (own := cost(probe, dev)) > lowest:
                break
            if own < lowest:
                best, lowest = probe, own
    return best
