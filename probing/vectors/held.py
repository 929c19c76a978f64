"""The vectors of one group of blocks, pooled once for all the tasks, probes and seeds that need them."""

from __future__ import annotations

from collections.abc import Container, Sequence

import numpy as np
from torch import Tensor

from baselines.encoder import PhraseEncoder
from probing.vectors.matrix import Matrix, Room
from probing.vectors.source import VectorSource
from probing.vectors.spans import SpanSet
from probing.vectors.standardising import Standardiser


class Held:
    """Standardised vectors of one training set, and of the sets that are scored after it.

    Args:
        memory: the bytes that they may take. Training and dev vectors past it are streamed from disk.
        shared: whether several experiments will ask. Test vectors are then kept too, while there is room.
    """

    def __init__(self, source: VectorSource, memory: int, shared: bool = False) -> None:
        self.memory, self._shared = memory, shared
        self._room = Room(source, memory)
        self._train: dict[str, tuple[Matrix, np.ndarray]] = {}
        self._standardisers: dict[str, Standardiser] = {}
        self._dev: dict[str, Matrix] = {}
        self._chunks: dict[tuple[str, str], Tensor] = {}

    def train(
        self, blocks: Sequence[PhraseEncoder], spans: SpanSet, rows: np.ndarray, fold: bool = False
    ) -> list[Matrix]:
        """A matrix for each block, in which span i is row `rows[i]`. `Standardiser` explains `fold`."""
        new = _absent(blocks, self._train)
        dims = [folded_dim(block, spans) for block in new] if fold else []
        for block, matrix in zip(new, self._room.gather(new, spans, rows, dims), strict=True):
            standardiser = Standardiser(matrix.mean, matrix.deviation, matrix.width - matrix.dim)
            matrix.change(standardiser.apply)
            self._train[block.fingerprint] = matrix, rows
            self._standardisers[block.fingerprint] = standardiser
        for block in blocks:
            matrix, before = self._train[block.fingerprint]
            if not np.array_equal(before, rows):
                matrix.reorder(rows[before.argsort()])
                self._train[block.fingerprint] = matrix, rows
        return [self._train[block.fingerprint][0] for block in blocks]

    def dev(self, blocks: Sequence[PhraseEncoder], spans: SpanSet) -> list[Matrix]:
        """A matrix for each block, scaled as its training vectors were."""
        new = _absent(blocks, self._dev)
        dims = [self._standardisers[block.fingerprint].dim for block in new]
        for block, matrix in zip(new, self._room.gather(new, spans, dims=dims), strict=True):
            matrix.change(self._standardisers[block.fingerprint].apply)
            self._dev[block.fingerprint] = matrix
        return [self._dev[block.fingerprint] for block in blocks]

    def chunk(self, block: PhraseEncoder, chunk: SpanSet) -> Tensor:
        """The vectors of one chunk of the test split, scaled in the same way."""
        if (key := (block.fingerprint, chunk.key)) in self._chunks:
            return self._chunks[key]
        standardiser = self._standardisers[block.fingerprint]
        vectors = self._room.source.encode(block, chunk)[:, : standardiser.dim].clone()
        standardiser.apply(vectors)
        if self._shared and vectors.nbytes <= self._room.memory:
            self._room.memory -= vectors.nbytes
            self._chunks[key] = vectors
        return vectors


def folded_dim(block: PhraseEncoder, spans: SpanSet) -> int:
    """The columns of a block's vectors that are left after folding. Those of tuples are not folded."""
    return block.dim - block.differences if spans.tuples is None else spans.width(block.dim)


def _absent(blocks: Sequence[PhraseEncoder], held: Container[str]) -> list[PhraseEncoder]:
    return list({block.fingerprint: block for block in blocks if block.fingerprint not in held}.values())
