"""Chooses a variant, its C and its temperature, and predicts examples that had no part in the fit."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from scipy.special import logsumexp, softmax
from torch import Tensor

from baselines.encoder import PhraseEncoder, Variant
from baselines.errors import Inapplicable
from probing.classifier import DEFAULT_FOLDS
from probing.corpora.splits import Overlap
from probing.corpora.types import SPLITS, Sentence
from probing.methods import Context, Experiment, Outcome
from probing.methods.cross_validation import (
    CS,
    Folds,
    FoldsExperiment,
    Trial,
    best,
    character_ngrams,
    grouped,
    occurrences,
)
from probing.methods.probe import ProbeExperiment
from probing.methods.solvers import Probe
from probing.methods.table import FEWEST_FOLDS
from probing.records.schema import Row
from probing.tasks import Examples, task_named
from probing.tasks.metrics import ACCURACY
from probing.vectors import Group
from probing.vectors.matrix import VectorCache

TASK = "label"
NGRAMS, MAJORITY = "Character n-gram TF-IDF (control)", "Majority label (control)"
_TEMPERATURES = (1e-3, 1e2)

Family = tuple[str, str]  # a variant's encoder and model


class Candidate(NamedTuple):
    """A variant at its best C, with the accuracy by which it was ranked."""

    variant: Variant
    C: float
    score: float


@dataclass(frozen=True)
class HeldOutPredictions:
    """Predictions for held-out examples, as positions in `labels`.

    Attributes:
        method: how the examples were held out, in words that follow "N phrases".
        sentences: those that the examples lie in.
        predicted: by the whole procedure, including its choice of variant and C.
        folds: of cross-validation; 0 for a test split.
        families: the predictions of the same procedure within each family.
        controls: the predictions of each control, under its name.
        probability: of each prediction, calibrated. The first estimate has it.
    """

    method: str
    sentences: Sequence[Sentence]
    examples: Examples
    labels: Sequence[str]
    gold: np.ndarray
    predicted: np.ndarray
    folds: int = 0
    families: Mapping[Family, np.ndarray] = field(default_factory=dict)
    controls: Mapping[str, np.ndarray] = field(default_factory=dict)
    probability: np.ndarray = field(default_factory=lambda: np.empty(0))


@dataclass(frozen=True)
class Assessment:
    """What was chosen, and what to expect of it.

    Attributes:
        ranking: the winner first.
        temperature: calibrates the winner's held-out probabilities.
        ngram_choice: the position of the n-gram control's best C.
        estimate: for new phrases, if the data has enough distinct ones.
        rare: labels with too few examples to be scored.
        others: further estimates, which include phrases that were trained on.
    """

    ranking: Sequence[Candidate]
    temperature: float
    ngram_choice: int
    estimate: HeldOutPredictions
    rare: Sequence[str]
    others: Sequence[HeldOutPredictions] = ()


def cross_validate(
    context: Context, count: int | None, encoders: Mapping[Variant, PhraseEncoder], cache: VectorCache
) -> Assessment:
    """Choose and score by nested cross-validation of `context.dataset.train`. The vectors stay in `cache`.

    Args:
        count: of folds. By default, as many of `DEFAULT_FOLDS` as the data can fill.
    """
    experiment, sentences = _folds_experiment(context, count), context.dataset.train
    folds, families = experiment.folds, families_of(encoders)
    for family in families.values():
        # All of a model's blocks at once, since its hidden states are not kept.
        experiment.learner(Group.of([encoders[variant] for variant in family]), cache)
    outcomes, ranking = _ranked(experiment, encoders, cache)

    trials = {v: Trial(o.predictions["test_predicted"], o.details["inner"]) for v, o in outcomes.items()}

    def nested(variants: Iterable[Variant]) -> np.ndarray:
        return folds.nested([trials[variant] for variant in variants])

    def held_out_logits(variant: Variant, division: Folds) -> np.ndarray:
        learner = experiment.learner(Group.of([encoders[variant]]), cache)
        return division.logits(learner, CS.index(outcomes[variant].scores["strength"]))

    @lru_cache
    def calibrated(variant: Variant) -> tuple[float, np.ndarray]:
        """A variant's temperature at its best C, and its held-out probabilities."""
        logits = held_out_logits(variant, folds)
        temperature = fit_temperature(logits, folds.gold, len(set(folds.overlap.units)))
        return temperature, softmax(logits / temperature, 1)

    predicted, winner = nested(encoders), ranking[0].variant
    leaders = (list(trials)[best(list(trials.values()), k)] for k in range(folds.count))
    chances = np.array([calibrated(variant)[1] for variant in leaders])
    ngrams = folds.trials(character_ngrams(phrases_of(folds.all_examples), folds.targets))
    estimate = HeldOutPredictions(
        f"by nested {folds.count}-fold cross-validation{_novelty(folds.overlap.splits_phrases)}",
        sentences,
        folds.examples,
        folds.labels,
        folds.gold,
        predicted,
        folds.count,
        {name: nested(family) for name, family in families.items()},
        {NGRAMS: folds.nested(ngrams), MAJORITY: folds.majority()},
        chances[folds.fold, np.arange(len(predicted)), predicted],
    )
    temperature, _ = calibrated(winner)
    known = list(_on_known_phrases(folds, context, partial(held_out_logits, winner)))
    return Assessment(ranking, temperature, best(ngrams), estimate, folds.rare, known)


class _ProbeWithLogits(ProbeExperiment):
    """Its outcomes also have the probe's logits on test, as `details["test_logits"]`."""

    def evaluate(self, group: Group, cache: VectorCache) -> Iterator[Outcome]:
        self._logits: list[list[Tensor]] = [[] for _ in group.members]
        for outcome, logits in zip(super().evaluate(group, cache), self._logits, strict=True):
            outcome.details["test_logits"] = torch.cat(logits).cpu().numpy()
            yield outcome

    def predict_test(self, probes: Sequence[Probe], group: Group, cache: VectorCache) -> list[np.ndarray]:
        def head(number: int, sums: Tensor) -> Tensor:
            self._logits[number].append(logits := probes[number].head(sums))
            return logits

        keeping = [replace(probe, head=partial(head, number)) for number, probe in enumerate(probes)]
        return super().predict_test(keeping, group, cache)


def hold_out(context: Context, encoders: Mapping[Variant, PhraseEncoder]) -> Assessment:
    """Fit on train, choose and calibrate on dev, and score on test, as `run` does."""
    dataset = context.dataset
    experiment = _ProbeWithLogits(context, Row("probe", dataset.name, "", task=TASK, probe="linear"))
    context.source.fill(encoders.values(), experiment.span_sets())
    majority = experiment.bound("majority").predictions
    labels, dev_gold, gold = majority["labels"].tolist(), majority["dev_gold"], majority["test_gold"]
    outcomes, ranking = _ranked(experiment, encoders)
    predicted = {variant: outcomes[variant].predictions["test_predicted"] for variant, _, _ in ranking}
    dev_logits = outcomes[ranking[0].variant].dev_logits
    assert dev_logits is not None
    temperature = fit_temperature(dev_logits, dev_gold, len(dev_gold))

    train, dev, test = (task_named(TASK).of(dataset, split, context.seed) for split in SPLITS)
    ngrams = ngram_predictions(train, [dev, test], labels)
    choice = int((ngrams[:, : len(dev_gold)] == dev_gold).sum(1).argmax())
    tested = occurrences(test, dataset.test)
    is_new = Overlap(occurrences(train, dataset.train) + tested, True).is_new(len(train.items))
    estimate = HeldOutPredictions(
        f"of a test split ({dataset.split_method}){_novelty(not is_new.all())}",
        dataset.test,
        grouped(test, Overlap(tested, True).units, np.arange(len(gold))),
        labels,
        gold,
        predicted[ranking[0].variant],
        families={name: predicted[family[0]] for name, family in families_of(predicted).items()},
        controls={NGRAMS: ngrams[choice, len(dev_gold) :], MAJORITY: majority["test_predicted"]},
        probability=softmax(outcomes[ranking[0].variant].details["test_logits"] / temperature, 1).max(1),
    )
    return Assessment(ranking, temperature, choice, estimate, rare_labels(train, estimate))


def fit_temperature(logits: np.ndarray, gold: np.ndarray, independent: int) -> float:
    """The divisor of held-out logits (examples, classes) under which the top probability best predicts a hit.

    As in Platt (1999), the targets are smoothed by one hit and one miss among the `independent` examples, so
    that a few without a mistake do not make a classifier certain. A temperature changes no prediction.
    """
    # A class that training lacked has a logit of minus infinity.
    ordered = np.sort(logits.astype(np.float64), axis=1)
    gaps = (ordered[:, :-1] - ordered[:, -1:]).clip(min=-1e4)
    if not (has_rival := (gaps > -1e4).any(1)).any():
        return 1.0
    gaps, is_hit = gaps[has_rival], (logits.argmax(1) == gold)[has_rival]
    target = (independent * is_hit + 1) / (independent + 2)

    def log_loss(log_temperature: float) -> float:
        odds_against = logsumexp(gaps / np.exp(log_temperature), axis=1)
        return float(np.mean(np.logaddexp(0, odds_against) - (1 - target) * odds_against))

    return float(np.exp(minimize_scalar(log_loss, bounds=np.log(_TEMPERATURES), method="bounded").x))


def ngram_predictions(train: Examples, held_out: Sequence[Examples], labels: Sequence[str]) -> np.ndarray:
    """(values of C, held-out examples): the n-gram control's predictions, as positions in `labels`."""
    phrases = [phrase for part in (train, *held_out) for phrase in phrases_of(part)]
    learn, size = character_ngrams(phrases, numbered(train, labels)), len(train.items)
    return learn(np.arange(size), np.arange(size, len(phrases))).argmax(1).numpy()


def numbered(examples: Examples, labels: Sequence[str]) -> np.ndarray:
    """(examples,): the position of each example's label in `labels`."""
    number = {label: place for place, label in enumerate(labels)}
    return np.array([number[str(item.target)] for item in examples.items])


def phrases_of(examples: Examples) -> list[str]:
    """The words of each example, joined by spaces."""
    return [" ".join(examples.sentences[n][start:end]) for ((n, start, end),), _ in examples.items]


def rare_labels(train: Examples, estimate: HeldOutPredictions) -> list[str]:
    """The labels that training lacks, or that have too few test examples to be scored."""
    trained, labels = {item.target for item in train.items}, estimate.labels
    counts = zip(labels, np.bincount(estimate.gold, minlength=len(labels)), strict=True)
    return [label for label, count in counts if count < DEFAULT_FOLDS or label not in trained]


def families_of(variants: Iterable[Variant]) -> dict[Family, list[Variant]]:
    """The variants of each family, in their order."""
    found: dict[Family, list[Variant]] = {}
    for variant in variants:
        found.setdefault((variant.encoder, variant.model), []).append(variant)
    return found


def _novelty(is_shared: bool) -> str:
    if is_shared:
        return (
            ".\nThe distinct phrases are too few to hold any out, so this is for known phrases in new texts"
        )
    return ", none sharing a phrase, text or group with training"


def _on_known_phrases(
    folds: Folds, context: Context, logits_of: Callable[[Folds], np.ndarray]
) -> Iterator[HeldOutPredictions]:
    """The winner's predictions for phrases that it was trained on in other texts, if there are enough."""
    examples, sentences = folds.all_examples, context.dataset.train
    overlap = Overlap(occurrences(examples, sentences), False, (context.seed, context.dataset.split_seed))
    if folds.overlap.splits_phrases or not overlap.splits_phrases:
        return
    with suppress(Inapplicable):
        by_text = Folds(examples, overlap, folds.count, ACCURACY)
        known = [overlap.phrases[by_text.training(number)] for number in range(folds.count)]
        is_known = np.array([np.isin(overlap.phrases[by_text.scored], phrases) for phrases in known])
        rows = np.flatnonzero(is_known[by_text.fold, np.arange(len(by_text.fold))])
        if len(set(overlap.phrases[by_text.scored[rows]])) >= FEWEST_FOLDS:
            yield HeldOutPredictions(
                "that it was trained on in other texts",
                sentences,
                grouped(examples, overlap.units, by_text.scored[rows]),
                folds.labels,
                by_text.gold[rows],
                logits_of(by_text)[rows].argmax(1),
                folds.count,
            )


def _folds_experiment(context: Context, count: int | None) -> FoldsExperiment:
    row = Row("cv", context.dataset.name, "", task=TASK, folds=count or FEWEST_FOLDS)
    for size in () if count else range(DEFAULT_FOLDS, FEWEST_FOLDS, -1):
        with suppress(Inapplicable):
            (experiment := FoldsExperiment(context, replace(row, folds=size))).span_sets()
            return experiment
    return FoldsExperiment(context, row)


def _ranked(
    experiment: Experiment, encoders: Mapping[Variant, PhraseEncoder], cache: VectorCache | None = None
) -> tuple[dict[Variant, Outcome], list[Candidate]]:
    """Each variant's outcome, and the variants in order of their dev accuracy."""
    outcomes = dict(zip(encoders, experiment.evaluate_all(list(encoders.values()), cache), strict=True))
    ranking = [Candidate(v, o.scores["strength"], o.scores["dev_accuracy"]) for v, o in outcomes.items()]
    return outcomes, sorted(ranking, key=lambda found: (-found.score, -outcomes[found.variant].tiebreak))
