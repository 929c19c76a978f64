"""A classifier is an encoder and a linear layer. Its file is safetensors, with a description as JSON."""

from __future__ import annotations

import logging
import math
import os
import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from baselines.encoder import Spans
from baselines.errors import Unavailable, UserError, newer_format, unknown_name
from baselines.runtime.files import write_atomically
from baselines.runtime.progress import progress
from baselines.runtime.settings import JOINED, PROMPTED
from probing.classifier.answers import TEXT_WRITERS, Answering, as_frame, predicted_rows, tag_rows
from probing.classifier.finder import ROLES, SHAPES, Finder
from probing.classifier.tagging import Finding, Linear, Tagged, Tagger, WordStates
from probing.corpora.passages import Passage, given_passages, read_passages
from probing.corpora.phrases import PhraseFile, PhraseRow, RowFile, read_phrases
from probing.corpora.raw_text import SENTENCE_END
from probing.corpora.sources import Source
from probing.corpora.types import Malformed
from probing.embedding.files import chunks_of
from probing.embedding.text import PathLike, Phrase, TextEncoder, Texts, load_encoder, phrases_in
from probing.records.formats import migrated_model

if TYPE_CHECKING:
    from pandas import DataFrame

# Format 3 adds the finder. A classifier without one is written as 2, which earlier releases can read.
FORMAT_VERSION, _WITHOUT_FINDER = 3, 2
# `Description.usual_words` of a classifier that was fitted in context before that was stored.
_USUAL_WORDS = 6
_KEY = "classifier"

log = logging.getLogger(__name__)


class Description(msgspec.Struct, frozen=True):
    """All that a classifier holds besides its tensors.

    Attributes:
        model: the name or absolute path of the encoder's weights.
        elmo: the name or path of the ELMo whose word vectors a DIORA reads.
        revision: the hub's commit, or a hash of the model's files.
        fingerprint: of the encoder in float32.
        in_context: whether its examples had sentences around them.
        strength: scikit-learn's C.
        reading: how a transformer reads the text, one of `runtime.settings.READINGS`.
        scores: the estimates that `fit` printed, in percent.
        mistakes_hash: of the CSV file written with it. `fit` replaces that file only if it is unchanged.
        temperature: divides the logits, which calibrates the probabilities. Format 1 has none.
        usual_words: 95% of the training phrases have at most so many. 0 if it is not known, or if
            they were sentences themselves.
        finding: if it was fitted with `--find`. Its labels are then read from `tagging.span_vectors`.
    """

    labels: list[str]
    encoder: str
    model: str
    subwords: str
    pool: str
    layer: str
    elmo: str
    seed: int
    revision: str
    fingerprint: str
    in_context: bool
    strength: float
    examples: int
    reading: str = PROMPTED
    scores: dict[str, float] = {}
    mistakes_hash: str = ""
    temperature: Annotated[float, msgspec.Meta(gt=0)] = 1.0
    usual_words: int = 0
    finding: Finding | None = None


class Classifier:
    """Labels phrases and, if it was fitted with `find`, finds them. `fit_classifier` makes one.

    Where a method takes `data`, that is a DataFrame or a path, which is read as the commands read it.
    `reading` are their flags for that, such as `columns` and `encoding`.

    Attributes:
        labels: in the order of the columns of `predict_proba`.
        summary: what `fit` printed, if this classifier was just fitted.
    """

    def __init__(
        self, encoder: TextEncoder, description: Description, linear: Linear, finder: Finder | None = None
    ) -> None:
        self.encoder, self.description, self.labels = encoder, description, description.labels
        self.summary, self._linear, self._warned, self._tagger = "", linear, False, None
        if finder and (finding := description.finding):
            self._tagger = Tagger(WordStates(encoder, finding.layers), finding, finder, linear)

    @property
    def scores(self) -> dict[str, float]:
        """The held-out estimate that `fit` printed first, in percent: `accuracy`, or with `find`, `f1`."""
        return self.description.scores

    @property
    def tagger(self) -> Tagger:
        """What finds phrases, or a `UserError`."""
        if self._tagger is None:
            raise UserError(
                "this classifier labels given phrases, as in `predict`. To find them, fit with --find"
            )
        return self._tagger

    def predict(self, texts: Texts | Source, spans: Spans | None = None, **reading: Any) -> list[str]:
        """A label for each row of a DataFrame or a `Path`, or for the arguments of `TextEncoder.embed`."""
        return [self.labels[number] for number in self.predict_proba(texts, spans, **reading).argmax(1)]

    def predict_proba(self, texts: Any, spans: Spans | None = None, **reading: Any) -> np.ndarray:
        """Class probabilities of shape (phrases, labels), for the arguments of `predict`."""
        is_table = hasattr(texts, "columns") and (len(texts.columns) > 1 or bool(reading))
        if spans is not None or not (is_table or isinstance(texts, os.PathLike)):
            return self.probabilities(phrases_in(texts, spans))
        if is_table and texts.empty:
            return self.probabilities([])
        rows = list(chain.from_iterable(self._read(texts, **reading).chunks()))
        lines = {row.line for row in rows}
        if is_table and rows[0].line and (blank := set(range(1, len(texts) + 1)) - lines):
            raise Malformed(rows[0].file, min(blank), "the row has no phrase")
        for row in (row for row in rows if row.problem):
            raise Malformed(row.file, row.line, row.problem)
        return self.probabilities([Phrase(row.words, row.span) for row in rows])

    def predict_table(
        self, data: Source, *, min_probability: float = 0.0, top: int = 1, **reading: Any
    ) -> DataFrame:
        """The table that `phrase-probe predict` writes."""
        file = self._read(data, **reading)
        answers, answering = list(self.answers(file)), Answering(self.labels, min_probability, top)
        positions = [row.line - 1 for row, chances in answers for _ in answering.cells(chances)]
        return as_frame(list(predicted_rows(file, answers, answering)), file.header, data, positions)

    def tag(
        self, texts: Texts | Source, *, min_probability: float = 0.0, top: int = 1, **reading: Any
    ) -> DataFrame:
        """The table that `phrase-probe tag` writes, with a row for each phrase that is found.

        Args:
            texts: a DataFrame with a column `text`, a `Path`, strings, or lists of words. The offsets count
                words in a list of words, and otherwise characters. `row` is a text's position, from 0.
                A DataFrame or a Series passes its index on, and may have missing texts.
        """
        from pandas import Series, to_numeric

        file, answering = _passages_in(texts, reading), Answering(self.labels, min_probability, top)
        is_listed = not (isinstance(texts, os.PathLike) or hasattr(texts, "columns"))
        rows = list(tag_rows(file.header, self.tagged(file), answering, in_words=is_listed))
        data = texts.to_frame()[[]] if isinstance(texts, Series) else texts
        positions = [int(str(row[0])) for row in rows[1:] if hasattr(data, "columns")]
        frame = as_frame(rows, [None, *file.header[1:]], data, positions)
        places = [name for name in file.header[:3] if name in ("row", "line")][:1]
        return frame.assign(**{name: to_numeric(frame[name]) for name in places})

    def tag_as(
        self, kind: str, texts: Texts | Source, *, min_probability: float = 0.0, **reading: Any
    ) -> str:
        """What `phrase-probe tag --to KIND` writes: `jsonl`, `conll` or `html`. `texts` is as for `tag`."""
        if kind not in TEXT_WRITERS:
            raise unknown_name("kind of output", kind, TEXT_WRITERS)
        file, answering = _passages_in(texts, reading), Answering(self.labels, min_probability)
        return "".join(
            TEXT_WRITERS[kind](file.header, self.tagged(file), answering, self.tagger.finding.depth)
        )

    def score(self, data: Source, *, find: bool | None = None, **reading: Any) -> dict[str, float]:
        """`scores` on labelled data: those of `tag --score` if `find`, and else of `predict --score`.

        Args:
            find: by default, whether the classifier can.
        """
        from probing.classifier.span_scores import found_phrases
        from probing.classifier.summary import GivenLabels

        if self._tagger is not None if find is None else find:
            texts = list(self.tagged(read_passages(data, labelled=True, **reading)))
            return found_phrases(texts, Answering(self.labels)).scores
        file = self._read(data, labelled=True, **reading)
        return GivenLabels(self.labels, list(self.answers(file))).scores

    def answers(self, file: PhraseFile) -> Iterator[tuple[PhraseRow, np.ndarray]]:
        """Each row with its class probabilities, a chunk at a time. A row with a problem has none."""
        for rows, phrases in chunks_of(file):
            found = iter(self.probabilities(phrases))
            yield from ((row, np.empty(0) if row.problem else next(found)) for row in rows)

    def tagged(self, file: RowFile[Passage]) -> Iterator[Tagged]:
        """Each passage with its phrases, a batch at a time."""
        texts = self.tagger.tag(chain.from_iterable(file.chunks()))
        yield from progress(texts, total=file.row_count, label="tagging", unit="text")

    def probabilities(self, phrases: Sequence[Phrase]) -> np.ndarray:
        """Class probabilities of shape (phrases, labels), for phrases given as word spans.

        A classifier that was fitted on phrases without context ignores the context of these too.
        """
        if not self.description.in_context:
            phrases = [phrase.alone() for phrase in phrases]
        elif phrases and not self._warned and all(phrase == phrase.alone() for phrase in phrases):
            log.warning(
                "this classifier was fitted on phrases in sentences, and may do worse without them. "
                "To find the phrases of whole sentences, use `tag`"
            )
            self._warned = True
        parts = self._tagger.vectors(phrases) if self._tagger else self.encoder.chunks(phrases)
        by_part = [self._linear.logits(torch.from_numpy(vectors)) for vectors in parts]
        logits = torch.cat([torch.empty(0, len(self.labels)), *by_part])
        return (logits / self.description.temperature).softmax(1).numpy()

    def check_phrases(self, file: PhraseFile) -> None:
        """Refuse an input whose phrases are mostly whole sentences, unless such were the training phrases."""
        rows = [row for row in next(file.chunks()) if not row.problem]
        usual = self.description.usual_words or (_USUAL_WORDS if self.description.in_context else math.inf)

        def is_sentence(row: PhraseRow) -> bool:
            size, is_finished = len(row.words), bool(SENTENCE_END.search(row.phrase))
            return row.span == (0, size) and (
                size > max(usual, 3) and is_finished or size > max(2 * usual, 12)
            )

        if 2 * sum(map(is_sentence, rows)) > len(rows):
            how = "`phrase-probe tag`" if self._tagger else "`phrase-probe tag`, after `fit --find`"
            raise UserError(
                f"{rows[0].file} holds whole sentences, and this classifier labels phrases. "
                f"To find those, use {how}. To label each row as it is, add --whole"
            )

    def save(self, path: PathLike) -> None:
        """Write the file that `load_classifier` reads."""
        write_atomically(Path(path).expanduser(), self.to_bytes())

    def to_bytes(self) -> bytes:
        """The content of the classifier's file."""
        tensors = self._linear._asdict() | (self._tagger.finder._asdict() if self._tagger else {})
        version = FORMAT_VERSION if self._tagger else _WITHOUT_FINDER
        metadata = {"format": str(version), _KEY: msgspec.json.encode(self.description).decode()}
        return save({name: np.ascontiguousarray(x) for name, x in tensors.items()}, metadata)

    def _read(self, data: Source, whole: bool = False, labelled: bool = False, **reading: Any) -> PhraseFile:
        file = read_phrases(data, context=self.description.in_context, labelled=labelled, **reading)
        if not whole:
            self.check_phrases(file)
        return file


def _passages_in(texts: Any, reading: dict[str, Any]) -> RowFile[Passage]:
    """The passages that the argument of `Classifier.tag` names."""
    from pandas import Series

    if isinstance(texts, os.PathLike) or hasattr(texts, "columns") and len(texts):
        return read_passages(texts, **reading)
    if isinstance(texts, str):
        raise UserError("give a list of texts, a DataFrame, or a file or folder as a pathlib.Path")
    if isinstance(texts, Series):
        texts = texts.astype(object).where(texts.notna(), "")
    return given_passages(() if hasattr(texts, "columns") else texts)


def load_classifier(
    path: PathLike, *, model: PathLike | None = None, elmo: PathLike | None = None, **runtime: Any
) -> Classifier:
    """The classifier that `phrase-probe fit` saved. Other weights than it was fitted with are refused.

    Args:
        model, elmo: where its weights are now, if they have moved.
        runtime: `device`, `precision`, `cache_dir`, `offline` and `trust_remote_code`, as for `load_encoder`.
    """
    saved, linear, finder = read_classifier(Path(path).expanduser())
    if ":" in saved.encoder and not runtime.get("trust_remote_code"):
        raise UserError(
            f"{path} would import and run the encoder {saved.encoder}; allow that with --trust-remote-code"
        )
    if not model and Path(saved.model).is_absolute() and not Path(saved.model).exists():
        raise Unavailable(f"{path} needs the model {saved.model}", "Say where it is now with --model")
    axes = {name: getattr(saved, name) for name in ("subwords", "pool", "layer", "reading")}
    load = partial(load_encoder, saved.encoder, **axes, elmo=elmo or saved.elmo, seed=saved.seed, **runtime)
    is_commit = re.fullmatch("[0-9a-f]{40}", saved.revision)
    source = model or (f"{saved.model.partition('@')[0]}@{saved.revision}" if is_commit else saved.model)
    exact = load(model=source, precision="float32")
    if (revision := exact.about.get("revision", "")) != saved.revision:
        raise UserError(
            f"{path} was fitted with revision {saved.revision} of {saved.model}, and {source} has other "
            f"weights (revision {revision}). Give the original ones with --model, or fit again"
        )
    dim = 3 * sum(WordStates(exact, saved.finding.layers).widths) if saved.finding else exact.dim
    if (exact.fingerprint, dim) != (saved.fingerprint, len(linear.mean)):
        raise UserError(
            f"{saved.encoder} gives other vectors than when {path} was fitted: its weights, its word vectors "
            "or its code have changed. Fit again"
        )
    is_exact = runtime.get("precision", "float32") == "float32"
    return Classifier(exact if is_exact else load(model=source), saved, linear, finder)


def read_classifier(path: Path) -> tuple[Description, Linear, Finder | None]:
    """The parts of a classifier's file of any format, or a `UserError`."""
    if not path.is_file():
        raise UserError(f"{path}: there is no such file")
    try:
        with safe_open(path, framework="np") as file:
            metadata = file.metadata() or {}
            if _KEY not in metadata:
                raise UserError(f"{path} is not a classifier that `phrase-probe fit` wrote")
            if (version := metadata.get("format")) not in ("1", "2", str(FORMAT_VERSION)):
                raise newer_format(path, version)
            description = msgspec.json.decode(metadata[_KEY], type=Description)
            linear = Linear(*(file.get_tensor(name).copy() for name in Linear._fields))
            parts = (file.get_tensor(name).copy() for name in Finder._fields)
            finder = Finder(*parts) if description.finding else None
    except (SafetensorError, msgspec.DecodeError) as error:
        raise UserError(f"{path} is damaged, or is not a classifier ({error})") from None
    classes, dim = len(description.labels), linear.mean.size
    fits = [values.shape for values in linear] == [(dim,), (dim,), (classes, dim), (classes,)]
    if finder:
        shapes = [(ROLES, dim // 3 + SHAPES), (ROLES,), (max(1, finder.width_bias.size),)]
        fits &= [values.shape for values in finder] == shapes
    if not (
        fits
        and all(np.isfinite(values).all() for values in (*linear, *(finder or ())))
        and linear.deviation.all()
    ):
        raise UserError(f"{path} is damaged: its tensors are not finite, or do not fit its labels")
    model = migrated_model(description.encoder, description.model)
    reading = JOINED if version == "1" else description.reading
    return msgspec.structs.replace(description, model=model, reading=reading), linear, finder
