"""Folds, and choices that are made without the fold that scores them.

The inner folds of one outer fold are the other outer folds. So a fit that leaves out two folds serves both,
and K folds need K (K + 1) / 2 fits instead of K * K.
"""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold
from torch import Tensor

from baselines.errors import Inapplicable
from baselines.runtime.files import digest
from baselines.runtime.progress import progress
from probing.corpora.types import Sentence
from probing.methods.table import FEWEST_FOLDS, MOST_FOLDED
from probing.tasks import Examples, Metric

# From the positions of training and held-out examples to logits (candidates, classes, held-out examples).
Learner = Callable[[np.ndarray, np.ndarray], Tensor]


@dataclass(frozen=True)
class Trial:
    """How one candidate did.

    Attributes:
        predicted: (examples,), each from the fit that left out its fold.
        merits: for each outer fold, the score on its inner folds; and last, the score of `predicted`. Each is
            signed so that higher is better, and paired with the log-likelihood, which breaks ties.
    """

    predicted: np.ndarray
    merits: list[tuple[float, float]]


def grouped(examples: Examples, sentences: Sequence[Sentence], seed: int) -> Examples:
    """The examples with a unit for each group, or else for each text in any letter case.

    The units' order is drawn from the seed, and does not depend on the order of the sentences.
    """
    keys = [digest(seed, one.group or [word.casefold() for word in one.words]) for one in sentences]
    _, units = np.unique([keys[unit] for unit in examples.units], return_inverse=True)
    return replace(examples, units=units.tolist())


def units_of(examples: Examples) -> np.ndarray:
    """(examples,): each one's unit."""
    return np.array([examples.units[item.spans[0][0]] for item in examples.items], dtype=np.int64)


class Folds:
    """Stratified folds that keep each unit whole.

    Attributes:
        gold: (examples,), positions in `labels`.
        fold: (examples,), each one's outer fold.
    """

    def __init__(self, examples: Examples, count: int, metric: Metric) -> None:
        self.examples, self.count, self.metric = examples, count, metric
        self._units = units_of(examples)
        names, self.gold = np.unique([str(item.target) for item in examples.items], return_inverse=True)
        self.labels: list[str] = names.tolist()
        if len(self.gold) > MOST_FOLDED:
            raise Inapplicable(
                f"cross-validation takes at most {MOST_FOLDED:,} examples, not {len(self.gold):,}",
                "Leave out --folds to use one split",
            )
        if (most := max(self._spread.values(), default=0)) < count:
            raise Inapplicable(
                f"{count} folds need a label that occurs in {count} texts or groups, and the most is {most}",
                f"Add examples, or give --folds {most}" if most >= FEWEST_FOLDS else "Add examples",
            )
        self.fold = np.empty_like(self.gold)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The least populated class|The number of unique classes")
            splits = StratifiedGroupKFold(count).split(self.gold, self.gold, self._units)
            for number, (_, held) in enumerate(splits):
                self.fold[held] = number
        if len(set(self.fold)) < count:
            raise Inapplicable(f"the groups are too few or too unequal to fill {count} folds")

    @property
    def rare(self) -> list[str]:
        """The labels that occur in too few units to be in every fold."""
        return [label for number, label in enumerate(self.labels) if self._spread[number] < self.count]

    def trials(self, learner: Learner) -> list[Trial]:
        """A trial for each of the learner's candidates."""
        fits = list(combinations_with_replacement(range(self.count), 2))
        # At [k, :, i], what example i gets from the fit without its own fold and fold k.
        predicted = likelihood = np.empty((0, 0, 0))
        for pair in progress(fits, label="cross-validation", unit="fit"):
            is_held = np.isin(self.fold, pair)
            (train,), (held,) = (~is_held).nonzero(), is_held.nonzero()
            logs = learner(train, held).log_softmax(1).clamp(min=-30).cpu().numpy()
            if not predicted.size:
                shape = (self.count, len(logs), len(self.gold))
                predicted, likelihood = np.empty(shape, np.int64), np.empty(shape, np.float32)
            other = sum(pair) - self.fold[held]
            predicted[other, :, held] = logs.argmax(1).T
            likelihood[other, :, held] = logs[:, self.gold[held], np.arange(len(held))].T
        return [self._trial(predicted[:, n], likelihood[:, n]) for n in range(predicted.shape[1])]

    def nested(self, trials: Sequence[Trial]) -> np.ndarray:
        """(examples,): for each outer fold, the predictions of the trial that won on its inner folds."""
        winners = [trials[best(trials, number)].predicted for number in range(self.count)]
        return np.array(winners)[self.fold, np.arange(len(self.fold))]

    def majority(self) -> np.ndarray:
        """(examples,): for each fold, the commonest label of the others."""
        commonest = [np.bincount(self.gold[self.fold != number]).argmax() for number in range(self.count)]
        return np.array(commonest)[self.fold]

    def _trial(self, predicted: np.ndarray, likelihood: np.ndarray) -> Trial:
        sign, everyone = 1 if self.metric.higher_is_better else -1, np.arange(len(self.fold))
        inner: Iterable[tuple] = ((k, everyone[self.fold != k]) for k in range(self.count))
        merits = [
            (
                sign * self.metric.of(self.gold[rows], predicted[without, rows], self.labels),
                float(likelihood[without, rows].mean()),
            )
            for without, rows in (*inner, (self.fold, everyone))
        ]
        return Trial(predicted[self.fold, everyone], merits)

    @cached_property
    def _spread(self) -> Counter[int]:
        """In how many units each label occurs."""
        return Counter(label for label, _ in set(zip(self.gold.tolist(), self._units.tolist(), strict=True)))


def best(trials: Sequence[Trial], fold: int = -1) -> int:
    """The position of the winner on the inner folds of one outer fold; by default, on all the data."""
    return max(range(len(trials)), key=lambda number: trials[number].merits[fold])
