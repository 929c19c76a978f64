"""Any encoder by name, with a method for raw text."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import index
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from baselines.backbone import Lock
from baselines.encoder import (
    PhraseEncoder,
    Sentences,
    Span,
    Spans,
    Storage,
    Variant,
    check_spans,
    checked_vectors,
    typed_gaps,
    words_between,
)
from baselines.errors import UserError
from baselines.families import TRANSFORMERS, Weights
from baselines.runtime.devices import arithmetic
from baselines.runtime.progress import progress
from baselines.runtime.settings import PROMPTED, Runtime
from probing.corpora.raw_text import place_spans, whole_phrase
from probing.embedding import DEFAULT, USUAL, USUAL_FOR_DECODERS
from probing.encoders.families import FAMILIES
from probing.encoders.registry import Registry
from probing.vectors import SpanSet

Texts = Iterable[str | Sequence[str]]
PathLike = str | os.PathLike[str]

# What a user's own encoder is tried on. Saved classifiers hold a fingerprint that depends on this.
SAMPLE = (("The", "old", "cat", "sat", "on", "a", "mat", "."), ("Prices", "rose", "again", "."))


class Phrase(NamedTuple):
    """A span of words in its sentence."""

    words: tuple[str, ...]
    span: Span

    def alone(self) -> Phrase:
        """The same words without their context."""
        start, end = self.span
        return Phrase(words_between(self.words, start, end), (0, end - start))


def by_sentence(phrases: Sequence[Phrase]) -> list[list[Phrase]]:
    """The runs of neighbouring phrases whose sentence has the same words, typed in the same way."""
    return [list(run) for _, run in groupby(phrases, lambda item: (item.words, typed_gaps(item.words)))]


class TextEncoder(PhraseEncoder):
    """An encoder that also reads raw text. `load_encoder` makes one, and threads can share it.

    Attributes:
        variant: its family, model and axes.
    """

    def __init__(self, registry: Registry, variant: Variant) -> None:
        self.variant, self.precision = variant, registry.runtime.precision
        self._inner = inner = registry.load(variant, SAMPLE)
        self.dim, self.fingerprint = inner.dim, inner.fingerprint
        self.about, self.cheap = inner.about, inner.cheap
        self._lock = Lock()

    def embed(self, texts: Texts, spans: Spans | None = None) -> np.ndarray:
        """A float32 vector for each span, in order: (spans, dim).

        Args:
            texts: strings, or lists of words.
            spans: for each text, its half-open (start, end) offsets: of characters in a string, and of words
                in a list. By default each text is one phrase.
        """
        return np.concatenate([np.empty((0, self.dim), np.float32), *self.chunks(phrases_in(texts, spans))])

    def chunks(self, phrases: Sequence[Phrase]) -> Iterator[np.ndarray]:
        """The phrases' vectors in order, some thousand words at a time. Neighbours share their sentence."""
        runs = by_sentence(phrases)
        spans = SpanSet([run[0].words for run in runs], [[phrase.span for phrase in run] for run in runs])
        for _, chunk in progress(list(spans.placed_chunks()), label="vectors", unit="chunk"):
            with self._lock, arithmetic(self.precision):
                vectors = checked_vectors(self._inner, chunk.sentences, chunk.spans)
            yield vectors.cpu().numpy()

    def encode(self, sentences: Sentences, spans: Spans) -> Tensor:
        with self._lock:
            return self._inner.encode(sentences, spans)

    def blocks(self) -> Sequence[PhraseEncoder]:
        return self._inner.blocks()

    def storage(self) -> Storage | None:
        return self._inner.storage()

    def __getattr__(self, name: str) -> Any:
        """What only some encoders have, such as DIORA's `trees`."""
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._inner, name)


def load_encoder(
    encoder: str | None = None,
    *,
    model: PathLike | None = None,
    subwords: str | None = None,
    pool: str | None = None,
    layer: str | int | None = None,
    elmo: PathLike | None = None,
    seed: int = 0,
    reading: str = PROMPTED,
    device: str = "cpu",
    precision: str = "float32",
    cache_dir: PathLike | None = None,
    offline: bool = False,
    trust_remote_code: bool = False,
) -> TextEncoder:
    """Any encoder that `--encoder` can name. Its weights load when it first encodes.

    Args:
        encoder: with neither this nor `model`, the small model that `phrase-probe embed` uses.
        model: a transformer's hub name or folder, ELMo's name or folder, or DIORA's checkpoint.
        subwords, pool, layer: as the flags. By default `mean`, `avg` and `last`. A sentence-transformers
            model has the pooling `phrase`, which is that library's vector, and a decoder the layer `33%`.
        elmo: for a DIORA checkpoint that reads ELMo's word vectors.
        seed: of the untrained controls.
        reading: one of `baselines.runtime.settings.READINGS`. A saved classifier names the one that it needs.

    >>> load_encoder("span-length").embed(["the cat", "a small dog"]).argmax(1)
    array([1, 2])
    """
    folder = None if cache_dir is None else Path(cache_dir)
    runtime = Runtime(str(device), precision, folder, offline, trust_remote_code)
    model = model if encoder or model else DEFAULT.model
    name = Registry(runtime).name(encoder or DEFAULT.encoder)
    weights = FAMILIES[name].weights if name in FAMILIES else Weights()
    if name == "all":
        raise UserError("give a single encoder, not all")
    if model and not weights.flag:
        raise UserError(f"{name} takes no model")
    models = {"elmo": [os.fspath(elmo)]} if elmo else {}
    if model and model != weights.default:
        models[weights.flag] = [os.fspath(model)]
    registry = Registry(runtime, seed, models, store=False, reading=reading)
    request = Variant(
        name, subwords or "", pool or "", "" if layer is None else str(layer), *registry.models(name)
    )
    defaults = USUAL
    if weights is TRANSFORMERS and not (request.pool and request.layer):
        transformer = registry.pretrained(registry.source(name, request.model))
        if transformer.is_sentence_model:
            defaults = DEFAULT
        elif transformer.is_decoder:
            defaults = USUAL_FOR_DECODERS
    return TextEncoder(registry, registry.variant(request, defaults))


def phrases_in(texts: Texts, spans: Spans | None = None) -> list[Phrase]:
    """The phrases that the arguments of `TextEncoder.embed` name.

    >>> phrases_in(["He lives in Oslo.", ["a", "b"]], [[(12, 16)], [(1, 2)]])
    [Phrase(words=('He', 'lives', 'in', 'Oslo', '.'), span=(3, 4)), Phrase(words=('a', 'b'), span=(1, 2))]
    """
    if getattr(texts, "shape", ())[1:] == (1,):
        texts = np.asarray(texts, dtype=object).ravel()
    if isinstance(texts, str) or hasattr(texts, "columns"):
        raise UserError("give a list of texts, or one column of a table")
    texts, span_lists = list(texts), None if spans is None else list(spans)
    if span_lists is not None and len(span_lists) != len(texts):
        raise UserError(f"{len(texts)} texts, but {len(span_lists)} lists of spans")
    found = []
    for number, text in enumerate(texts):
        try:
            found += _phrases(text, None if span_lists is None else span_lists[number])
        except UserError as error:
            raise UserError(f"text {number}: {error}") from None
    return found


def _phrases(text: str | Sequence[str], spans: Sequence[Span] | None) -> list[Phrase]:
    try:
        spans = None if spans is None else [(index(start), index(end)) for start, end in spans]
    except (TypeError, ValueError):
        raise UserError(f"its spans must be a list of (start, end) offsets, not {spans!r}") from None
    if isinstance(text, str) and spans is not None:
        sentences, places = place_spans(text, spans) if spans else ([], [])
        return [Phrase(sentences[home].words, span) for home, span in places]
    if isinstance(text, str):
        text = whole_phrase(text).words
    if not isinstance(text, Iterable) or not all(isinstance(word, str) for word in text):
        raise UserError(f"{text!r} is neither a string nor a list of words")
    words = words_between(text, 0, len(text)) if isinstance(text, list | tuple) else tuple(text)
    spans = [(0, len(words))] if spans is None else spans
    check_spans([words], [spans])
    return [Phrase(words, span) for span in spans]
