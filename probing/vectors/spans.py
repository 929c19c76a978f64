"""The spans to encode, cut into chunks so that no step holds a whole corpus's hidden states."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from baselines.encoder import Span
from baselines.runtime.files import digest
from probing.corpora.types import Sentence

CHUNK_WORDS = 12_000


@dataclass(frozen=True)
class SpanSet:
    """Sentences, and some spans of each. Vectors and labels follow the order of these spans."""

    sentences: Sequence[Sequence[str]]
    spans: Sequence[Sequence[Span]]

    @classmethod
    def over(cls, sentences: Sequence[Sentence], spans: Sequence[Sequence[Span]]) -> SpanSet:
        """The same, for annotated sentences."""
        return cls([list(sentence.words) for sentence in sentences], spans)

    def __len__(self) -> int:
        return len(self.index)

    @cached_property
    def index(self) -> np.ndarray:
        """(spans, 3): sentence number, start and end."""
        rows = [(number, start, end) for number, own in enumerate(self.spans) for start, end in own]
        return np.array(rows, dtype=np.int64).reshape(-1, 3)

    @cached_property
    def text_key(self) -> str:
        """A hash of the words alone."""
        return digest(self.sentences)

    @cached_property
    def chunks(self) -> list[SpanSet]:
        """Runs of sentences. The cuts depend on the words alone, so all tasks share cached hidden states."""
        cuts, words = [0], 0
        for number, sentence in enumerate(self.sentences):
            if words >= CHUNK_WORDS:
                cuts.append(number)
                words = 0
            words += len(sentence)
        ends = [*cuts[1:], len(self.sentences)]
        return [SpanSet(self.sentences[i:j], self.spans[i:j]) for i, j in zip(cuts, ends, strict=True)]

    def placed_chunks(self) -> Iterator[tuple[slice, SpanSet]]:
        """Each chunk that has spans, with their positions in the whole."""
        start = 0
        for chunk in filter(len, self.chunks):
            yield slice(start, start + len(chunk)), chunk
            start += len(chunk)

    def per_sentence(self, values: np.ndarray) -> np.ndarray:
        """(sentences,): the sum of one count or flag for each span."""
        return np.bincount(self.index[:, 0], values, minlength=len(self.sentences)).astype(np.int64)
