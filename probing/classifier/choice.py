"""Chooses a variant and a strength, and predicts examples that had no part in that choice."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from baselines.catalogue import Variant
from baselines.encoder import PhraseEncoder
from baselines.errors import Inapplicable
from baselines.runtime.progress import progress
from probing.classifier import DEFAULT_FOLDS
from probing.corpora.types import SPLITS, Sentence
from probing.methods.experiment import Context, Experiment, Outcome
from probing.methods.folds.experiment import FoldsExperiment
from probing.methods.folds.learners import STRENGTHS, character_ngrams
from probing.methods.folds.nested import Trial, best, grouped
from probing.methods.probes.experiment import ProbeExperiment
from probing.methods.table import FEWEST_FOLDS
from probing.records.schema import Row
from probing.tasks import Examples, task_named
from probing.tasks.metrics import ACCURACY
from probing.vectors.blocks import Group, pack
from probing.vectors.held import Held

TASK = "label"
NGRAMS, MAJORITY = "Character n-gram TF-IDF (control)", "Majority label (control)"


class Candidate(NamedTuple):
    """A variant at its best strength, with the accuracy by which it was ranked."""

    variant: Variant
    strength: float
    score: float


@dataclass(frozen=True)
class Assessment:
    """The ranking of the variants, and held-out predictions as positions in `labels`.

    Attributes:
        method: how the examples were held out, in words.
        sentences, examples: those that were held out.
        ranking: the winner first.
        predicted: by the whole procedure, including its choice of variant and strength.
        families: by the same procedure within each (encoder, model).
        controls: by each control, under its name.
        rare: labels with too few examples to be scored.
        folds: of cross-validation; 0 for a test split.
    """

    method: str
    sentences: Sequence[Sentence]
    examples: Examples
    labels: Sequence[str]
    gold: np.ndarray
    ranking: Sequence[Candidate]
    predicted: np.ndarray
    families: Mapping[tuple[str, str], np.ndarray]
    controls: Mapping[str, np.ndarray]
    rare: Sequence[str]
    folds: int = 0


def cross_validated(
    context: Context, count: int | None, encoders: Mapping[Variant, PhraseEncoder], held: Held
) -> Assessment:
    """By nested cross-validation of `context.dataset.train`. The vectors stay in `held`.

    Args:
        count: of folds. By default, as many of `DEFAULT_FOLDS` as the data can fill.
    """
    experiment = _folds_experiment(context, count)
    folds, (spans,) = experiment.folds, experiment.span_sets()
    trials: dict[Variant, list[Trial]] = {}
    for family in _families(encoders).values():
        # All of a model's blocks at once, since its hidden states are not kept.
        held.train(Group.of([encoders[variant] for variant in family]).blocks, spans, np.arange(len(spans)))
    for variants, group in _groups(encoders, experiment, context.memory):
        trials.update(zip(variants, experiment.trials(group, held), strict=True))

    def nested(variants: Sequence[Variant]) -> np.ndarray:
        return folds.nested([trial for variant in variants for trial in trials[variant]])

    tuned = {variant: (STRENGTHS[best(own)], own[best(own)].merits[-1]) for variant, own in trials.items()}
    order = sorted(encoders, key=lambda variant: tuned[variant][1], reverse=True)
    ngrams = folds.trials(character_ngrams(_phrases(folds.examples), folds.gold))
    return Assessment(
        f"nested {folds.count}-fold cross-validation",
        context.dataset.train,
        folds.examples,
        folds.labels,
        folds.gold,
        [Candidate(variant, tuned[variant][0], tuned[variant][1][0]) for variant in order],
        nested(list(encoders)),
        {name: nested(family) for name, family in _families(encoders).items()},
        {NGRAMS: folds.nested(ngrams), MAJORITY: folds.majority()},
        folds.rare,
        folds.count,
    )


def on_split(context: Context, encoders: Mapping[Variant, PhraseEncoder]) -> Assessment:
    """Fitted on train, chosen on dev and scored on test, as `run` does."""
    dataset = context.dataset
    experiment = ProbeExperiment(context, Row("probe", dataset.name, "", task=TASK, probe="linear"))
    context.source.fill(encoders.values(), experiment.span_sets())
    outcomes: dict[Variant, Outcome] = {}
    for variants, group in _groups(encoders, experiment, context.memory):
        found = experiment.evaluate(group, Held(context.source, context.memory))
        outcomes.update(zip(variants, found, strict=True))
    scores = {variant: outcome.scores["dev_accuracy"] for variant, outcome in outcomes.items()}
    order = sorted(encoders, key=lambda variant: (-scores[variant], encoders[variant].dim))
    predicted = {variant: outcome.predictions["test_predicted"] for variant, outcome in outcomes.items()}
    majority = experiment.bound("majority").predictions
    labels, gold = majority["labels"].tolist(), majority["test_gold"]
    train, dev, test = (task_named(TASK).of(dataset, split, context.seed) for split in SPLITS)
    trained, tested = {item.target for item in train.items}, np.bincount(gold, minlength=len(labels))
    return Assessment(
        f"the test split ({dataset.split_method})",
        dataset.test,
        grouped(test, dataset.test, context.seed),
        labels,
        gold,
        [Candidate(variant, outcomes[variant].scores["strength"], scores[variant]) for variant in order],
        predicted[order[0]],
        {name: predicted[family[0]] for name, family in _families(order).items()},
        {NGRAMS: _ngrams_on_split((train, dev, test), labels), MAJORITY: majority["test_predicted"]},
        [name for name, n in zip(labels, tested, strict=True) if n < DEFAULT_FOLDS or name not in trained],
    )


def _folds_experiment(context: Context, count: int | None) -> FoldsExperiment:
    row = Row("cv", context.dataset.name, "", task=TASK, folds=count or FEWEST_FOLDS)
    for size in () if count else range(DEFAULT_FOLDS, FEWEST_FOLDS, -1):
        with suppress(Inapplicable):
            (experiment := FoldsExperiment(context, replace(row, folds=size))).span_sets()
            return experiment
    return FoldsExperiment(context, row)


def _families(variants: Iterable[Variant]) -> dict[tuple[str, str], list[Variant]]:
    found: dict[tuple[str, str], list[Variant]] = {}
    for variant in variants:
        found.setdefault((variant.encoder, variant.model), []).append(variant)
    return found


def _groups(
    encoders: Mapping[Variant, PhraseEncoder], experiment: Experiment, memory: int
) -> Iterator[tuple[list[Variant], Group]]:
    variants = list(encoders)
    with progress(total=len(variants), label="variants", unit="variant") as bar:
        for numbers in pack(list(encoders.values()), experiment.block_bytes, memory):
            own = [variants[number] for number in numbers]
            yield own, Group.of([encoders[variant] for variant in own])
            bar.update(len(own))


def _phrases(examples: Examples) -> list[str]:
    return [" ".join(examples.sentences[n][start:end]) for ((n, start, end),), _ in examples.items]


def _ngrams_on_split(splits: Sequence[Examples], labels: Sequence[str]) -> np.ndarray:
    number = {name: place for place, name in enumerate(labels)}
    gold = np.array([number[str(item.target)] for split in splits for item in split.items])
    train, dev, _ = (len(split.items) for split in splits)
    learn = character_ngrams([phrase for split in splits for phrase in _phrases(split)], gold)
    predicted = learn(np.arange(train), np.arange(train, len(gold))).argmax(1).numpy()
    return max(predicted, key=lambda own: ACCURACY.of(gold[train : train + dev], own[:dev]))[dev:]
