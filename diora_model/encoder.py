"""DIORA as a `PhraseEncoder`, and as a parser of lists of words."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import asdict

import torch
from torch import Tensor

from baselines.encoder import PhraseEncoder, Sentences, Span, Spans, check_spans
from baselines.errors import Unavailable, UserError
from baselines.runtime.devices import resolve_device
from baselines.runtime.files import digest, file_digest
from baselines.runtime.matmul import arithmetic
from baselines.runtime.settings import Runtime
from baselines.word_vectors import ELMO, is_elmo, load_word_vectors
from diora_model.architecture import Decoding
from diora_model.chart.filled import Chart
from diora_model.checkpoint import read_checkpoint
from diora_model.inference import Corpus, check_sentences
from diora_model.model import Codebook, Diora
from diora_model.shipped import FOLDER, checkpoint_file

SHIPPED = FOLDER

_ALGORITHM_VERSION = 2


class DioraEncoder(PhraseEncoder):
    """A span's inside and outside vector, side by side.

    >>> encoder = DioraEncoder()
    >>> encoder.encode([["The", "cat", "sat"]], [[(0, 2)]]).shape == (1, encoder.dim)
    True
    >>> encoder.trees([["Cats", "sleep", "."]])
    [[(0, 2), (0, 3)]]

    Args:
        checkpoint: a file, ours or the original's, or a shipped one: `small` (None), `appendix`, `distilled`.
        kind: `diora`; `diora-cb`, which needs a codebook; `diora-cb-scores`, the code scores of the two
            vectors as they enter the codebook; or `diora-random`, the checkpoint's architecture untrained.
        elmo: ELMo's official name or folder, for a checkpoint that was trained on its character CNN.
        seed: of `diora-random`.
        word_vectors: where the checkpoint's word vectors are now, if they have moved.

    Attributes:
        model: the `Diora` module, on the runtime's device.
        decoding: the checkpoint's way of choosing trees.
    """

    def __init__(
        self,
        checkpoint: str | os.PathLike[str] | None = None,
        *,
        kind: str = "diora",
        runtime: Runtime = Runtime(),  # noqa: B008 (it is frozen)
        elmo: str | os.PathLike[str] | None = None,
        seed: int = 0,
        word_vectors: str | os.PathLike[str] | None = None,
    ) -> None:
        path = checkpoint_file(checkpoint, kind)
        saved = read_checkpoint(path)
        self._path, self._kind, self._runtime = path, kind, runtime
        self.model, self.decoding = saved.model, saved.decoding
        architecture, untrained = self.model.architecture, kind == "diora-random"
        if untrained:
            self.model = Diora(self.model.embedding_size, architecture, seed)
            self.model.centre.copy_(saved.model.centre)
        self._device = resolve_device(runtime.device)
        self.model.requires_grad_(False).to(self._device)
        if kind.startswith("diora-cb"):
            self._codebook()

        self._source, self._source_checked = saved.word_vectors, False
        given = os.fspath(word_vectors) if word_vectors else None
        if given is None and elmo is not None and is_elmo(self._source.spec):
            given = f"{ELMO}:{os.fspath(elmo)}"
        self._spell: Callable[[str], str] = saved.origin.spell if saved.origin else str.lower
        if saved.origin:
            try:
                given = saved.origin.word_vectors(given, runtime)
            except Unavailable:
                raise
            except UserError as error:
                raise UserError(f"{path}: {error}") from None
        self._vectors = load_word_vectors(given or self._source.spec, runtime)
        if self._vectors.dim != self.model.embedding_size:
            raise UserError(
                f"{path} takes word vectors {self.model.embedding_size} wide, "
                f"not the {self._vectors.dim} of {self._vectors.description}"
            )

        self.dim = 2 * (architecture.codes if kind == "diora-cb-scores" else architecture.size)
        self.fingerprint = digest(
            _ALGORITHM_VERSION,
            file_digest(path),
            kind,
            self._vectors.fingerprint,
            seed if untrained else None,
            runtime.precision,
            *([saved.origin.escapes, saved.origin.cased] if saved.origin else []),
        )
        settings = asdict(architecture) | asdict(self.decoding)
        shown = ["size", "layers", "sharpness", "codes", "decoder", "punctuation"]
        unknown = "not recorded in the checkpoint"
        self.about = {
            "revision": file_digest(path),
            "word_vectors": self._vectors.description,
            "trained_on": "nothing" if untrained else saved.training.get("trained_on", unknown),
            "chosen_on": "nothing" if untrained else saved.training.get("chosen_on", unknown),
            "punctuation": self.decoding.punctuation,
            "settings": ", ".join(f"{name} {settings[name]}" for name in shown),
        }

    def encode(self, sentences: Sentences, spans: Spans) -> Tensor:
        with arithmetic(self._runtime.precision):
            if self._kind == "diora-cb-scores":
                return self._code_scores(sentences, spans).flatten(1)
            return self._cells(sentences, spans).flatten(1)

    def codes(self, sentences: Sentences, spans: Spans) -> Tensor:
        """For each span, the code that scores highest on its inside vector: int64 (total spans,)."""
        with arithmetic(self._runtime.precision):
            return self._code_scores(sentences, spans)[:, 0].argmax(-1)

    def trees(
        self, sentences: Sentences, decoder: str | None = None, punctuation: str | None = None
    ) -> list[list[Span]]:
        """Each sentence's n-1 binary brackets, sorted. Options left out are those of `decoding`."""
        decoding = Decoding(decoder or self.decoding.decoder, punctuation or self.decoding.punctuation)
        check_sentences(sentences)
        corpus = Corpus([words for words in sentences if len(words) > 1], self._embed, self._spell)
        with arithmetic(self._runtime.precision):
            trees = iter(corpus.trees(self.model, decoding))
        return [next(trees) if len(words) > 1 else [] for words in sentences]

    def _code_scores(self, sentences: Sentences, spans: Spans) -> Tensor:
        return self._codebook()(self._cells(sentences, spans, before_codebook=True))

    def _cells(self, sentences: Sentences, spans: Spans, before_codebook: bool = False) -> Tensor:
        """Inside and outside vectors, (total spans, 2, size)."""
        check_spans(sentences, spans)
        needed = [words for words, own in zip(sentences, spans, strict=True) if len(own)]
        wanted = [own for own in spans if len(own)]
        check_sentences(needed)
        if not needed:
            return torch.empty(0, 2, self.model.architecture.size, device=self._device)

        def read(chart: Chart, batch: Sequence[int]) -> Sequence[Tensor]:
            own = [wanted[number] for number in batch]
            return chart.vectors(own, before_codebook).split([len(some) for some in own])

        return torch.cat(Corpus(needed, self._embed, self._spell).through(self.model, read, outside=True))

    def _embed(self, words: Sequence[str]) -> Tensor:
        if not self._source_checked and not self._source.matches(self._vectors):
            raise UserError(
                f"{self._path} was trained on other word vectors than {self._vectors.description}"
            )
        self._source_checked = True
        return self._vectors(words)

    def _codebook(self) -> Codebook:
        if self.model.codebook is None:
            raise UserError(
                f"{self._path} has no codebook. Train one with `python -m probing.train --codes 70`"
            )
        return self.model.codebook
