"""The whole of `fit`: choose a variant, fit it on all but the user's test part, and save it."""

from __future__ import annotations

import logging
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch

from baselines.elmo import is_mini
from baselines.encoder import MIX, PhraseEncoder, Variant
from baselines.errors import Inapplicable, Unavailable, UserError
from baselines.pooling import ATTENTION
from baselines.runtime.devices import arithmetic
from baselines.runtime.files import WriteGuard, atomic_paths, file_digest
from baselines.runtime.settings import Runtime
from diora_model.shipped import CHECKPOINTS
from probing.classifier import SMALL_DATA, finding
from probing.classifier.model import Classifier, Description, read_classifier
from probing.classifier.selection import (
    MAJORITY,
    NGRAMS,
    TASK,
    Assessment,
    Candidate,
    HeldOutPredictions,
    cross_validate,
    families_of,
    hold_out,
    ngram_predictions,
    numbered,
    rare_labels,
)
from probing.classifier.summary import mistakes_csv, scores, summary
from probing.classifier.tagging import Linear
from probing.corpora.loading import Corpus, load_corpus
from probing.corpora.raw_text import SENTENCE_END
from probing.corpora.sources import Source, as_paths
from probing.corpora.splits import Overlap, named_parts, random_split, sentences_of, split_parts
from probing.corpora.types import Dataset, Sentence
from probing.embedding.text import SAMPLE, PathLike, Phrase, TextEncoder
from probing.encoders.families import implied_encoders
from probing.encoders.registry import Registry
from probing.methods import Context
from probing.methods.cross_validation import grouped, occurrences
from probing.methods.solvers import Labelled
from probing.methods.solvers.logistic import Logistic
from probing.methods.table import FEWEST_FOLDS, MOST_FOLDS
from probing.sweep.config import variant_fields
from probing.sweep.schedule import vector_memory
from probing.tasks import Examples, task_named
from probing.vectors import SpanSet
from probing.vectors.matrix import VectorCache
from probing.vectors.source import VectorSource

# A test part gives the first estimate if this many of its phrases are new, or all of them.
_FEWEST_NEW = 20
_FIND_HINT = "If every phrase in these texts is marked, `fit --find` also learns to find them, for `tag`."

Choices = PathLike | int | Sequence[PathLike | int] | None

log = logging.getLogger(__name__)


def fit_classifier(
    data: Source | None = None,
    *,
    find: bool = False,
    out: PathLike | None = None,
    force: bool = False,
    train: Source | None = None,
    dev: Source | None = None,
    test: Source | None = None,
    encoder: Choices = None,
    subwords: Choices = None,
    pool: Choices = None,
    layer: Choices = None,
    model: Choices = None,
    elmo: Choices = None,
    diora: Choices = None,
    diora_cb: Choices = None,
    folds: int | None = None,
    seed: int = 0,
    split_seed: int = 0,
    max_memory: int | None = None,
    device: str = "auto",
    precision: str = "float32",
    cache_dir: PathLike | None = None,
    offline: bool = False,
    trust_remote_code: bool = False,
    **reading: Any,
) -> Classifier:
    """What `phrase-probe fit` does, with its flags as keywords. `scores` and `summary` say what it found.

    Args:
        data, train, dev, test: DataFrames or paths.
        find: also learn where phrases are. Every span that the data leave unmarked is taken to be none.
        out: where to write the classifier, with its mistakes beside it. By default nothing is written.
        encoder, subwords, pool, layer, model, elmo, diora, diora_cb: each a value, or a list of them.
        max_memory: in bytes.
        reading: fields of `ReadOptions`, such as `columns` and `encoding`.
    """
    sources = [source for source in (data, train, dev, test) if source is not None]
    if not sources:
        raise UserError("give your labelled phrases with --data. `phrase-probe fit --example` prints some")
    if folds is not None and not FEWEST_FOLDS <= folds <= MOST_FOLDS:
        raise UserError(f"folds must be from {FEWEST_FOLDS} to {MOST_FOLDS}")
    if find and (subwords or pool):
        raise UserError("--subwords and --pool have no effect with --find, which reads each word's states")
    models = {"model": model, "diora": diora, "diora_cb": diora_cb, "elmo": elmo}
    named = {flag: _listed(value) for flag, value in models.items()}
    encoders = _listed(encoder) or implied_encoders(named) or ["bert"]
    runtime = Runtime(
        str(device), precision, Path(cache_dir) if cache_dir else None, offline, trust_remote_code
    )
    corpus = load_corpus(data, train=train, dev=dev, test=test, runtime=runtime, **reading)
    if corpus.task != TASK:
        raise UserError(
            f"fit classifies single phrases, and {corpus.stem} holds pairs. "
            f"To compare encoders on them, use `phrase-probe run --task {corpus.task}`"
        )
    inputs = [path for paths in (*map(as_paths, sources), *named.values()) for path in paths or ()]
    outputs = out and Outputs(Path(out).expanduser(), WriteGuard(inputs, force))
    registry = Registry(runtime, seed, named)
    fitting = Fitting(runtime, named, seed, folds, split_seed, max_memory)
    if find:
        classifier, mistakes = fitting.find(corpus, finding.candidates_of(registry, encoders, _listed(layer)))
    else:
        axes = {"subwords": _listed(subwords), "pool": _listed(pool), "layer": _listed(layer)}
        classifier, assessment = fitting.run(corpus, registry.select(encoders, "suite", **axes))
        classifier.summary, mistakes = summary(assessment), mistakes_csv(assessment.estimate)
        if _suits_finding(corpus):
            classifier.summary += f"\n\n{_FIND_HINT}"
    if outputs:
        outputs.write(classifier, mistakes)
    return classifier


@dataclass(frozen=True)
class Fitting:
    """The settings of one `fit`.

    Attributes:
        models: as for `Registry`.
        folds: cross-validate in so many folds, even large data or data with a dev part.
    """

    runtime: Runtime
    models: Mapping[str, Sequence[str] | None]
    seed: int = 0
    folds: int | None = None
    split_seed: int = 0
    max_memory: int | None = None

    def run(self, corpus: Corpus, variants: Sequence[Variant]) -> tuple[Classifier, Assessment]:
        """The classifier, and what to expect of it."""
        named = named_parts(corpus.parts)
        documents = [*named.train, *named.dev] if named else corpus.documents
        dataset = self._dataset(corpus, sentences_of(documents), sentences_of(named.test if named else ()))
        train, test = (task_named(TASK).of(dataset, split, 0) for split in ("train", "test"))
        if len(labels := {item.target for item in train.items}) < 2:
            hint = f". {_FIND_HINT}" * _suits_finding(corpus)
            raise UserError(
                f"a classifier needs two or more labels, and {corpus.stem} has {len(labels)}{hint}"
            )
        if named and named.test and not test.items:
            raise UserError(f"the test part of {corpus.stem} has no labelled phrases")
        both = occurrences(train, dataset.train) + occurrences(test, dataset.test)
        is_new = Overlap(both, True).is_new(len(train.items)) if test.items else np.zeros(0, bool)
        leads_with_test = not self.folds and 0 < min(_FEWEST_NEW, len(is_new)) <= int(is_new.sum())
        has_dev = leads_with_test and named and named.train and named.dev
        if has_dev and self.split_seed:
            raise UserError("--split-seed has no effect, since the data comes with its train, dev and test")

        source = VectorSource(self.runtime)
        context = Context(
            replace(dataset, test=()), source, self.seed, vector_memory(source, self.max_memory)
        )
        exact, cache = self._registry(), VectorCache(source, context.memory)
        with arithmetic(self.runtime.precision):
            if self.folds or not (has_dev or len(train.items) > SMALL_DATA):
                assessment = cross_validate(context, self.folds, _encoders(exact, variants), cache)
            else:
                if leads_with_test:
                    # The user's test part is scored below, by the classifier that is saved.
                    split = split_parts(corpus.parts, self.split_seed, by_phrase=True)
                    split = split._replace(test=split.dev)
                else:
                    split = random_split(documents, self.split_seed, by_phrase=True)
                parts = replace(
                    dataset, train=split.train, dev=split.dev, test=split.test, split_method=split.method
                )
                context = replace(context, dataset=parts)
                # Cached hidden states are in half precision. They serve the choice, but not the final fit.
                assessment = hold_out(context, _encoders(self._registry(store=True), variants))
            candidates = {candidate.variant: candidate for candidate in assessment.ranking}
            leaders = [candidates[family[0]] for family in families_of(candidates).values()]
            classifiers = [
                self._classifier(exact, leader, assessment.temperature, train, cache)
                for leader in (leaders if leads_with_test else leaders[:1])
            ]
        if test.items:
            assessment = _with_test(
                assessment, classifiers, train, test, dataset.test, is_new, leads_with_test
            )
        found = scores(assessment.estimate, assessment.estimate.predicted)
        classifiers[0].description = msgspec.structs.replace(classifiers[0].description, scores=found)
        return classifiers[0], assessment

    def find(self, corpus: Corpus, candidates: Sequence[finding.Candidate]) -> tuple[Classifier, str]:
        """The classifier that also finds phrases, and its held-out mistakes as CSV."""
        if 2 * _whole_sentences(corpus) > len(corpus.sentences) and not corpus.is_treebank:
            raise UserError(
                f"--find needs phrases in their sentences, and those of {corpus.stem} stand alone"
            )
        named = named_parts(corpus.parts)
        train = sentences_of([*named.train, *named.dev] if named else corpus.documents)
        runnable = _encoders(self._registry(), [candidate.variant for candidate in candidates])
        fitted = finding.fit_tagger(
            train,
            sentences_of(named.test if named else ()),
            corpus.shortest_span,
            [candidate for candidate in candidates if candidate.variant in runnable],
            self._registry,
            self.folds,
            (self.seed, self.split_seed),
            vector_memory(VectorSource(replace(self.runtime, device="cpu")), self.max_memory),
        )
        tagger, estimate = fitted.tagger, fitted.estimates[0].ours
        encoder = TextEncoder(self._registry(precision="float32"), fitted.variant)
        description = self._description(
            encoder,
            [end - start for example in fitted.data.examples for start, end in example.spans],
            labels=fitted.data.labels,
            in_context=True,
            strength=fitted.labeller_C,
            scores=estimate.scores,
            finding=tagger.finding,
        )
        classifier = Classifier(encoder, description, tagger.labeller, tagger.finder)
        classifier.summary = fitted.summary()
        return classifier, estimate.mistakes_csv()

    def _dataset(self, corpus: Corpus, train: Sequence[Sentence], test: Sequence[Sentence]) -> Dataset:
        """The sentences that have labelled phrases."""
        train, test = (tuple(s for s in part if s.phrases(corpus.shortest_span)) for part in (train, test))
        return Dataset(
            corpus.stem, train, (), test, corpus.is_treebank, by_phrase=True, split_seed=self.split_seed
        )

    def _classifier(
        self,
        registry: Registry,
        candidate: Candidate,
        temperature: float,
        examples: Examples,
        cache: VectorCache,
    ) -> Classifier:
        """A candidate fitted on all of `examples`."""
        variant = candidate.variant
        labels, linear = _refit(registry.load(variant, SAMPLE), examples, candidate.C, cache)
        # A fresh encoder computes only the layers of this variant.
        encoder = TextEncoder(self._registry(precision="float32"), variant)
        widths = [end - start for ((_, start, end),), _ in examples.items]
        facts = {"in_context": _in_context(examples), "strength": candidate.C, "temperature": temperature}
        description = self._description(encoder, widths, labels=labels, **facts)
        if not description.in_context and _are_sentences(examples.sentences):
            description = msgspec.structs.replace(description, usual_words=0)
        return Classifier(encoder, description, linear)

    def _description(self, encoder: TextEncoder, widths: Sequence[int], **facts: Any) -> Description:
        """The description of a classifier on `encoder`, whose training phrases have `widths` words."""
        named = variant_fields(encoder.variant)
        named["model"] = _absolute(named["model"])
        return Description(
            **named,
            elmo=_absolute((self.models.get("elmo") or [""])[0]) if "word_vectors" in encoder.about else "",
            seed=self.seed,
            revision=encoder.about.get("revision", ""),
            fingerprint=encoder.fingerprint,
            examples=len(widths),
            usual_words=int(np.percentile(widths, 95, method="higher")),
            **facts,
        )

    def _registry(self, store: bool = False, precision: str | None = None) -> Registry:
        runtime = replace(self.runtime, precision=precision or self.runtime.precision)
        return Registry(runtime, self.seed, self.models, store=store)


class Outputs:
    """The paths of a classifier and of its mistakes. Both are checked at once, and again before writing."""

    def __init__(self, out: Path, guard: WriteGuard) -> None:
        self._out, self._guard = out, guard
        self.mistakes = out.parent / f"{out.name.removesuffix('.safetensors')}.mistakes.csv"
        guard.check(out, self.mistakes, ours=self._is_ours)

    def write(self, classifier: Classifier, mistakes_text: str) -> None:
        """Write both, with a hash of the mistakes in the classifier's description."""
        self._guard.check(self._out, self.mistakes, ours=self._is_ours)
        with atomic_paths(self._out, self.mistakes) as (out, mistakes):
            mistakes.write_bytes(mistakes_text.encode())
            classifier.description = msgspec.structs.replace(
                classifier.description, mistakes_hash=file_digest(mistakes)
            )
            out.write_bytes(classifier.to_bytes())
        log.info("Fitted on %s phrases and saved to %s.", f"{classifier.description.examples:,}", self._out)
        log.info("The held-out mistakes are in %s.", self.mistakes)

    def _is_ours(self, path: Path) -> bool:
        with suppress(UserError):
            description, *_ = read_classifier(self._out)
            return path == self._out or file_digest(path) == description.mistakes_hash
        return False


def _with_test(
    assessment: Assessment,
    classifiers: Sequence[Classifier],
    train: Examples,
    test: Examples,
    sentences: Sequence[Sentence],
    is_new: np.ndarray,
    leads: bool,
) -> Assessment:
    """`assessment`, with what the fitted classifiers score on the user's test part.

    Args:
        classifiers: the winner, and then the best of each other family.
        is_new: (test examples,), whether each shares no phrase, text or group with `train`.
        leads: whether the new ones give the first estimate.
    """
    labels = classifiers[0].labels
    labels = labels + sorted({str(item.target) for item in test.items} - set(labels))
    phrases = [Phrase(sentences[n].words, (start, end)) for ((n, start, end),), _ in test.items]
    chances = [classifier.probabilities(phrases) for classifier in classifiers]
    predicted = [table.argmax(1) for table in chances]
    gold, units = numbered(test, labels), Overlap(occurrences(test, sentences), True).units

    def estimate(method: str, rows: np.ndarray) -> HeldOutPredictions:
        return HeldOutPredictions(
            method, sentences, grouped(test, units, rows), labels, gold[rows], predicted[0][rows]
        )

    shared = f"of your whole test part, {(~is_new).sum():,} sharing a phrase, text or group with training"
    whole = estimate(shared, np.arange(len(gold)))
    if not leads:
        return replace(assessment, others=[whole, *assessment.others])
    rows = np.flatnonzero(is_new)
    families = families_of(classifier.encoder.variant for classifier in classifiers)
    new = replace(
        estimate("of your test part, none sharing a phrase, text or group with training", rows),
        families={name: guesses[rows] for name, guesses in zip(families, predicted, strict=True)},
        controls={
            NGRAMS: ngram_predictions(train, [test], labels)[assessment.ngram_choice, rows],
            MAJORITY: np.full(len(rows), np.bincount(numbered(train, labels)).argmax()),
        },
        probability=chances[0].max(1)[rows],
    )
    return replace(
        assessment, estimate=new, rare=rare_labels(train, new), others=[] if is_new.all() else [whole]
    )


def _encoders(registry: Registry, variants: Sequence[Variant]) -> dict[Variant, PhraseEncoder]:
    """The encoders of the variants that can run here and be saved. If none can, the first cause is raised."""
    found, causes = {}, {}
    for variant in variants:
        try:
            if variant.pool == ATTENTION or variant.layer == MIX:
                raise Inapplicable("a saved classifier cannot use --pool attention or --layer mix")
            found[variant] = registry.load(variant, SAMPLE)
        except Unavailable as error:
            causes[variant.encoder, str(error)] = error
    if not found:
        raise next(iter(causes.values()))
    for encoder, cause in causes:
        log.warning("variants of %s were not run: %s", encoder, cause)
    return found


def _refit(
    encoder: PhraseEncoder, examples: Examples, C: float, cache: VectorCache
) -> tuple[list[str], Linear]:
    labels, gold = np.unique([str(item.target) for item in examples.items], return_inverse=True)
    blocks = cache.train(encoder.blocks(), SpanSet.of(examples), np.arange(len(gold)))
    train = Labelled(blocks, torch.from_numpy(gold).to(blocks[0].device))
    ((probe,),) = Logistic(train, [range(len(blocks))], len(labels)).fit([C])
    tensors = (
        torch.cat([block.mean for block in blocks]),
        torch.cat([block.deviation for block in blocks]),
        torch.cat(list(probe.weights), 1),
        probe.bias,
    )
    return labels.tolist(), Linear(*(tensor.cpu().numpy() for tensor in tensors))


def _listed(given: Choices) -> list[str] | None:
    values = [given] if isinstance(given, (str, int, os.PathLike)) else given
    return None if values is None else list(map(str, values))


def _whole_sentences(corpus: Corpus) -> int:
    """How many of the sentences are nothing but one phrase."""
    return sum([span[:2] for span in s.spans] == [(0, len(s.words))] for s in corpus.sentences)


def _suits_finding(corpus: Corpus) -> bool:
    """Whether all phrases may be marked. A table with one in each text is more likely a list of examples."""
    counts = Counter(len(sentence.spans) > 1 for sentence in corpus.sentences)
    is_listed = corpus.format == "table" and 5 * counts[True] < counts.total()
    return not is_listed and 2 * _whole_sentences(corpus) <= counts.total()


def _in_context(examples: Examples) -> bool:
    return any(end - start < len(examples.sentences[n]) for ((n, start, end),), _ in examples.items)


def _are_sentences(texts: Sequence[Sequence[str]]) -> bool:
    """Whether most end as sentences do, or are longer than names and terms usually are."""
    count = sum(len(words) > 5 or bool(SENTENCE_END.search(" ".join(words))) for words in texts)
    return 2 * count > len(texts)


def _absolute(model: str) -> str:
    """A path made absolute, so that the classifier works from any folder. A name stays as it is."""
    path = os.path.expanduser(model)
    is_name = is_mini(model) or (model in CHECKPOINTS and not os.path.isfile(path))
    return os.path.abspath(path) if os.path.exists(path) and not is_name else model
