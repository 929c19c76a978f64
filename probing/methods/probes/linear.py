"""The linear probe: L2-regularised multinomial logistic regression, with its strength chosen on dev.

The objective is scikit-learn's: the mean cross-entropy plus |W|^2 / (2 C n), with a free bias.

Adam fits the usual C for all variants at once. The search goes down from there, or else up, until dev stops
gaining. A short trial shows whether the next value is worth a full fit. Adam stops short of the optimum at
large C, so L-BFGS makes the full fits there. Adam's trial cannot see what collinear vectors gain from a large
C, so they always go to L-BFGS.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import chain, takewhile, zip_longest

from probing.methods.probes.adam import FINISH, FULL, START, TRIAL, Effort, Fit, fit_together
from probing.methods.probes.lbfgs import fit_path, is_collinear
from probing.methods.probes.probe import Labelled, Probe

USUAL_STRENGTH = 0.01
SMALL_STRENGTHS = (1e-3, 1e-4, 1e-5, 1e-6, 1e-7)
LARGE_STRENGTHS = (0.1, 1.0, 10.0, 100.0)
# Each of these is tried only if the one before it is the best.
_LARGER_STRENGTHS = (1e3, 1e4, 1e5, 1e6, 1e7)
# A trial of a small C is finished if its cost is within this of the lowest: a fifth of a point.
_UNFINISHED = 0.002
# L-BFGS is slow, so a trial must lower the cost by a margin: a third of a point, or half a point on wide
# vectors. Narrow ones with few values in all need none.
_MARGIN, _WIDE_MARGIN = 0.003, 0.005
_NARROW, _FEW_VALUES = 1024, 10**7
# Above this error rate, so many examples lie near a boundary that a full fit can end 0.2 points off.
_MANY_ERRORS = 0.08


def error_rate(probe: Probe, dev: Labelled) -> float:
    """The share of `dev` that it gets wrong."""
    return int((probe.predict(dev) != dev.labels).sum()) / len(dev.labels)


def needs_finishing(probe: Probe, dev: Labelled) -> bool:
    """Whether a full fit at the usual C must go on for longer."""
    return probe.strength == USUAL_STRENGTH and error_rate(probe, dev) > _MANY_ERRORS


def fit_linear(
    train: Labelled,
    dev: Labelled,
    members: Sequence[Sequence[int]],
    classes: int,
    seed: int,
    cost: Callable[[Probe, Labelled], float] = error_rate,
) -> list[Probe]:
    """For each variant, the probe with the lowest cost on dev."""
    best: dict[int, Probe] = {}
    lowest = dict.fromkeys(range(len(members)), math.inf)

    def cost_of(v: int, probe: Probe) -> float:
        return cost(probe, dev.only(members[v]))

    def is_no_worse(v: int, probe: Probe) -> bool:
        return cost_of(v, probe) <= lowest[v]

    def fit(starts: Mapping[int, Probe | None], strength: float, effort: Effort) -> dict[int, Probe]:
        fits = [Fit(members[v], strength, start) for v, start in starts.items()]
        return dict(
            zip(starts, fit_together(train, fits, classes, effort, seed) if fits else (), strict=True)
        )

    def keep_better(probes: Mapping[int, Probe]) -> dict[int, Probe]:
        better = {v: own for v, probe in probes.items() if (own := cost_of(v, probe)) < lowest[v]}
        lowest.update(better)
        best.update(kept := {v: probes[v] for v in better})
        return kept

    def climb(v: int, start: Probe, is_promising: Callable[[Probe], bool]) -> None:
        further = takewhile(lambda strength: best[v].strength == strength / 10, _LARGER_STRENGTHS)
        strengths = chain(LARGE_STRENGTHS, further)
        for probe in fit_path(train.only(members[v]), classes, strengths, start, is_promising):
            keep_better({v: probe})

    trials = fit(dict.fromkeys(lowest), SMALL_STRENGTHS[0], START)
    keep_better(fit(trials, USUAL_STRENGTH, FULL))
    for strength, smaller in zip_longest(SMALL_STRENGTHS, SMALL_STRENGTHS[1:]):
        close = {v: trial for v, trial in trials.items() if cost_of(v, trial) < lowest[v] + _UNFINISHED}
        better = keep_better(fit(close, strength, FINISH))
        trials = fit(better, smaller, TRIAL) if smaller else {}
    rough = {v: probe for v, probe in best.items() if needs_finishing(probe, dev.only(members[v]))}
    for v, probe in fit(rough, USUAL_STRENGTH, FINISH).items():
        best[v], lowest[v] = probe, cost_of(v, probe)
    collinear = [v for v in lowest if is_collinear(train.only(members[v]))]
    for v in collinear:
        climb(v, best[v], lambda probe: True)
    rising = {
        v: probe for v, probe in best.items() if probe.strength == USUAL_STRENGTH and v not in collinear
    }
    for v, trial in fit(rising, LARGE_STRENGTHS[0], TRIAL).items():
        if lowest[v] - cost_of(v, trial) >= _margin(train.only(members[v])):
            climb(v, trial, partial(is_no_worse, v))
    return [best[v] for v in lowest]


def _margin(train: Labelled) -> float:
    if train.width > _NARROW:
        return _WIDE_MARGIN
    return 0 if train.width * len(train.labels) <= _FEW_VALUES else _MARGIN
