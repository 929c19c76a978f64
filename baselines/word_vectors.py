"""Context-free word vectors: a transformer's input embeddings, ELMo's character CNN, or a text file."""

from __future__ import annotations

import logging
import os
import re
from abc import ABC, abstractmethod
from codecs import BOM_UTF8
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate, islice
from pathlib import Path
from typing import TextIO
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor

from baselines.backbone import Backbone, States
from baselines.elmo import is_mini
from baselines.elmo.files import find_elmo
from baselines.elmo.model import Elmo
from baselines.encoder import Sentences
from baselines.errors import UserError
from baselines.runtime.devices import resolve_device
from baselines.runtime.files import digest, file_digest
from baselines.runtime.settings import Runtime
from baselines.transformer.hub import Pretrained
from baselines.transformer.subwords import split_words

ELMO = "elmo"

_VERSION = 1
_NUMBER = re.compile(rb"-?\d+\.\d+(e-?\d+)?")
_TEXT_SUFFIXES = (".txt", ".vec")
# Fewer words than these say little about a file: one short phrase may well be unknown.
_WORDS_TO_REFUSE, _WORDS_TO_WARN = 5, 200

log = logging.getLogger(__name__)


class WordVectors(ABC):
    """A vector for any word, whatever stands around it. Weights load at the first call.

    Attributes:
        dim: the width of a vector.
        fingerprint: text that changes whenever the vectors would.
        description: a few words for a report, with no path in them.
        spec: what `load_word_vectors` takes to find these vectors again, from any working directory.
    """

    dim: int
    fingerprint: str
    description: str
    spec: str

    def __init__(self, runtime: Runtime) -> None:
        self._device = resolve_device(runtime.device)

    def __call__(self, words: Sequence[str]) -> Tensor:
        """A float32 tensor (words, dim) on the runtime's device."""
        if not words:
            return torch.empty(0, self.dim, device=self._device)
        return self._vectors(words).to(self._device)

    def centre(self, words: Sequence[str]) -> Tensor:
        """The mean vector (dim,): of a transformer's own vocabulary, and otherwise of `words`."""
        return self(words).mean(0)

    @property
    @abstractmethod
    def parameters(self) -> int:
        """The number of weights behind the vectors."""

    @abstractmethod
    def _vectors(self, words: Sequence[str]) -> Tensor: ...


def load_word_vectors(spec: str | os.PathLike[str], runtime: Runtime) -> WordVectors:
    """The word vectors that `spec` names.

    Args:
        spec: `elmo` (the paper's model), `elmo:NAME_OR_FOLDER`, a GloVe or fastText text file, or a
            transformer's hub name or folder.

    >>> load_word_vectors("google-bert/bert-base-uncased", Runtime())(["the", "cat"]).shape
    torch.Size([2, 768])
    """
    spec = os.fspath(spec)
    if is_elmo(spec):
        return _ElmoTokens(spec.partition(":")[2] or None, runtime)
    path = Path(spec).expanduser()
    if path.is_file() or (path.suffix in _TEXT_SUFFIXES and not path.is_dir()):
        return _TextFile(path, runtime)
    return _InputEmbeddings(spec, runtime)


class WordBackbone(Backbone):
    """The word vectors that `spec` names, as a model whose only layer is layer 0."""

    layers = (0,)

    def __init__(self, spec: str, runtime: Runtime) -> None:
        super().__init__(runtime)
        self._vectors = load_word_vectors(spec, runtime)
        self.width, self.identity = self._vectors.dim, self._vectors.fingerprint
        self.about = {"revision": self.identity}

    @property
    def parameters(self) -> int:
        return self._vectors.parameters

    def compute(self, sentences: Sentences, layers: Sequence[int] = ()) -> States:
        return States.of_words({0: self._vectors([word for words in sentences for word in words])}, sentences)


def is_elmo(spec: str) -> bool:
    """Whether `spec` names ELMo's character CNN."""
    return spec.partition(":")[0] == ELMO


def _located(name: str) -> str:
    folder = Path(name).expanduser()
    return str(folder.resolve()) if folder.exists() else name


class _InputEmbeddings(WordVectors):
    """The mean of a word's pieces' rows in the embedding table."""

    # All DIORAs of a run share one table, for as long as any of them is in use.
    _tables: WeakValueDictionary[str, Tensor] = WeakValueDictionary()

    def __init__(self, name: str, runtime: Runtime) -> None:
        super().__init__(runtime)
        self._model = Pretrained(name, runtime)
        # ALBERT, ELECTRA and OPT-350m embed in fewer dimensions than their hidden states have.
        self.dim = getattr(self._model.text_config, "embedding_size", None) or self._model.last_width
        self.fingerprint = digest("input embeddings", _VERSION, self._model.weights_revision)
        self.spec = _located(name)
        shown = Path(self.spec).name if Path(self.spec).is_absolute() else name
        self.description = f"{shown} input embeddings"

    @property
    def parameters(self) -> int:
        return self.dim * (getattr(self._model.text_config, "vocab_size", None) or len(self._table))

    @cached_property
    def _table(self) -> Tensor:
        key = digest(self.fingerprint, self._model.is_halved)
        if (table := self._tables.get(key)) is None:
            table = self._model.load_model().get_input_embeddings().weight.float()  # type: ignore[operator]
            self._tables[key] = table
        if table.shape[1] != self.dim:
            raise UserError(f"{self.description} are {table.shape[1]} wide, but its config says {self.dim}")
        return table

    def centre(self, words: Sequence[str]) -> Tensor:
        return self._table.mean(0).to(self._device)

    def _vectors(self, words: Sequence[str]) -> Tensor:
        pieces = split_words(self._model.word_tokenizer, words)
        starts = torch.tensor([0, *accumulate(map(len, pieces[:-1]))])
        flat = torch.tensor([piece for ids in pieces for piece in ids])
        return torch.nn.functional.embedding_bag(flat, self._table, starts, mode="mean")


class _ElmoTokens(WordVectors):
    """ELMo's layer 0, which is the character CNN's output twice over."""

    def __init__(self, name: str | None, runtime: Runtime) -> None:
        super().__init__(runtime)
        self._files = find_elmo(name, runtime)
        self.dim = 2 * self._files.options.token_width
        self.fingerprint = digest("elmo tokens", _VERSION, self._files.fingerprint)
        self.spec = f"{ELMO}:{name if is_mini(name) else _located(name)}" if name else ELMO
        mirror = f", from {self._files.mirror}" if self._files.mirror else ""
        self.description = f"ELMo character CNN ({self._files.name}{mirror})"

    @property
    def parameters(self) -> int:
        return self._files.parameters(lstms=False)

    @cached_property
    def _elmo(self) -> Elmo:
        return Elmo.load(self._files, self._device)

    def _vectors(self, words: Sequence[str]) -> Tensor:
        return self._elmo.token_vectors(words).repeat(1, 2)


class _TextFile(WordVectors):
    """A word and its numbers on each line, perhaps under a line of two counts.

    A word that the file lacks takes the first entry that differs from it only in case, or else zeros. Files
    run to gigabytes, so lines are indexed once and parsed when they are asked for.
    """

    def __init__(self, path: Path, runtime: Runtime) -> None:
        super().__init__(runtime)
        self._path = path
        self._promised: int | None = None
        self._covers_some = self._warned = False
        first = next(self._lines(), None)
        if first is None:
            raise UserError(f"{path} is empty")
        number, _, line = first
        _, *values = fields = line.split()
        if len(fields) == 2 and all(field.isdigit() for field in fields):
            self._promised, self.dim = map(int, fields)
        else:
            self.dim = len(values)
            self._parse(line, number)
        self.fingerprint = digest("text file", _VERSION, file_digest(path))
        self.spec = str(path.resolve())
        self.description = f"word vectors in {path.name}"

    @property
    def parameters(self) -> int:
        return self.dim * len(set(self._places.values()))

    def _open(self) -> TextIO:
        return self._path.open(encoding="utf-8", errors="surrogateescape", newline="")

    def _lines(self) -> Iterator[tuple[int, int, bytes]]:
        """The number, offset and bytes of each line that is not blank. Bytes split at ASCII spaces only."""
        with self._open() as file:
            offset = 0
            for number, text in enumerate(file, 1):
                try:
                    line = text.encode()
                except UnicodeError:
                    raise UserError(
                        f"{self._path}, line {number}: not UTF-8. Give GloVe's .txt or fastText's .vec "
                        "file, unpacked and saved as UTF-8"
                    ) from None
                if (content := line if offset else line.removeprefix(BOM_UTF8)).strip():
                    yield number, offset, content
                offset += len(line)

    @cached_property
    def _places(self) -> dict[str, tuple[int, int]]:
        exact: dict[str, tuple[int, int]] = {}
        lines, count = self._lines(), 0
        if self._promised is not None:
            next(lines)
        for number, offset, line in lines:
            exact.setdefault(self._split(line, number)[0].decode(), (number, offset))
            count += 1
        if self._promised not in (None, count):
            raise UserError(f"{self._path} has {count} vectors, but its first line promises {self._promised}")
        return {word.lower(): place for word, place in reversed(exact.items())} | exact

    def _split(self, line: bytes, number: int) -> list[bytes]:
        """From the right, because a few of GloVe's words hold spaces."""
        fields = line.strip().rsplit(None, self.dim)
        too_many = any(map(_NUMBER.fullmatch, fields[0].split()[1:]))
        if not self.dim or len(fields) <= self.dim or too_many:
            raise UserError(
                f"{self._path}, line {number}: expected a word and {self.dim or 'its'} numbers, "
                "with spaces between them"
            )
        return fields

    def _parse(self, line: bytes, number: int) -> np.ndarray:
        values = self._split(line, number)[1:]
        try:
            vector = np.array(values, dtype=np.float32)
            if np.isfinite(vector).all():
                return vector
        except ValueError:
            pass
        raise UserError(f"{self._path}, line {number}: what follows the word is not all finite numbers")

    def _vectors(self, words: Sequence[str]) -> Tensor:
        self._check_coverage(words, _WORDS_TO_REFUSE)
        vectors = np.zeros((len(words), self.dim), dtype=np.float32)
        with self._open() as file:
            for row, word in enumerate(words):
                if place := self._place(word):
                    number, offset = place
                    file.seek(offset)
                    vectors[row] = self._parse(file.readline().encode(), number)
        return torch.from_numpy(vectors)

    def centre(self, words: Sequence[str]) -> Tensor:
        self._check_coverage(words, 1)
        return super().centre(words)

    def _place(self, word: str) -> tuple[int, int] | None:
        return self._places.get(word) or self._places.get(word.lower())

    def _check_coverage(self, words: Sequence[str], enough: int) -> None:
        """Refuse a file that has had none of the words so far, and warn of one that has few."""
        types = list(dict.fromkeys(words))
        known = sum(self._place(word) is not None for word in types)
        self._covers_some |= known > 0
        if not self._covers_some and len(types) >= enough:
            raise UserError(
                f"{self._path} has a vector for none of the text's words ({', '.join(map(repr, types[:3]))}, "
                f"...). Its own are {', '.join(map(repr, islice(self._places, 3)))}, ... "
                "Give vectors for the language of the text"
            )
        if not self._warned and len(types) >= _WORDS_TO_WARN and known < len(types) / 2:
            self._warned = True
            log.warning(
                "%s has only %d of %d distinct words; the rest get zeros", self._path, known, len(types)
            )
