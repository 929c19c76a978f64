"""One length-sorted forward pass that yields the layers of a transformer."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import cached_property, partial
from typing import NamedTuple

import torch
from torch import Tensor

from baselines.backbone import Backbone, States
from baselines.encoder import Sentences
from baselines.runtime.devices import free_memory, halving
from baselines.runtime.files import digest
from baselines.runtime.matmul import arithmetic
from baselines.runtime.progress import progress
from baselines.transformer.hub import Pretrained
from baselines.transformer.stack import Stack
from baselines.transformer.subwords import ignores_context, special_tokens, split_sentences, windows

ALGORITHM_VERSION = 2
# Version 1 tokenized each word alone. Where that gives the same ids, its states and results remain valid.
_WORD_BY_WORD_VERSION = 1
_CPU_BATCH_PIECES = 768


class _Input(NamedTuple):
    """A sequence for the model, whose states at `keep` go to the rows from `row` on."""

    ids: list[int]
    keep: range
    row: int


class TransformerBackbone(Backbone):
    """The embeddings (layer 0) and the output of each block, with a row for each piece and special token.

    Args:
        random_seed: if given, the weights are drawn afresh instead of loaded.
    """

    def __init__(self, pretrained: Pretrained, random_seed: int | None = None, store: bool = False) -> None:
        super().__init__(pretrained.runtime, store)
        self._pretrained = pretrained
        self._seed = random_seed
        self._before, self._after = special_tokens(pretrained.tokenizer)
        self.width = pretrained.width
        self.layers = tuple(range(pretrained.depth + 1))
        self.has_ends = bool(self._before and self._after)
        version = _WORD_BY_WORD_VERSION if ignores_context(pretrained.tokenizer) else ALGORITHM_VERSION
        self.identity = digest("transformer", version, pretrained.revision, random_seed)
        self.about = {"revision": pretrained.revision}

    @property
    def parameters(self) -> int:
        return self._pretrained.parameters

    @property
    def share_run(self) -> float:
        """Embeddings are only looked up, and can be most of a shallow or multilingual model."""
        return super().share_run * (1 - self._pretrained.embedding_parameters / self.parameters)

    def rows(self, sentences: Sentences) -> int:
        pieces = sum(len(aligned.ids) for aligned in split_sentences(self._pretrained.tokenizer, sentences))
        return pieces + len(sentences) * len(self._before + self._after)

    def compute(self, sentences: Sentences, layers: Sequence[int] = ()) -> States:
        layers = layers or self.layers
        inputs: list[_Input] = []
        words, ends, row = [], [], 0
        for aligned in split_sentences(self._pretrained.tokenizer, sentences):
            first = row
            inputs += self._inputs(aligned.ids, first)
            row += len(self._before)
            words += [(row + start, row + end) for start, end in aligned.words]
            row += len(aligned.ids) + len(self._after)
            ends.append((first, row - 1))

        kept = {layer: torch.empty(row, self.width, device=self.device) for layer in layers}
        bar = progress(total=sum(len(i.ids) for i in inputs), label=self._pretrained.name, unit="piece")
        with bar, torch.no_grad(), arithmetic(self.runtime.precision):
            for batch in self._batches(inputs):
                for part, hidden in halving(partial(self._forward, top=max(layers)), batch):
                    longest = len(part[0].ids)
                    source = self._index([n * longest + k for n, item in enumerate(part) for k in item.keep])
                    target = self._index([item.row + k for item in part for k in range(len(item.keep))])
                    for layer, states in kept.items():
                        states.index_copy_(
                            0, target, hidden[layer].flatten(0, 1).index_select(0, source).float()
                        )
                    bar.update(sum(len(item.ids) for item in part))
        return States(kept, self._index(words).view(-1, 2), self._index(ends).view(-1, 2))

    def unload(self) -> None:
        vars(self).pop("_model", None)

    def _inputs(self, ids: list[int], row: int) -> Iterator[_Input]:
        """A sentence's windows. The first supplies the tokens before the sentence, the last those after."""
        if not ids:
            return
        lead = len(self._before)
        for window in windows(len(ids), self._positions - lead - len(self._after)):
            sequence = self._before + ids[window.start : window.end] + self._after
            start = lead + window.keep_start - window.start if window.keep_start else 0
            end = lead + window.keep_end - window.start if window.keep_end < len(ids) else len(sequence)
            yield _Input(sequence, range(start, end), row + window.start + start)

    def _batches(self, inputs: list[_Input]) -> Iterator[list[_Input]]:
        budget = _CPU_BATCH_PIECES
        if self.device.type != "cpu":
            bytes_per_piece = 4 * self.width * (len(self.layers) + 24)
            budget = max(budget, min(8192, free_memory(self.device) // (2 * bytes_per_piece)))
        ordered = sorted(inputs, key=lambda item: -len(item.ids))
        start = 0
        while start < len(ordered):
            size = max(1, budget // len(ordered[start].ids))
            yield ordered[start : start + size]
            start += size

    def _forward(self, batch: Sequence[_Input], top: int) -> list[Tensor]:
        # Padding goes on the right, where it moves no position and a decoder cannot see it.
        pad = self._pretrained.tokenizer.pad_token_id or 0
        longest = len(batch[0].ids)
        ids = self._index([item.ids + [pad] * (longest - len(item.ids)) for item in batch])
        mask = self._index([[1] * len(item.ids) + [0] * (longest - len(item.ids)) for item in batch])
        # CUDA has no switch that rounds float32 products to bfloat16, as the CPU has.
        rounded = self.runtime.precision == "bfloat16" and self.device.type == "cuda"
        with torch.autocast("cuda", torch.bfloat16) if rounded else nullcontext():
            return self._model.layers(ids, mask, top)

    def _index(self, values: Sequence[object]) -> Tensor:
        return torch.tensor(values, dtype=torch.long, device=self.device)

    @cached_property
    def _model(self) -> Stack:
        return Stack(self._pretrained.load_model(self._seed), self._pretrained.depth, self.device)

    @cached_property
    def _positions(self) -> int:
        return self._pretrained.longest_input(self._model.model)
