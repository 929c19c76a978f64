"""Nested cross-validation of the linear probe, for data that is too small for one split.

The inner folds of one outer fold are the other outer folds. So a fit that leaves out two folds serves both,
and K folds need K (K + 1) / 2 fits instead of K * K.
"""

from __future__ import annotations

import logging
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np
import torch
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import StratifiedGroupKFold
from torch import Tensor

from baselines.encoder import PhraseEncoder
from baselines.errors import Inapplicable
from baselines.runtime.progress import progress
from probing.corpora.splits import Occurrence, Overlap
from probing.corpora.types import Sentence
from probing.methods import Experiment, Outcome
from probing.methods.probe import classification_outcome
from probing.methods.solvers import Labelled
from probing.methods.solvers.logistic import GRAM_ROWS, Logistic
from probing.methods.table import FEWEST_FOLDS, MOST_FOLDED
from probing.tasks import Examples, Metric
from probing.vectors import Group, SpanSet
from probing.vectors.matrix import Matrix, VectorCache

# From the positions of training and held-out examples to logits (candidates, classes, held-out examples).
Learner = Callable[[np.ndarray, np.ndarray], Tensor]
# Values of scikit-learn's C. TF-IDF vectors have length one, and so need larger ones.
CS = (0.001, 0.01, 0.1, 1.0)
NGRAM_CS = (1.0, 10.0, 100.0)

log = logging.getLogger(__name__)


class FoldsExperiment(Experiment):
    """Scores each example by a probe whose weights and C come from the other folds."""

    @cached_property
    def folds(self) -> Folds:
        """The examples of all three splits, in folds."""
        dataset, seed = self.context.dataset, self.context.seed
        sentences = (*dataset.train, *dataset.dev, *dataset.test, *dataset.left_out)
        whole = replace(dataset, train=sentences, dev=(), test=())
        examples = self.task.of(whole, "train", seed)
        overlap = Overlap(occurrences(examples, sentences), dataset.by_phrase, (seed, dataset.split_seed))
        return Folds(examples, overlap, self.row.folds, self.task.metric)

    def check(self) -> None:
        """Refuse data that cannot fill the folds, and name the labels that are too rare to score."""
        if rare := ", ".join(self.folds.rare):
            log.warning("too rare to be in each of %d folds: %s", self.row.folds, rare)
        if self.context.dataset.by_phrase and self.folds.overlap.splits_phrases:
            log.warning("the distinct phrases are too few to hold any out, so the folds share them")

    def span_sets(self) -> Sequence[SpanSet]:
        return [self._spans]

    def block_bytes(self, block: PhraseEncoder) -> int:
        size, width = len(self._spans), self._spans.width(block.dim)
        return 4 * (2 * size * width + min(size, GRAM_ROWS) ** 2)

    def operations(self, group: Group) -> float:
        size, count = len(self._spans), self.folds.count
        widths = [
            self._spans.width(group.blocks[number].dim) for blocks in group.members for number in blocks
        ]
        # A solver takes about 25 steps, each a narrow product at about a quarter of full speed.
        columns = 200 * len(CS) * len(self.folds.labels)
        if size * (count - 1) / count <= GRAM_ROWS:
            fit = size * size * (sum(widths) + columns * len(group.members))
        else:
            fit = 2 * size * sum(widths) * columns
        return count * (count + 1) / 2 * fit

    def bound(self, name: str) -> Outcome:
        predicted = self.folds.majority()
        return self._outcome(predicted, predicted)

    def evaluate(self, group: Group, cache: VectorCache) -> Iterator[Outcome]:
        folds = self.folds
        every = folds.trials(self.learner(group, cache))
        for trials in (every[start : start + len(CS)] for start in range(0, len(every), len(CS))):
            winner = best(trials)
            outcome = self._outcome(trials[winner].predicted, folds.nested(trials))
            outcome.scores["strength"], outcome.tiebreak = CS[winner], trials[winner].scores[-1][1]
            outcome.details["inner"] = [trials[best(trials, k)].scores[k] for k in range(folds.count)]
            yield outcome

    def learner(self, group: Group, cache: VectorCache) -> Learner:
        """The linear probes of a group, whose vectors stay in `cache`."""
        # `cache` scales by all the rows. That cancels when each fit scales by its training rows.
        blocks = cache.train(group.blocks, self._spans, np.arange(len(self._spans)))
        return probes(blocks, group.members, self.folds.targets)

    def _outcome(self, tuned: np.ndarray, nested: np.ndarray) -> Outcome:
        """`tuned` is at the C that is best on all folds. It only ranks variants, as dev does."""
        folds, examples = self.folds, self.folds.examples
        outcome = classification_outcome(
            self.task, examples, folds.labels, (folds.gold, tuned), (folds.gold, nested)
        )
        outcome.predictions |= {"test_spans": self._spans.places[folds.scored], "test_fold": folds.fold}
        unit_folds = np.zeros(len(outcome.counts), np.int64)
        unit_folds[folds.overlap.units[folds.scored]] = folds.fold
        outcome.details["unit_folds"] = unit_folds.tolist()
        return outcome

    @cached_property
    def _spans(self) -> SpanSet:
        return SpanSet.of(self.folds.all_examples)


@dataclass(frozen=True)
class Trial:
    """One candidate's cross-validated predictions and scores.

    Attributes:
        predicted: (examples,), each from the fit that left out its fold.
        scores: for each outer fold, the score on its inner folds; and last, the score of `predicted`. Each is
            signed so that higher is better, and paired with the log-likelihood, which breaks ties.
    """

    predicted: np.ndarray
    scores: list[tuple[float, float]]


def occurrences(examples: Examples, sentences: Sequence[Sentence]) -> list[Occurrence]:
    """The examples as `Overlap` takes them. The phrase of a pair is the words of both its spans."""
    return [
        Occurrence(
            sentences[examples.units[spans[0][0]]].group,
            examples.sentences[spans[0][0]],
            [word for number, start, end in spans for word in examples.sentences[number][start:end]],
            str(target),
        )
        for spans, target in examples.items
    ]


def grouped(examples: Examples, units: np.ndarray, rows: np.ndarray) -> Examples:
    """The examples at `rows`, resampled by `units` (examples,) in place of their sentences."""
    by_sentence = np.zeros(len(examples.sentences), np.int64)
    by_sentence[[item.spans[0][0] for item in examples.items]] = units
    return replace(examples, items=[examples.items[row] for row in rows], units=by_sentence.tolist())


class Folds:
    """Stratified folds in which no example is scored by a fit that saw its group, text or phrase.

    Attributes:
        targets: (all examples,), positions in `labels`. A `Learner` is given positions in this array.
        examples: those that are scored. That is all, unless `overlap` had to divide a component.
        gold, fold: (scored examples,), each one's position in `labels`, and its outer fold.
    """

    def __init__(self, examples: Examples, overlap: Overlap, count: int, metric: Metric) -> None:
        self.all_examples, self.overlap, self.count, self.metric = examples, overlap, count, metric
        names, self.targets = np.unique([str(item.target) for item in examples.items], return_inverse=True)
        self.labels: list[str] = names.tolist()
        if len(self.targets) > MOST_FOLDED:
            raise Inapplicable(
                f"cross-validation takes at most {MOST_FOLDED:,} examples, not {len(self.targets):,}",
                "Leave out --folds to use one split",
            )
        if (most := max(self._spread.values(), default=0)) < count:
            raise Inapplicable(
                f"{count} folds need a label with {count} distinct phrases and groups; the most is {most}",
                f"Add examples, or give --folds {most}" if most >= FEWEST_FOLDS else "Add examples",
            )
        fold = np.empty_like(self.targets)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The least populated class|The number of unique classes")
            splits = StratifiedGroupKFold(count).split(self.targets, self.targets, overlap.units)
            for number, (_, held_out) in enumerate(splits):
                fold[held_out] = number
        self._homes = overlap.homes(fold, [1] * count)
        self.scored = np.flatnonzero((self._homes == fold[:, None]).all(1))
        self.gold, self.fold = self.targets[self.scored], fold[self.scored]
        self.examples = grouped(examples, overlap.units, self.scored)
        if len(set(self.fold)) < count:
            raise Inapplicable(f"the groups are too few or too unequal to fill {count} folds")

    @property
    def rare(self) -> list[str]:
        """The labels that occur in too few units to be in every fold."""
        return [label for number, label in enumerate(self.labels) if self._spread[number] < self.count]

    def training(self, *without: int) -> np.ndarray:
        """The positions in `targets` of the examples that share nothing with those folds."""
        return np.flatnonzero(~np.isin(self._homes, without).any(1))

    def logits(self, learner: Learner, candidate: int) -> np.ndarray:
        """(scored examples, labels): what one of the learner's candidates gives each without its fold."""
        logits = np.empty((len(self.gold), len(self.labels)), np.float32)
        for number in range(self.count):
            held_out = self.fold == number
            logits[held_out] = (
                learner(self.training(number), self.scored[held_out])[candidate].T.cpu().numpy()
            )
        return logits

    def trials(self, learner: Learner) -> list[Trial]:
        """A trial for each of the learner's candidates."""
        fits = list(combinations_with_replacement(range(self.count), 2))
        # At [k, :, i], what example i gets from the fit without its own fold and fold k.
        predicted = likelihood = np.empty((0, 0, 0))
        for pair in progress(fits, label="cross-validation", unit="fit"):
            held_out = np.flatnonzero(np.isin(self.fold, pair))
            logits = learner(self.training(*pair), self.scored[held_out])
            logs = logits.log_softmax(1).clamp(min=-30).cpu().numpy()
            if not predicted.size:
                shape = (self.count, len(logs), len(self.gold))
                predicted, likelihood = np.empty(shape, np.int64), np.empty(shape, np.float32)
            other = sum(pair) - self.fold[held_out]
            predicted[other, :, held_out] = logs.argmax(1).T
            likelihood[other, :, held_out] = logs[:, self.gold[held_out], np.arange(len(held_out))].T
        return [self._trial(predicted[:, n], likelihood[:, n]) for n in range(predicted.shape[1])]

    def nested(self, trials: Sequence[Trial]) -> np.ndarray:
        """(examples,): for each outer fold, the predictions of the trial that won on its inner folds."""
        winners = [trials[best(trials, number)].predicted for number in range(self.count)]
        return np.array(winners)[self.fold, np.arange(len(self.fold))]

    def majority(self) -> np.ndarray:
        """(examples,): for each fold, the commonest label of the others."""
        commonest = [
            np.bincount(self.targets[self.training(number)]).argmax() for number in range(self.count)
        ]
        return np.array(commonest)[self.fold]

    def _trial(self, predicted: np.ndarray, likelihood: np.ndarray) -> Trial:
        sign, everyone = 1 if self.metric.higher_is_better else -1, np.arange(len(self.fold))
        inner: Iterable[tuple] = ((k, everyone[self.fold != k]) for k in range(self.count))
        scores = [
            (
                sign * self.metric.of(self.gold[rows], predicted[without, rows], self.labels),
                float(likelihood[without, rows].mean()),
            )
            for without, rows in (*inner, (self.fold, everyone))
        ]
        return Trial(predicted[self.fold, everyone], scores)

    @cached_property
    def _spread(self) -> Counter[int]:
        """For each label, its distinct units or its distinct phrases, whichever are fewer."""
        units, phrases = (
            Counter(label for label, _ in set(zip(self.targets.tolist(), keys.tolist(), strict=True)))
            for keys in (self.overlap.units, self.overlap.keys[:, 2])
        )
        return units & phrases


def best(trials: Sequence[Trial], fold: int = -1) -> int:
    """The position of the winner on the inner folds of one outer fold; by default, on all the data."""
    return max(range(len(trials)), key=lambda number: trials[number].scores[fold])


def probes(blocks: Sequence[Matrix], members: Sequence[Sequence[int]], gold: np.ndarray) -> Learner:
    """Linear probes, standardised by their training rows. The candidates are each member at each of `CS`."""

    def learn(train: np.ndarray, held_out: np.ndarray) -> Tensor:
        device, size = blocks[0].device, len(train)
        order = torch.from_numpy(np.concatenate([train, held_out])).to(device)
        scaled = [Matrix(len(order), block.dim, device) for block in blocks]
        for matrix, block in zip(scaled, blocks, strict=True):
            matrix.write(0, _standardised(block.read(0, block.rows).index_select(0, order), size))
        labelled = Labelled(scaled, torch.from_numpy(gold[train]).to(device))
        fitted = Logistic(labelled, members, gold.max() + 1).fit(CS)
        vectors = [[scaled[number].read(size, len(order)) for number in numbers] for numbers in members]
        return torch.stack(
            [probe.logits(x).T for x, path in zip(vectors, fitted, strict=True) for probe in path]
        )

    return learn


def character_ngrams(phrases: Sequence[str], gold: np.ndarray) -> Learner:
    """Logistic regression on TF-IDF of the 1- to 5-grams within each word. The candidates are `NGRAM_CS`."""

    def learn(train: np.ndarray, held_out: np.ndarray) -> Tensor:
        tf_idf = TfidfVectorizer(
            analyzer="char_wb", ngram_range=(1, 5), lowercase=False, sublinear_tf=True, dtype=np.float32
        )
        labelled = Labelled(
            [tf_idf.fit_transform([phrases[row] for row in train])], torch.from_numpy(gold[train])
        )
        (path,) = Logistic(labelled, [[0]], gold.max() + 1).fit(NGRAM_CS)
        vectors = tf_idf.transform([phrases[row] for row in held_out])
        return torch.stack(
            [probe.head(torch.from_numpy(vectors @ probe.weights[0].numpy().T)).T for probe in path]
        )

    return learn


def _standardised(vectors: Tensor, size: int) -> Tensor:
    """Standardise in place, by the first `size` rows. A column that is constant there becomes zero."""
    # Taking one row away first makes such a column exactly zero, whatever the rounding of its mean.
    vectors.sub_(vectors[0].clone())
    vectors.sub_(vectors[:size].mean(0))
    deviation = vectors[:size].square().mean(0).sqrt_()
    return vectors.mul_(deviation.reciprocal().masked_fill_(deviation < 1e-5, 0))
