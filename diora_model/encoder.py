"""DIORA as a `PhraseEncoder`, and as a parser of lists of words."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Sequence
from dataclasses import asdict

import torch
from torch import Tensor

from baselines.elmo import MINI
from baselines.encoder import PhraseEncoder, Sentences, Span, Spans, check_spans
from baselines.errors import Unavailable, UserError
from baselines.runtime.devices import arithmetic, resolve_device
from baselines.runtime.files import digest, file_digest
from baselines.runtime.settings import Runtime
from baselines.word_vectors import ELMO, is_elmo, load_word_vectors
from diora_model.architecture import Decoding
from diora_model.chart.passes import Chart
from diora_model.checkpoint import read_checkpoint
from diora_model.inference import ChartCache, EmbeddedText, SpanCells, check_sentences
from diora_model.model import Codebook, Diora
from diora_model.shipped import checkpoint_file

_ALGORITHM_VERSION = 2


class DioraEncoder(PhraseEncoder):
    """A span's inside and outside vector, side by side.

    >>> encoder = DioraEncoder()
    >>> encoder.encode([["The", "cat", "sat"]], [[(0, 2)]]).shape == (1, encoder.dim)
    True
    >>> encoder.trees([["Cats", "sleep", "."]])
    [[(0, 2), (0, 3)]]

    Args:
        checkpoint: a file, ours or the original's, or a shipped one: `appendix` (None), `small`, `distilled`.
        kind: `diora`; `diora-cb`, which needs a codebook; `diora-cb-scores`, the code scores of the two
            vectors as they enter the codebook; or `diora-random`, the checkpoint's architecture untrained.
        elmo: ELMo's official name or folder, for a checkpoint that was trained on its character CNN.
        seed: of `diora-random`.
        word_vectors: where the checkpoint's word vectors are now, if they have moved.
        cache: shared by encoders of one checkpoint, so that one chart gives a sentence's cells, code
            scores and tree.

    Attributes:
        model: the `Diora` module, on the runtime's device.
        decoding: the checkpoint's way of choosing trees.
        parameters: the number of the model's weights, without its frozen word vectors.
        chart_key: equal for the encoders that read the same charts.
        is_collinear: whether its vectors vary along few axes, as a codebook's do.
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
        cache: ChartCache | None = None,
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
        self.is_collinear = kind.startswith("diora-cb")
        if kind.startswith("diora-cb"):
            self._codebook()

        self._source, self._source_checked = saved.word_vectors, False
        given = os.fspath(word_vectors) if word_vectors else None
        may_have_moved = is_elmo(self._source.spec) and self._source.spec != f"{ELMO}:{MINI}"
        if given is None and elmo is not None and may_have_moved:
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
        self.parameters = sum(weight.numel() for weight in self.model.parameters())
        self._cache = cache
        self.chart_key = (
            file_digest(path),
            self._vectors.fingerprint,
            untrained and (seed,),
            runtime.precision,
            saved.origin,
            self.decoding,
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
        return self._vectors_of(*self._read(sentences, spans), self._kind == "diora-cb-scores").flatten(1)

    def codes(self, sentences: Sentences, spans: Spans) -> Tensor:
        """For each span, the code that scores highest on its inside vector: int64 (total spans,)."""
        self._codebook()
        return self._vectors_of(*self._read(sentences, spans), True)[:, 0].argmax(-1)

    def trees(
        self, sentences: Sentences, decoder: str | None = None, punctuation: str | None = None
    ) -> list[list[Span]]:
        """Each sentence's n-1 binary brackets, sorted. Options left out are those of `decoding`."""
        decoding = Decoding(decoder or self.decoding.decoder, punctuation or self.decoding.punctuation)
        check_sentences(sentences)
        places = [number for number, words in enumerate(sentences) if len(words) > 1]
        needed = [sentences[number] for number in places]
        may_be_kept = self._cache is not None and decoding == self.decoding
        if may_be_kept and (kept := self._kept(self._keys(sentences, places))):
            trees = iter([list(cells.tree) for cells in kept])
        else:
            with arithmetic(self._runtime.precision):
                trees = iter(EmbeddedText(needed, self._embed, self._spell).trees(self.model, decoding))
        return [next(trees) if len(words) > 1 else [] for words in sentences]

    def parse(self, sentences: Sentences, punctuation: str | None = None) -> tuple[list[list[Span]], Tensor]:
        """`trees`, and what `encode` gives for their brackets, from one chart for each sentence."""
        decoding = Decoding(self.decoding.decoder, punctuation or self.decoding.punctuation)
        check_sentences(sentences)
        needed = [words for words in sentences if len(words) > 1]
        found = self._fill(needed, [[]] * len(needed), decoding)
        vectors = self._vectors_of(found, [cells.tree for cells in found], self._kind == "diora-cb-scores")
        trees = (cells.tree for cells in found)
        return [next(trees) if len(words) > 1 else [] for words in sentences], vectors.flatten(1)

    def _vectors_of(self, sentence_cells: Sequence[SpanCells], spans: Spans, code_scores: bool) -> Tensor:
        """Inside and outside vectors (total spans, 2, size), or their code scores."""
        parts = [cells.of(wanted, code_scores) for cells, wanted in zip(sentence_cells, spans, strict=True)]
        cells = torch.cat(parts or [torch.empty(0, 2, self.model.architecture.size)]).to(self._device)
        with arithmetic(self._runtime.precision):
            return self._codebook()(cells) if code_scores else cells

    def _read(self, sentences: Sentences, spans: Spans) -> tuple[list[SpanCells], Spans]:
        """The cells and the spans of each sentence that has spans."""
        check_spans(sentences, spans)
        places = [number for number, sentence_spans in enumerate(spans) if len(sentence_spans)]
        needed = [sentences[number] for number in places]
        wanted = [[(int(start), int(end)) for start, end in spans[number]] for number in places]
        check_sentences(needed)
        if self._cache is None:
            return self._fill(needed, wanted, None), wanted
        # All are kept or all computed, since a batch of other sentences would round differently.
        kept = self._kept(keys := self._keys(sentences, places))
        if kept and all(set(new) <= old.rows.keys() for new, old in zip(wanted, kept, strict=True)):
            return kept, wanted
        more = [[*new, *old.rows] for new, old in zip(wanted, kept, strict=True)] if kept else wanted
        found = self._fill(needed, more, self.decoding)
        for key, cells in zip(keys, found, strict=True):
            self._cache.keep(key, cells)
        return found, wanted

    def _keys(self, sentences: Sentences, places: Sequence[int]) -> list[Hashable]:
        """Cells are cached by place in a text, since a sentence may recur with other spans."""
        text = digest([list(words) for words in sentences])
        return [(self.chart_key, text, number) for number in places]

    def _kept(self, keys: Sequence[Hashable]) -> list[SpanCells]:
        """Every sentence's cached cells; none if one is missing."""
        kept = [self._cache and self._cache.get(key) for key in keys]
        return [cells for cells in kept if cells] if all(kept) else []

    def _fill(self, sentences: Sentences, spans: Spans, decoding: Decoding | None) -> list[SpanCells]:
        """Read these spans from each sentence's chart, and with a `decoding` its tree and its brackets."""

        def read(chart: Chart, batch: Sequence[int]) -> list[SpanCells]:
            trees: list[list[Span]] = [[] for _ in batch]
            if decoding:
                trees = chart.trees(decoding.decoder, decoding.punctuation, [sentences[n] for n in batch])
            wanted = [list(dict.fromkeys([*spans[n], *tree])) for n, tree in zip(batch, trees, strict=True)]
            cells = chart.vectors(wanted)
            if self.model.codebook:
                cells = torch.cat([cells, chart.vectors(wanted, before_codebook=True)], 1)
            rows = [{span: row for row, span in enumerate(some)} for some in wanted]
            return list(map(SpanCells, trees, rows, cells.split(list(map(len, wanted)))))

        if not sentences:
            return []
        with arithmetic(self._runtime.precision):
            return EmbeddedText(sentences, self._embed, self._spell).map_charts(
                self.model, read, outside=True
            )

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
