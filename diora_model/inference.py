"""Running a model over many sentences of mixed length, and caching what is read from their charts."""

from __future__ import annotations

import os
import pickle
import shutil
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import IO, NamedTuple, TypeVar

import torch
from torch import Tensor

from baselines.encoder import Sentences, Span
from baselines.errors import UserError
from baselines.runtime.devices import free_memory, halving
from baselines.runtime.files import scratch_file
from baselines.runtime.progress import progress
from diora_model.architecture import Decoding, check_length
from diora_model.chart.passes import Chart
from diora_model.layout import cell_count
from diora_model.model import Diora

Result = TypeVar("Result")

# Fewer batches mean fewer small steps, but more padding. A processor also gains from a chart near its cache.
_CPU_TABLE_BYTES, _GPU_TABLE_BYTES = 1 << 24, 1 << 30
CPU_SHORTEST_SHARE, GPU_SHORTEST_SHARE = 0.85, 0.75
# Leaving out pairs under this share moves cells by about as much. At 1e-3, as with bfloat16, cluster F1 moves
# by up to half a point. Cells under this size gain little from it.
NEGLIGIBLE_SHARE, _SMALLEST_PRUNED = 1e-4, 256
_TABLES_PER_CHART = 16  # with room for temporaries


def check_sentences(sentences: Sentences) -> None:
    """Refuse, before any work, what the chart cannot take."""
    for number, words in enumerate(sentences):
        if isinstance(words, str):
            raise UserError(f"sentence {number} is a string; give a list of words")
        check_length(len(words), f"the sentence that begins {' '.join(words[:5])!r}")


class EmbeddedText:
    """Sentences with a vector for each word type.

    Args:
        embed: gives (words, embedding size) for a list of words.
        spell: gives the form of a word that is looked up.
    """

    def __init__(
        self,
        sentences: Sentences,
        embed: Callable[[Sequence[str]], Tensor],
        spell: Callable[[str], str] = str.lower,
    ) -> None:
        self.sentences = sentences
        row_of: dict[str, int] = {}
        self.rows = [[row_of.setdefault(spell(word), len(row_of)) for word in words] for words in sentences]
        self.table = embed(list(row_of))

    def map_charts(
        self, model: Diora, read: Callable[[Chart, Sequence[int]], Sequence[Result]], outside: bool
    ) -> list[Result]:
        """Fill the charts in batches, and return `read(chart, sentence numbers)` for each sentence."""
        negligible = NEGLIGIBLE_SHARE if model.architecture.size >= _SMALLEST_PRUNED else 0.0

        def work(batch: Sequence[int]) -> Sequence[Result]:
            lengths = [len(self.rows[number]) for number in batch]
            padded = [self.rows[number] + [0] * (lengths[0] - len(self.rows[number])) for number in batch]
            cost = sum(length**3 for length in lengths)
            with torch.no_grad():
                vectors = self.table[torch.tensor(padded, device=self.table.device)]
                chart = model(
                    vectors, lengths, outside, None, lambda share: bar.update(share * cost), negligible
                )
                return read(chart, batch)

        results: dict[int, Result] = {}
        total = sum(len(rows) ** 3 for rows in self.rows)
        # One more than the total, which the rounded shares must not pass.
        with progress(
            label="DIORA", total=total + 1, bar_format="{l_bar}{bar}| {elapsed}<{remaining}"
        ) as bar:
            for batch in self._batches(model.architecture.size):
                for done, found in halving(work, batch):
                    results.update(zip(done, found, strict=True))
        return [results[number] for number in range(len(self.rows))]

    def trees(self, model: Diora, decoding: Decoding) -> list[list[Span]]:
        """Each sentence's n-1 brackets, sorted."""

        def read(chart: Chart, batch: Sequence[int]) -> list[list[Span]]:
            return chart.trees(decoding.decoder, decoding.punctuation, [self.sentences[i] for i in batch])

        return self.map_charts(model, read, outside=False)

    def _batches(self, size: int) -> Iterator[list[int]]:
        """Sentence numbers, longest sentence first, in batches of similar length."""
        device = self.table.device
        if device.type == "cpu":
            budget, share = _CPU_TABLE_BYTES, CPU_SHORTEST_SHARE
        else:
            budget = min(_GPU_TABLE_BYTES, free_memory(device) // _TABLES_PER_CHART)
            share = GPU_SHORTEST_SHARE
        batch: list[int] = []
        for number in sorted(range(len(self.rows)), key=lambda number: -len(self.rows[number])):
            if batch:
                longest = len(self.rows[batch[0]])
                table = (len(batch) + 1) * cell_count(longest) * size * self.table.element_size()
                if table > budget or len(self.rows[number]) < share * longest:
                    yield batch
                    batch = []
            batch.append(number)
        if batch:
            yield batch


class SpanCells(NamedTuple):
    """A sentence's tree, if it was decoded, and the vectors of some of its spans.

    Attributes:
        rows: each span's row in `cells`.
        cells: (spans, 2, size), inside and outside. With a codebook, two more follow: those before it.
    """

    tree: list[Span]
    rows: dict[Span, int]
    cells: Tensor

    def of(self, spans: Sequence[Span], before_codebook: bool) -> Tensor:
        """The inside and the outside vector of these spans, (spans, 2, size)."""
        first = 2 * before_codebook
        return self.cells[[self.rows[start, end] for start, end in spans], first : first + 2]


class ChartCache:
    """Keeps `SpanCells` in an unnamed file in `folder`, which the system deletes when the process ends.

    It takes at most `room` bytes, and a quarter of the free disk. Later cells are not kept. Give one to
    all the `DioraEncoder`s of a run. Their models must not be changed afterwards.
    """

    def __init__(self, folder: Path, room: int = 6 * 10**9) -> None:
        self._folder, self._room = folder, room
        self._offsets: dict[Hashable, int] = {}

    def get(self, key: Hashable) -> SpanCells | None:
        """What was kept under that key."""
        if key not in self._offsets:
            return None
        self._file.seek(self._offsets[key])
        tree, rows, cells = pickle.load(self._file)
        return SpanCells(tree, rows, torch.from_numpy(cells))

    def keep(self, key: Hashable, found: SpanCells) -> None:
        """Store the cells in place of older ones, if there is room."""
        if (end := self._file.seek(0, os.SEEK_END)) + found.cells.nbytes <= self._room:
            pickle.dump((found.tree, found.rows, found.cells.cpu().numpy()), self._file)
            self._offsets[key] = end

    @cached_property
    def _file(self) -> IO[bytes]:
        file = scratch_file(self._folder, self)
        self._room = min(self._room, shutil.disk_usage(self._folder).free // 4)
        return file
