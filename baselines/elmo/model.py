"""The whole model: words in, three layers out."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from baselines.elmo.characters import SENTENCE_END, SENTENCE_START, character_cnn
from baselines.elmo.files import ElmoFiles
from baselines.elmo.layout import LSTM_LAYERS, Options, array_shapes, lstm_group, open_weights
from baselines.elmo.lstm import Lstm
from baselines.encoder import Sentences
from baselines.errors import UserError
from baselines.runtime.devices import halving, resolve_device
from baselines.runtime.progress import progress

_WORDS_PER_BATCH = 256
_TOKENS_PER_BATCH = 4096


class Elmo:
    """A frozen ELMo. Every sentence starts from zero state, so order and batching change nothing.

    Example::

        elmo = Elmo.load(find_elmo(None, Runtime()), "cpu")
        elmo.layers([["the", "cat", "sat"], ["hello"]]).shape  # (3, 4, 1024)
    """

    def __init__(self, weights: Mapping[str, Tensor], options: Options) -> None:
        self._cnn = {name: array for name, array in weights.items() if not name.startswith("RNN")}
        self._options = options
        self._directions = [
            [Lstm(weights, lstm_group(direction, layer), options) for layer in range(LSTM_LAYERS)]
            for direction in range(2)
        ]
        self.token_width = options.token_width
        self.device = weights["char_embed"].device

    @classmethod
    def load(cls, files: ElmoFiles, device: str | torch.device = "cpu") -> Elmo:
        """Read the weights onto `device`, where the results will lie too."""
        device = resolve_device(device)
        weights = {}
        with open_weights(files.weights, files.options) as file:
            for name in array_shapes(files.options):
                array = np.asarray(file[name], dtype=np.float32)
                if not np.isfinite(array).all():
                    raise UserError(f"{files.weights} is damaged: {name} holds values that are not finite")
                weights[name] = torch.from_numpy(array).to(device)
        return cls(weights, files.options)

    def token_vectors(self, words: Sequence[str]) -> Tensor:
        """The character CNN's output: float32 (words, token width). Each word type is computed once."""
        vectors, row_of = self._type_vectors(words)
        return vectors[self._index([row_of[word] for word in words])]

    def layers(self, sentences: Sentences, top: int = LSTM_LAYERS) -> Tensor:
        """Layers 0 to `top` of all words, in order: float32 (top + 1, total words, 2 * token width).

        Layer 0 is the token vector twice. Layers 1 and 2 are the forward state, then the backward one.
        """
        if any(isinstance(sentence, str) for sentence in sentences):
            raise UserError("each sentence must be a list of words, not a string")
        words = [word for sentence in sentences for word in sentence]
        vectors, row_of = self._type_vectors([SENTENCE_START, SENTENCE_END, *words])
        rows = [row_of[word] for word in words]
        marks = row_of[SENTENCE_START], row_of[SENTENCE_END]
        result = vectors.new_empty(1 + top, len(words), 2, self.token_width)
        result[0] = vectors[self._index(rows)].unsqueeze(1)

        def fill(batch: Sequence[range]) -> None:
            for direction, readings in enumerate((batch, [positions[::-1] for positions in batch])):
                places, steps = _pack(readings)
                # The opening mark is read first. The closing one comes after every word, so it is left out.
                tokens = [marks[direction]] * len(batch) + [rows[place] for place in places]
                states = self._read(direction, vectors, tokens, [len(batch), *steps], top)
                result[1:, :, direction].index_copy_(1, self._index(places), states[:, len(batch) :])

        with progress(label="ELMo", total=len(words), unit="word") as bar:
            for batch in _batches([len(sentence) for sentence in sentences]) if top else ():
                for done, _ in halving(fill, batch):
                    bar.update(sum(map(len, done)))
        return result.flatten(2)

    def _read(self, direction: int, vectors: Tensor, tokens: list[int], steps: list[int], top: int) -> Tensor:
        """Layers 1 to `top` of one direction, (top, tokens, token width), for packed rows of `vectors`."""
        first, second = self._directions[direction]
        types, rows = np.unique(tokens, return_inverse=True)
        lower = first(vectors[self._index(types)], steps, self._index(rows))
        return lower[None] if top == 1 else torch.stack([lower, second(lower, steps) + lower])

    def _type_vectors(self, words: Sequence[str]) -> tuple[Tensor, dict[str, int]]:
        """A vector for each distinct word, and each word's row."""
        types = sorted(set(words), key=lambda word: (len(word), word))
        parts = [torch.empty(0, self.token_width, dtype=torch.float32, device=self.device)]
        with progress(label="ELMo characters", total=len(types), unit="word") as bar:
            for start in range(0, len(types), _WORDS_PER_BATCH):
                batch = types[start : start + _WORDS_PER_BATCH]
                for done, part in halving(lambda some: character_cnn(some, self._cnn, self._options), batch):
                    parts.append(part)
                    bar.update(len(done))
        return torch.cat(parts), {word: row for row, word in enumerate(types)}

    def _index(self, rows: Sequence[int] | np.ndarray) -> Tensor:
        return torch.as_tensor(rows, dtype=torch.long, device=self.device)


def _batches(lengths: Sequence[int]) -> Iterator[list[range]]:
    """Sentences as ranges of word positions, longest first, in batches of a bounded number of words."""
    sentences = [range(end - length, end) for length, end in zip(lengths, accumulate(lengths), strict=True)]
    batch: list[range] = []
    tokens = 0
    for sentence in sorted(filter(None, sentences), key=len, reverse=True):
        if batch and tokens + len(sentence) + 1 > _TOKENS_PER_BATCH:
            yield batch
            batch, tokens = [], 0
        batch.append(sentence)
        tokens += len(sentence) + 1
    if batch:
        yield batch


def _pack(sentences: Sequence[range]) -> tuple[list[int], list[int]]:
    """Every sentence's first position, then every second, and so on; and how many each step has."""
    steps = [[s[step] for s in sentences if step < len(s)] for step in range(len(sentences[0]))]
    return [place for step in steps for place in step], [len(step) for step in steps]
