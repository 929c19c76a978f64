"""`fit --find`: chooses a tagger's settings by cross-validation, estimates its F1, and fits it."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress, product
from typing import NamedTuple

import numpy as np
import torch
from humanize import naturalsize
from torch import Tensor

from baselines.encoder import MIX, Variant
from baselines.errors import UserError
from baselines.runtime.files import digest
from baselines.runtime.progress import progress
from probing.classifier import DEFAULT_FOLDS
from probing.classifier.finder import cells_of, lengths_of, likeliest_spans, marginals
from probing.classifier.span_scores import FoundPhrases
from probing.classifier.summary import interval, variant_title
from probing.classifier.tagging import (
    Finding,
    Tag,
    Tagger,
    WordStates,
    batches,
    passing,
    span_vectors,
    word_tags,
)
from probing.classifier.training_set import (
    LEAST_LOG,
    Example,
    TrainingSet,
    labels_of,
    sentences_and_spans,
    word_flags,
)
from probing.corpora.passages import Passage
from probing.corpora.splits import Occurrence, Overlap
from probing.corpora.types import Sentence
from probing.embedding.text import TextEncoder
from probing.encoders.registry import Registry
from probing.methods.table import FEWEST_FOLDS

# The layers that are tried together, as shares of a model's depth.
LAYER_SETS = (("50%", "83%"), ("33%", "66%", "last"), ("16%", "50%"))
# The first C serves to choose the layers, and the others are then tried on the best ones.
FINDER_CS = (0.03, 0.003, 0.3)
LABELLER_CS = (0.01, 0.03, 0.1, 0.3, 1.0)
# Of equally good thresholds, the first is taken.
THRESHOLDS = (0.4, 0.3, 0.5, 0.2, 0.1)
# Settings are chosen on a sample of at most so many words and phrases.
SAMPLE_WORDS, SAMPLE_PHRASES = 15_000, 2_000
LOOKUP = "Training phrases looked up (control)"
_NOVELTY = "none sharing a text or group with training"
_TENTH = 10

log = logging.getLogger(__name__)


class Candidate(NamedTuple):
    """A model, and the layers that are read together."""

    variant: Variant
    layers: tuple[int, ...]


class Trial(NamedTuple):
    """A candidate with its two values of C, and what they give on held-out folds.

    Attributes:
        losses: (folds,), the log loss of the phrases' places and labels.
        tags: for each example, in word offsets and before any threshold.
    """

    candidate: Candidate
    finder_C: float
    labeller_C: float
    losses: np.ndarray
    tags: list[list[Tag]]


@dataclass(frozen=True)
class CrossValidation:
    """Trials of settings on some examples.

    Attributes:
        fold: (examples,), from 0.
    """

    data: TrainingSet
    examples: Sequence[Example]
    fold: np.ndarray

    def trials(
        self,
        candidates: Sequence[Candidate],
        states: Callable[[Candidate], Tensor],
        advance: Callable[[], object],
    ) -> list[Trial]:
        """Each candidate at the first C of the finder, and the best candidate at the others."""
        trials = [trial for c in candidates for trial in self._tried(c, states(c), FINDER_CS[:1], advance)]
        leader = self.best(trials).candidate
        return [*trials, *self._tried(leader, states(leader), FINDER_CS[1:], advance)]

    def _tried(
        self, candidate: Candidate, states: Tensor, Cs: Sequence[float], advance: Callable[[], object]
    ) -> Iterator[Trial]:
        data, count = self.data, self.fold.max() + 1
        trials = {
            pair: Trial(candidate, *pair, np.zeros(count), [[] for _ in self.examples])
            for pair in product(Cs, LABELLER_CS)
        }
        for number in range(count):
            train, held_out = self.part(self.fold != number), self.part(self.fold == number)
            is_seen = word_flags(self.examples, self.fold != number)
            seen, unseen = states[is_seen], states[~is_seen]
            sentences, spans = sentences_and_spans(held_out)
            labellers = data.fit_labellers(train, seen, LABELLER_CS)
            vectors, gold = span_vectors(unseen, sentences, spans), labels_of(held_out)[:, None]
            for C in Cs:
                logits = data.fit_finder(train, seen, C).logits(unseen, sentences)
                chances, log_normaliser = marginals(logits, lengths_of(sentences), data.depth > 1)
                loss = log_normaliser - float(logits[cells_of(sentences, spans)].sum())
                found = likeliest_spans(chances, sentences, data.depth)
                for labeller_C, labeller in zip(LABELLER_CS, labellers, strict=True):
                    logs = labeller.logits(vectors).log_softmax(1).gather(1, gold).clamp(min=LEAST_LOG)
                    trial, tags = trials[C, labeller_C], word_tags(unseen, sentences, found, labeller)
                    trial.losses[number] = loss - float(logs.sum())
                    for row, some in zip(np.flatnonzero(self.fold == number), tags, strict=True):
                        trial.tags[row] = some
                advance()
        return iter(trials.values())

    def part(self, chosen: np.ndarray) -> list[Example]:
        """The examples whose flag is set."""
        return list(compress(self.examples, chosen))

    def best(self, trials: Sequence[Trial], without: int = -1) -> Trial:
        """The trial with the lowest loss on the folds other than `without`."""
        return min(trials, key=lambda trial: trial.losses[np.arange(len(trial.losses)) != without].sum())

    def limits(self, trial: Trial, without: int = -1) -> tuple[float, int]:
        """The threshold and the longest span with the best F1 on the folds other than `without`."""
        rows = np.flatnonzero(self.fold != without).tolist()
        facts = [
            (chances.max(), end - start, self.examples[row].spans.get((start, end)) == chances.argmax())
            for row in rows
            for start, end, chances in trial.tags[row]
        ]
        chance, width, is_right = np.array(facts).reshape(-1, 3).T
        gold = self.data.count(self.part(self.fold != without))

        def f1(limits: tuple[float, int]) -> float:
            kept = (chance >= limits[0]) & (width <= limits[1])
            return is_right[kept].sum() / max(1, kept.sum() + gold)

        return max(product(THRESHOLDS, self.data.limits), key=f1)

    def held_out(self, trials: Sequence[Trial]) -> tuple[list[list[Tag]], list[list[Tag]]]:
        """Each example's tags under the settings that the other folds choose, and those of the control."""
        ours, control = {}, {}
        for number in range(self.fold.max() + 1):
            limits = self.limits(trial := self.best(trials, number), number)
            lookup = self.data.lookup(self.part(self.fold != number))
            for row in np.flatnonzero(self.fold == number).tolist():
                ours[row], control[row] = passing(trial.tags[row], *limits), lookup(self.examples[row].words)
        return [ours[row] for row in sorted(ours)], [control[row] for row in sorted(ours)]


class Estimate(NamedTuple):
    """What a tagger and the control find in held-out sentences, and how those were held out."""

    method: str
    ours: FoundPhrases
    control: FoundPhrases

    @property
    def title(self) -> str:
        return f"{self.ours.size}, {self.method}"


class FittedTagger(NamedTuple):
    """A tagger, with its variant and labels, its labeller's C, and its estimates, the main one first."""

    tagger: Tagger
    variant: Variant
    data: TrainingSet
    labeller_C: float
    estimates: list[Estimate]

    def summary(self) -> str:
        """The settings, the estimates beside the control, and precision against coverage."""
        finding, (first, *others) = self.tagger.finding, self.estimates
        name = variant_title(Variant(self.variant.encoder, model=self.variant.model))
        layers = f" (layers {', '.join(map(str, finding.layers))})" * bool(finding.layers)
        C, limits = self.labeller_C, f"phrases of up to {finding.longest} words"
        nesting = f", nested up to {finding.depth} deep" * (finding.depth > 1)
        parts = [
            f"Chosen: {name}{layers}, with C = {finding.strength:g} to find and {C:g} to label.\n"
            f"It tags {limits}{nesting}, from a probability of {finding.threshold:g}.",
            f"Estimated by exact match on {first.title}:",
            first.ours.summary({LOOKUP: first.control}),
            *(f"On {e.title}: F1 {e.ours.scores['f1']:.1f} ({interval(e.ours.scores)})." for e in others),
            "These sentences were tagged at thresholds chosen without them. With a further limit:",
            first.ours.coverage(),
        ]
        return "\n\n".join(parts)


def candidates_of(
    registry: Registry, encoders: Sequence[str], layers: Sequence[str] | None
) -> list[Candidate]:
    """Each model with each of `LAYER_SETS`, or with all of `layers` together."""
    found = []
    for name in registry.names(encoders):
        for model in registry.models(name):
            axes = registry.grid(name, model).swept
            plain = partial(
                Variant, name, "mean" * ("subwords" in axes), "avg" * ("pool" in axes), model=model
            )
            if not (layers or "layer" in axes):
                found.append(Candidate(plain(), ()))
                continue
            for typed in [layers] if layers else LAYER_SETS:
                variants = [registry.variant(plain(layer)) for layer in typed]
                if any(variant.layer == MIX for variant in variants):
                    raise UserError("a saved classifier cannot use --layer mix")
                numbers = sorted({number for variant in variants for number in variant.layers})
                found.append(Candidate(plain(str(numbers[-1])), tuple(numbers)))
    return list(dict.fromkeys(found))


def fit_tagger(
    train: Sequence[Sentence],
    test: Sequence[Sentence],
    shortest: int,
    candidates: Sequence[Candidate],
    registry: Callable[[], Registry],
    folds: int | None,
    seed: object,
    memory: int,
) -> FittedTagger:
    """The best tagger, fitted on all of `train`.

    Args:
        shortest: the fewest words in a phrase.
        registry: gives a new one, whose models compute only the layers that are asked of it.
        folds: cross-validate on all of `train`, however large it is.
        memory: the bytes that word states may take.
    """
    data = TrainingSet([Passage.of_sentence(sentence, shortest) for sentence in train])
    overlap = Overlap([Occurrence(s.group, s.words, s.words, "") for s in (*train, *test)], False, seed)
    units = Overlap([Occurrence(s.group, s.words, s.words, "") for s in train], False, seed).units
    is_sampled = np.ones(len(train), bool) if folds else _sample(data, units, seed)
    sample = [example for example in data.examples if is_sampled[example.passage]]
    _, unit = np.unique(units[[example.passage for example in sample]], return_inverse=True)
    phrases = np.bincount(unit, [len(example.spans) for example in sample])
    if (marked := int((phrases > 0).sum())) < (needed := folds or FEWEST_FOLDS):
        raise UserError(f"--find needs {needed} texts or groups with phrases, and has {marked}. Add examples")
    count = min(folds or DEFAULT_FOLDS, marked)
    # Units are dealt in order of their number of phrases, so that each fold gets its share.
    validation = CrossValidation(data, sample, (-phrases).argsort(kind="stable").argsort()[unit] % count)

    shared, models = registry(), {_model_of(candidate): candidate.variant for candidate in candidates}
    layers = {m: sorted({n for c in candidates if _model_of(c) == m for n in c.layers}) for m in models}
    readers = {model: WordStates(TextEncoder(shared, models[model]), layers[model]) for model in models}
    _check_memory(data, sample, list(readers.values()), max(len(c.layers) for c in candidates), memory)
    with progress(total=(len(candidates) + len(FINDER_CS) - 1) * count, label="choosing", unit="fit") as bar:
        by_layer = {
            (model, layer): part
            for model, read in readers.items()
            for layer, part in zip(
                layers[model] or [0], read([e.words for e in sample]).split(read.widths, 1), strict=True
            )
        }

        def states_of(candidate: Candidate) -> Tensor:
            return torch.cat([by_layer[_model_of(candidate), layer] for layer in candidate.layers or [0]], 1)

        trials = validation.trials(candidates, states_of, bar.update)
    del readers, shared
    best = validation.best(trials)
    finding = Finding(best.candidate.layers, best.finder_C, *validation.limits(best), data.depth, data.fine)
    read = WordStates(TextEncoder(registry(), best.candidate.variant), finding.layers)

    def fitted(examples: Sequence[Example], states: Tensor) -> Tagger:
        finder = data.fit_finder(examples, states, best.finder_C)
        return Tagger(read, finding, finder, *data.fit_labellers(examples, states, [best.labeller_C]))

    is_new = overlap.is_new(len(train))
    if is_sampled.all() or is_new.any():
        method = f"by {count}-fold cross-validation{' of a sample' * (not is_sampled.all())}, {_NOVELTY}"
        found = (data.found(sample, tags, units, count) for tags in validation.held_out(trials))
        estimates = [Estimate(method, *found)]
    states = states_of(best.candidate) if is_sampled.all() else read([e.words for e in data.examples])
    by_layer.clear()
    if not (is_sampled.all() or is_new.any()):
        is_kept = np.array([units[example.passage] % _TENTH != 0 for example in data.examples])
        kept, held_out = (list(compress(data.examples, flags)) for flags in (is_kept, ~is_kept))
        rows = word_flags(data.examples, is_kept)
        tags = fitted(kept, states[rows]).tag_words([e.words for e in held_out], states[~rows])
        looked_up = list(map(data.lookup(kept), (example.words for example in held_out)))
        found = (data.found(held_out, some, units, 0) for some in (tags, looked_up))
        estimates = [Estimate(f"a held-out tenth, {_NOVELTY}", *found)]
    tagger = fitted(data.examples, states)
    if is_new.any():
        passages = [Passage.of_sentence(sentence, shortest) for sentence in compress(test, is_new)]
        on_test = _on_test(tagger, data, passages, overlap.units[len(train) :][is_new])
        estimates.insert(bool(folds), on_test)
    elif test:
        log.warning("the test part is not scored: all of it shares a text or group with training")
    return FittedTagger(tagger, best.candidate.variant, data, best.labeller_C, estimates)


def _model_of(candidate: Candidate) -> tuple[str, str]:
    return candidate.variant.encoder, candidate.variant.model


def _sample(data: TrainingSet, units: np.ndarray, seed: object) -> np.ndarray:
    """(passages,): all of a small training set, or else a sample that spares the held-out tenth."""
    owners = [example.passage for example in data.examples]
    words, phrases = (
        np.bincount(owners, list(map(len, some)), len(units)) for some in sentences_and_spans(data.examples)
    )
    share = np.maximum(words / SAMPLE_WORDS, phrases / SAMPLE_PHRASES)
    if max(words.sum() / SAMPLE_WORDS, phrases.sum() / SAMPLE_PHRASES) <= 1 or units.max() < _TENTH:
        return np.ones(len(units), bool)
    order = np.array(sorted(np.flatnonzero(units % _TENTH).tolist(), key=lambda number: digest(seed, number)))
    return np.isin(np.arange(len(units)), order[share[order].cumsum() <= 1])


def _check_memory(
    data: TrainingSet, sample: Sequence[Example], readers: Sequence[WordStates], layers: int, memory: int
) -> None:
    """Refuse data whose word states, with the copies that a fit makes, would not fit."""
    words, sampled = (sum(len(example.words) for example in some) for some in (data.examples, sample))
    widest = max(1, layers) * max(max(reader.widths) for reader in readers)
    choosing = sampled * (sum(sum(reader.widths) for reader in readers) + 2 * widest)
    if (needed := 4 * max(choosing, (2 * words + 6 * data.count(data.examples)) * widest)) > memory:
        raise UserError(
            f"--find would hold {naturalsize(needed)} of vectors for these {words:,} words, and may hold "
            f"{naturalsize(memory)}. Raise --max-memory, name a single --layer, or give fewer sentences"
        )


def _on_test(tagger: Tagger, data: TrainingSet, passages: Sequence[Passage], units: np.ndarray) -> Estimate:
    examples = [
        Example(number, *sentence, {})
        for number, passage in enumerate(passages)
        for sentence in passage.sentences(data.fine)
    ]
    sentences = [example.words for example in examples]
    parts = progress(list(batches(sentences, len)), label="test part", unit="batch")
    ours = [tags for part in parts for tags in tagger.tag_words(part)]
    found = (
        data.found(examples, tags, units, 0, passages)
        for tags in (ours, list(map(data.lookup(data.examples), sentences)))
    )
    return Estimate(f"from your test part, {_NOVELTY}", *found)
