"""The standardised vectors of a span set, block by block, in memory or streamed from disk."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Sequence
from copy import copy
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from baselines.encoder import PhraseEncoder
from baselines.runtime.files import scratch_file
from baselines.runtime.progress import progress
from probing.vectors import SpanSet
from probing.vectors.source import VectorSource, usable

# A processor is fastest on what stays in its cache, and a GPU on few, large kernels.
PAGE_BYTES, _GPU_PAGE_BYTES = 1 << 25, 1 << 29


class Matrix:
    """A float32 matrix that is read on `device`.

    Args:
        dim: the columns that it keeps. The vectors that are added may have more.
        home: where its values lie, if not on that device.

    Attributes:
        mean, deviation: of the whole vectors, as the encoder gave them.
    """

    def __init__(self, rows: int, dim: int, device: torch.device, home: torch.device | None = None) -> None:
        self.rows, self.dim, self.device, self._home = rows, dim, device, home or device
        self._seen = 0
        self._mean = self._squares = torch.zeros((), dtype=torch.float64)
        self._allocate()

    @property
    def width(self) -> int:
        """The width of the vectors as the encoder gave them."""
        return max(self.dim, self._mean.numel())

    @property
    def mean(self) -> Tensor:
        return self._mean.float().to(self.device)

    @property
    def deviation(self) -> Tensor:
        return usable((self._squares / self._seen).sqrt(), self._mean).float().to(self.device)

    def add(self, rows: np.ndarray, vectors: Tensor) -> None:
        """Put `vectors` at `rows`, and count them into the mean and deviation (Chan et al.'s update)."""
        self._scatter(rows, vectors[:, : self.dim])
        mean = vectors.mean(0)
        parts = torch.stack([(part - mean).square_().sum(0) for part in vectors.split(128)])
        squares = parts.cpu().double().sum(0)
        shift, share = mean.cpu().double() - self._mean, len(rows) / (self._seen + len(rows))
        self._mean = self._mean + shift * share
        self._squares = self._squares + squares + shift.square() * self._seen * share
        self._seen += len(rows)

    def read(self, start: int, stop: int) -> Tensor:
        """The rows from `start` to `stop`; the caller must not change them."""
        return self._values[start:stop].to(self.device)

    def write(self, start: int, values: Tensor) -> None:
        """Replace the rows from `start` on."""
        self._values[start : start + len(values)] = values

    def pages(self) -> Iterator[tuple[int, Tensor]]:
        """All rows, a page at a time, each run with the number of its first row."""
        step = max(1, (_GPU_PAGE_BYTES if self.device.type == "cuda" else PAGE_BYTES) // (4 * self.dim))
        return (
            (start, self.read(start, min(start + step, self.rows))) for start in range(0, self.rows, step)
        )

    def change(self, in_place: Callable[[Tensor], object]) -> None:
        """Let a function change all rows, a page at a time."""
        for start, page in self.pages():
            in_place(page)
            self.write(start, page)

    def reorder(self, rows: np.ndarray) -> None:
        """Move row i to `rows[i]`."""
        before = copy(self)
        self._allocate()
        for start, page in before.pages():
            self._scatter(rows[start : start + len(page)], page)

    def _allocate(self) -> None:
        self._values = torch.empty(self.rows, self.dim, device=self._home)

    def _scatter(self, rows: np.ndarray, vectors: Tensor) -> None:
        if self._values.is_cpu:  # NumPy copies whole rows, in less than half of torch's time.
            self._values.numpy()[rows] = vectors.cpu().numpy()
        else:
            self._values.index_copy_(0, torch.from_numpy(rows).to(self._home), vectors.to(self._home))


class DiskMatrix(Matrix):
    """A `Matrix` whose values lie in a scratch file.

    It is read and written by system calls: a memory map would count against the memory budget, and would
    meet a full disk with a crash.
    """

    def __init__(self, rows: int, dim: int, device: torch.device, folder: Path) -> None:
        self._folder = folder
        super().__init__(rows, dim, device)

    def read(self, start: int, stop: int) -> Tensor:
        values = torch.empty(stop - start, self.dim)
        self._file.seek(4 * self.dim * start)
        self._file.readinto(values.numpy().data)
        return values.to(self.device)

    def write(self, start: int, values: Tensor) -> None:
        self._put(start, values.cpu().contiguous().numpy())

    def _allocate(self) -> None:
        self._file = scratch_file(self._folder, self)

    def _scatter(self, rows: np.ndarray, vectors: Tensor) -> None:
        for row, vector in zip(rows.tolist(), vectors.cpu().contiguous().numpy(), strict=True):
            self._put(row, vector)

    def _put(self, row: int, values: np.ndarray) -> None:
        self._file.seek(4 * self.dim * row)
        self._file.write(values.data)


class MemoryBudget:
    """Hands out matrices: on the device while `memory` bytes last, then in a GPU's host, then on disk."""

    def __init__(self, source: VectorSource, memory: int) -> None:
        self.source, self.memory, self._host = source, memory, source.host_memory

    def gather(
        self,
        blocks: Sequence[PhraseEncoder],
        spans: SpanSet,
        rows: np.ndarray | None = None,
        dims: Sequence[int] = (),
    ) -> list[Matrix]:
        """A matrix for each block, holding the vectors of `spans`.

        Args:
            rows: (spans,), the row that each span goes to; by default they stay in order.
            dims: the columns to keep of each block; by default all.
        """
        matrices = [self._matrix(len(spans), dim) for dim in dims or [spans.width(b.dim) for b in blocks]]
        rows = np.arange(len(spans)) if rows is None else rows
        with progress(total=len(spans) * len(blocks), label="vectors", unit="span", unit_scale=True) as bar:
            for place, chunk in spans.placed_chunks():
                for block, matrix in zip(blocks, matrices, strict=True):
                    matrix.add(rows[place], self.source.encode(block, chunk))
                    bar.update(len(chunk))
        return matrices

    def _matrix(self, rows: int, dim: int) -> Matrix:
        size, device = 4 * rows * dim, self.source.device
        if size <= self.memory:
            self.memory -= size
            return Matrix(rows, dim, device)
        if size <= self._host:
            self._host -= size
            return Matrix(rows, dim, device, torch.device("cpu"))
        return DiskMatrix(rows, dim, device, self.source.cache)


# Several passes over so many values stay in the processor's cache.
_RUN_VALUES = 1 << 19


class Standardiser:
    """Gives each column a mean of 0 and a deviation of 1, except for those that it folds.

    In [x; y; ...; x - y], the standardised difference is d = a x + b y, of the standardised x and y. With
    c = 1 / (1 + sqrt(1 + a² + b²)), the two columns x + c a d and y + c b d have the same inner products as
    those three. A linear probe therefore has the same optimum on them, under the same penalty.

    Args:
        mean, deviation: (dim,), of the whole vectors.
        differences: the width of x, or 0 to fold nothing.
    """

    def __init__(self, mean: Tensor, deviation: Tensor, differences: int = 0) -> None:
        self.dim, self._folded = len(mean) - differences, differences
        self._mean, self._deviation = mean[: self.dim], deviation[: self.dim]
        self._a = deviation[:differences] / deviation[self.dim :]
        self._b = -deviation[differences : 2 * differences] / deviation[self.dim :]
        self._c = 1 / (1 + (1 + self._a**2 + self._b**2).sqrt())

    def apply(self, vectors: Tensor) -> None:
        """Change (rows, self.dim), which lacks the folded columns, in place."""
        width, first, second = self._folded, self._c * self._a, self._c * self._b
        for run in vectors.split(max(1, _RUN_VALUES // self.dim) if vectors.is_cpu else len(vectors)):
            run.sub_(self._mean).div_(self._deviation)
            if width:
                x, y = run[:, :width], run[:, width : 2 * width]
                difference = (x * self._a).addcmul_(y, self._b)
                x.addcmul_(difference, first)
                y.addcmul_(difference, second)


class VectorCache:
    """Standardised vectors of one training set, and of the sets that are scored after it.

    Args:
        memory: the bytes that they may take. Training and dev vectors past it are streamed from disk.
        shared: whether several experiments will ask. Test vectors are then kept too, while there is room.
    """

    def __init__(self, source: VectorSource, memory: int, shared: bool = False) -> None:
        self.memory, self._shared = memory, shared
        self._budget = MemoryBudget(source, memory)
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
        for block, matrix in zip(new, self._budget.gather(new, spans, rows, dims), strict=True):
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
        for block, matrix in zip(new, self._budget.gather(new, spans, dims=dims), strict=True):
            matrix.change(self._standardisers[block.fingerprint].apply)
            self._dev[block.fingerprint] = matrix
        return [self._dev[block.fingerprint] for block in blocks]

    def chunk(self, block: PhraseEncoder, chunk: SpanSet) -> Tensor:
        """The vectors of one chunk of the test split, scaled as the training vectors were."""
        if (key := (block.fingerprint, chunk.key)) in self._chunks:
            return self._chunks[key]
        standardiser = self._standardisers[block.fingerprint]
        vectors = self._budget.source.encode(block, chunk)[:, : standardiser.dim].clone()
        standardiser.apply(vectors)
        if self._shared and vectors.nbytes <= self._budget.memory:
            self._budget.memory -= vectors.nbytes
            self._chunks[key] = vectors
        return vectors


def folded_dim(block: PhraseEncoder, spans: SpanSet) -> int:
    """The columns of a block's vectors that are left after folding. Those of tuples are not folded."""
    return block.dim - block.differences if spans.tuples is None else spans.width(block.dim)


def _absent(blocks: Sequence[PhraseEncoder], cached: Container[str]) -> list[PhraseEncoder]:
    return list({block.fingerprint: block for block in blocks if block.fingerprint not in cached}.values())
