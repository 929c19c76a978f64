"""A transformer's forward pass: its layers, from length-sorted batches, and its attention between words."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, nullcontext, suppress
from functools import cached_property, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from baselines.backbone import Backbone, States
from baselines.encoder import Sentences
from baselines.errors import UserError
from baselines.runtime.devices import arithmetic, free_memory, halving, linear, resolve_device
from baselines.runtime.files import digest
from baselines.runtime.progress import progress
from baselines.runtime.settings import JOINED
from baselines.transformer.hub import Pretrained
from baselines.transformer.subwords import (
    Aligned,
    ignores_context,
    needs_space,
    special_tokens,
    split_sentences,
    start_token,
    windows,
)

ALGORITHM_VERSION = 2
# Version 1 tokenized each word alone. Where that gives the same ids, its states and results remain valid.
_WORD_BY_WORD_VERSION = 1
_CPU_BATCH_PIECES, _BRIEF_PIECES = 768, 64
# Architectures whose mask hides padding wholly. A convolution or a Fourier transform lets it through, so
# any other architecture gets batches of one length.
PADDABLE = (
    *("albert", "bert", "camembert", "deberta", "deberta-v2", "distilbert", "electra", "modernbert", "mpnet"),
    *("roberta", "xlm-roberta", "bart", "mt5", "t5", "bloom", "gemma", "gemma2", "gemma3_text", "gpt2"),
    *("gpt_neo", "gpt_neox", "llama", "mistral", "opt", "qwen2", "qwen3"),
)


class Input(NamedTuple):
    """A sequence for the model, whose states at `keep` go to the rows from `row` on."""

    ids: list[int]
    keep: range
    row: int


class TransformerBackbone(Backbone):
    """The embeddings (layer 0) and the output of each block, with a row for each piece and special token.

    Two things make a text's first word like any other. It gets a space before it where the pieces depend on
    that. And a decoder gets a start token, whose row is dropped, since the first position takes a huge norm
    whatever stands there. A sentence-transformers model gets neither, as it was trained without.

    Args:
        random_seed: if given, the weights are drawn afresh instead of loaded.
    """

    def __init__(self, pretrained: Pretrained, random_seed: int | None = None, store: bool = False) -> None:
        super().__init__(pretrained.runtime, store)
        self.pretrained = pretrained
        self._seed = random_seed
        self._before, self._after = special_tokens(pretrained.tokenizer)
        self.width = pretrained.width
        self.layers = tuple(range(pretrained.depth + 1))
        self.has_ends = bool(self._before and self._after)
        version = _WORD_BY_WORD_VERSION if ignores_context(pretrained.tokenizer) else ALGORITHM_VERSION
        self._prefix, self._start, self._pads = "", list[int](), True
        if pretrained.reading != JOINED:
            space, start = needs_space(pretrained.tokenizer), not self._before and pretrained.is_decoder
            if (space or start) and not pretrained.is_sentence_model:
                self._prefix = " " * space
                self._start = start_token(pretrained.tokenizer, pretrained.text_config) * start
            self._pads = pretrained.text_config.model_type in PADDABLE
        # A model to which none of these applies keeps the identity, and so the results, that it had without.
        rules = [self._prefix, self._start, not self._pads, pretrained.is_halved]
        self.identity = digest(
            "transformer", version, pretrained.fingerprint, random_seed, *rules * any(rules)
        )
        self.about = {"revision": pretrained.revision}
        used = zip(("leading space", "start token", "no padding"), rules, strict=False)
        if reading := ", ".join(name for name, rule in used if rule):
            self.about["reading"] = reading

    @property
    def parameters(self) -> int:
        return self.pretrained.parameters

    @property
    def weight_bytes(self) -> int:
        return (2 if self.pretrained.is_halved else 4) * self.parameters

    @property
    def positions(self) -> int | None:
        """The number of positions that the model has; None if they are relative. This loads its weights."""
        return self.pretrained.positions(self._model.model)

    @property
    def share_run(self) -> float:
        """Embeddings are only looked up, and can be most of a shallow or multilingual model."""
        return super().share_run * (1 - self.pretrained.embedding_parameters / self.parameters)

    def width_of(self, layer: int) -> int:
        return self.pretrained.last_width if layer == self.layers[-1] else self.width

    def rows(self, sentences: Sentences) -> int:
        pieces = sum(len(aligned.ids) for aligned in self._split(sentences))
        return pieces + len(sentences) * len(self._before + self._after)

    def compute(self, sentences: Sentences, layers: Sequence[int] = ()) -> States:
        with self.lock, torch.no_grad(), arithmetic(self.runtime.precision):
            return self._compute(sentences, layers or self.layers)

    def run(self, inputs: list[Input], top: int) -> Iterator[tuple[Sequence[Input], list[Tensor]]]:
        """Batches of the inputs, each with layers 0 to `top` as (inputs, pieces, width). Hold `lock`."""
        with progress(total=sum(len(i.ids) for i in inputs), label=self.pretrained.name, unit="piece") as bar:
            for batch in self._batches(inputs):
                for part, hidden in halving(partial(self._forward, top=top), batch):
                    yield part, hidden
                    bar.update(sum(len(item.ids) for item in part))

    def unload(self) -> None:
        vars(self).pop("_model", None)

    def _split(self, sentences: Sentences) -> list[Aligned]:
        if self.pretrained.reading == JOINED:
            sentences = [list(words) for words in sentences]
        return split_sentences(self.pretrained.tokenizer, sentences, self._prefix)

    def _compute(self, sentences: Sentences, layers: Sequence[int]) -> States:
        inputs: list[Input] = []
        words, ends, row = [], [], 0
        for aligned in self._split(sentences):
            first = row
            inputs += self._inputs(aligned.ids, first)
            row += len(self._before)
            words += [(row + start, row + end) for start, end in aligned.words]
            row += len(aligned.ids) + len(self._after)
            ends.append((first, row - 1))

        kept = {layer: torch.empty(row, self.width_of(layer), device=self.device) for layer in layers}
        for part, hidden in self.run(inputs, max(layers)):
            longest = len(part[0].ids)
            source = self._index([n * longest + k for n, item in enumerate(part) for k in item.keep])
            target = self._index([item.row + k for item in part for k in range(len(item.keep))])
            for layer, states in kept.items():
                if layer >= len(hidden) or hidden[layer].shape != (len(part), longest, states.shape[1]):
                    raise UserError(
                        f"layer {layer} of {self.pretrained.name} does not have a vector of width "
                        f"{states.shape[1]} for each piece, so it cannot be pooled over words"
                    )
                states.index_copy_(0, target, hidden[layer].flatten(0, 1).index_select(0, source).float())
        return States(kept, self._index(words).view(-1, 2), self._index(ends).view(-1, 2))

    def _inputs(self, ids: list[int], row: int) -> Iterator[Input]:
        """A sentence's windows. The first supplies the tokens before the sentence, the last those after."""
        if not ids:
            return
        dropped, lead = len(self._start), len(self._start + self._before)
        for window in windows(len(ids), self._longest - lead - len(self._after)):
            sequence = self._start + self._before + ids[window.start : window.end] + self._after
            start = lead + window.keep_start - window.start if window.keep_start else dropped
            end = lead + window.keep_end - window.start if window.keep_end < len(ids) else len(sequence)
            yield Input(sequence, range(start, end), row + window.start + start - dropped)

    def _batches(self, inputs: list[Input]) -> Iterator[list[Input]]:
        budget = _CPU_BATCH_PIECES
        if self.device.type != "cpu":
            bytes_per_piece = 4 * self.width * (len(self.layers) + 24)
            budget = max(budget, min(8192, free_memory(self.device) // (2 * bytes_per_piece)))
        ordered = sorted(inputs, key=lambda item: -len(item.ids))
        start = 0
        while start < len(ordered):
            longest = len(ordered[start].ids)
            batch = ordered[start : start + max(1, budget // longest)]
            batch = batch if self._pads else [item for item in batch if len(item.ids) == longest]
            yield batch
            start += len(batch)

    def _forward(self, batch: Sequence[Input], top: int) -> list[Tensor]:
        # Padding goes on the right, where it moves no position and a decoder cannot see it.
        pad = self.pretrained.tokenizer.pad_token_id or 0
        longest = len(batch[0].ids)
        ids = self._index([item.ids + [pad] * (longest - len(item.ids)) for item in batch])
        mask = self._index([[1] * len(item.ids) + [0] * (longest - len(item.ids)) for item in batch])
        # CUDA has no switch that rounds float32 products to bfloat16, as the CPU has.
        rounded = self.runtime.precision == "bfloat16" and self.device.type == "cuda"
        model = self._model
        try:
            with torch.autocast("cuda", torch.bfloat16) if rounded else nullcontext():
                return model.layers(ids, mask, top)
        except (AttributeError, TypeError, ValueError) as error:
            raise UserError(f"{self.pretrained.name} cannot be run on text alone: {error}") from error

    def _index(self, values: Sequence[object]) -> Tensor:
        return torch.tensor(values, dtype=torch.long, device=self.device)

    @cached_property
    def _model(self) -> Stack:
        return Stack(self.pretrained.load_model(self._seed), self.pretrained.depth, self.device)

    @cached_property
    def _longest(self) -> int:
        return self.pretrained.longest_input(self._model.model)


class _HighEnough(Exception):
    """Leaves the model's forward pass."""


class Stack:
    """A model of `depth` blocks. Layer 0 is the embeddings, and layer n the output of block n.

    Stopping early puts hooks on the model, so only one thread at a time may ask for layers.
    """

    def __init__(self, model: nn.Module, depth: int, device: torch.device) -> None:
        from transformers.pytorch_utils import Conv1D  # GPT-2's linear layer, with its weights transposed.

        for parent in list(model.modules()):
            for name, child in parent.named_children():
                if type(child) is nn.Linear:
                    setattr(parent, name, _FastLinear(child.weight, child.bias))
                elif type(child) is Conv1D:
                    arrays = dict(child.named_parameters())
                    weight = nn.Parameter(arrays["weight"].T.contiguous(), requires_grad=False)
                    setattr(parent, name, _FastLinear(weight, arrays["bias"]))
        self.model, self._depth, self._device = model.to(device), depth, device
        lists = (part for part in model.modules() if isinstance(part, nn.ModuleList) and len(part) == depth)
        self._blocks, self._has_run = next(lists, nn.ModuleList()), False

    def layers(self, ids: Tensor, mask: Tensor, top: int) -> list[Tensor]:
        """Layers 0 to `top` of transformers' `hidden_states`, each (sequences, pieces, width)."""
        # One short text, which may be all that is asked, is through every block sooner than `_can_stop`.
        is_brief, self._has_run = not self._has_run and ids.numel() <= _BRIEF_PIECES, True
        if top < self._depth and not is_brief and self._can_stop:
            return self._block_inputs(ids, mask, top)
        return self._hidden_states(ids, mask)[: top + 1]

    def _hidden_states(self, ids: Tensor, mask: Tensor) -> list[Tensor]:
        output = self.model(input_ids=ids, attention_mask=mask, output_hidden_states=True, return_dict=True)
        return list(output.hidden_states)

    def _block_inputs(self, ids: Tensor, mask: Tensor, top: int) -> list[Tensor]:
        seen: list[Any] = []

        def keep(block: nn.Module, args: tuple[Any, ...], named: dict[str, Any]) -> None:
            seen.append(args[0] if args else named.get("hidden_states"))
            if len(seen) > top:
                raise _HighEnough

        with ExitStack() as hooks, suppress(_HighEnough):
            for block in self._blocks:
                hooks.enter_context(block.register_forward_pre_hook(keep, with_kwargs=True))
            self.model(input_ids=ids, attention_mask=mask)
        return seen

    @cached_property
    def _can_stop(self) -> bool:
        """Whether each layer is the input of the next block. Not so where blocks are shared or pad anew."""
        ids = torch.arange(4, 18, device=self._device).view(2, 7)  # No attention window divides 7.
        mask = (ids < 16).long()
        seen, hidden = self._block_inputs(ids, mask, self._depth - 1), self._hidden_states(ids, mask)[:-1]
        return len(seen) == len(hidden) and all(
            isinstance(given, Tensor) and torch.equal(given, layer)
            for given, layer in zip(seen, hidden, strict=True)
        )


class _FastLinear(nn.Module):
    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.weight, self.bias = weight, bias
        self.out_features, self.in_features = weight.shape

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


class WordAttention:
    """How much each word attends to each other word, in every head of a transformer.

    A word gives the mean of its pieces' attention, and gets their sum.
    Special tokens are left out. Words past the model's longest input give and get none.
    """

    def __init__(self, pretrained: Pretrained) -> None:
        self._pretrained, self._device = pretrained, resolve_device(pretrained.runtime.device)

    def __call__(self, sentences: Sentences) -> Tensor:
        """(sentences, from word, to word, heads) on the CPU, for a batch of sentences of one length."""
        tokenizer = self._pretrained.tokenizer
        aligned, (before, after) = split_sentences(tokenizer, sentences), special_tokens(tokenizer)
        room = self._pretrained.longest_input(self._model) - len(before + after)
        rows = [torch.tensor(before + pieces.ids[:room] + after) for pieces in aligned]
        ids = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True).to(self._device)
        place = torch.arange(ids.shape[1], device=self._device)
        mask = place < place.new_tensor([len(row) for row in rows])[:, None]
        words = place.new_tensor([pieces.words for pieces in aligned]) + len(before)
        start, end = words[..., None].unbind(2)
        has_piece = ((start <= place) & (place < end.clamp(max=len(before) + room))).float()[:, None]
        with torch.no_grad(), arithmetic(self._pretrained.runtime.precision):
            layers = self._model(input_ids=ids, attention_mask=mask.long(), output_attentions=True).attentions
        averaging = has_piece / has_piece.sum(3, keepdim=True).clamp(min=1)
        between = averaging @ torch.cat(layers, 1).float() @ has_piece.mT
        return between.permute(0, 2, 3, 1).cpu()

    @cached_property
    def _model(self) -> Any:
        model: Any = self._pretrained.load_model()
        model.set_attn_implementation("eager")  # The faster kinds do not give their weights.
        return Stack(model, self._pretrained.depth, self._device).model
