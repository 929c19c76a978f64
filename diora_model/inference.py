"""Running a model over many sentences of mixed length."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import torch
from torch import Tensor

from baselines.encoder import Sentences, Span
from baselines.errors import UserError
from baselines.runtime.devices import free_memory, halving
from baselines.runtime.progress import progress
from diora_model.architecture import Decoding, check_length
from diora_model.chart.filled import Chart
from diora_model.chart.layout import cell_count
from diora_model.model import Diora

Result = TypeVar("Result")

# A processor is fastest on a chart that stays in its cache, with little padding. A GPU wants few batches.
_CPU_TABLE_BYTES, _GPU_TABLE_BYTES = 1 << 23, 1 << 30
_CPU_SHORTEST_SHARE, _GPU_SHORTEST_SHARE = 0.92, 0.75
_TABLES_PER_CHART = 16  # with room for temporaries


def check_sentences(sentences: Sentences) -> None:
    """Refuse, before any work, what the chart cannot take."""
    for number, words in enumerate(sentences):
        if isinstance(words, str):
            raise UserError(f"sentence {number} is a string; give a list of words")
        check_length(len(words), f"the sentence that begins {' '.join(words[:5])!r}")


class Corpus:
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
        self.rows = [[row_of.setdefault(spell(word), len(row_of)) for word in own] for own in sentences]
        self.table = embed(list(row_of))

    def through(
        self, model: Diora, read: Callable[[Chart, Sequence[int]], Sequence[Result]], outside: bool
    ) -> list[Result]:
        """A result for each sentence, which `read` gives from a batch's chart and its sentences' numbers."""

        def work(batch: Sequence[int]) -> Sequence[Result]:
            lengths = [len(self.rows[number]) for number in batch]
            padded = [self.rows[number] + [0] * (lengths[0] - len(self.rows[number])) for number in batch]
            cost = sum(length**3 for length in lengths)
            with torch.no_grad():
                vectors = self.table[torch.tensor(padded, device=self.table.device)]
                return read(
                    model(vectors, lengths, outside, None, lambda share: bar.update(share * cost)), batch
                )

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

        return self.through(model, read, outside=False)

    def _batches(self, size: int) -> Iterator[list[int]]:
        """Sentence numbers, longest sentence first, in batches of similar length."""
        device = self.table.device
        if device.type == "cpu":
            budget, share = _CPU_TABLE_BYTES, _CPU_SHORTEST_SHARE
        else:
            budget = min(_GPU_TABLE_BYTES, free_memory(device) // _TABLES_PER_CHART)
            share = _GPU_SHORTEST_SHARE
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
