"""The character CNN, which gives each word a vector that ignores its context."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from baselines.elmo.layout import Options
from baselines.runtime.matmul import linear

SENTENCE_START, SENTENCE_END = "<S>", "</S>"

# Rows of the file's table. AllenNLP adds 1 to every id and a zero row to mask with; nothing is masked here.
_MARKS = {SENTENCE_START: [256], SENTENCE_END: [257]}
_WORD_START, _WORD_END, _PADDING = 258, 259, 260


def character_ids(word: str, max_characters: int) -> list[int]:
    """A word's UTF-8 bytes, cut to fit, between the marks for its start and end.

    >>> character_ids("né", 50)
    [258, 110, 195, 169, 259]
    """
    inner = _MARKS.get(word) or word.encode("utf-8", "ignore")[: max_characters - 2]
    return [_WORD_START, *inner, _WORD_END]


def character_cnn(words: Sequence[str], weights: Mapping[str, Tensor], options: Options) -> Tensor:
    """(words, token width). Quickest where the words are of like length."""
    rows = [character_ids(word, options.max_characters) for word in words]
    # All windows that hold only padding are alike, so one of them gives the same maximum as all.
    length = min(options.max_characters, max(map(len, rows)) + max(options.filters)[0])
    table = weights["char_embed"]
    characters = table[
        torch.tensor([row + [_PADDING] * (length - len(row)) for row in rows], device=table.device)
    ]
    pooled = []
    for index, (width, channels) in enumerate(options.filters):
        windows = characters.unfold(1, width, 1).transpose(2, 3).flatten(2).contiguous()
        kernel = weights[f"CNN/W_cnn_{index}"].view(-1, channels)
        pooled.append(linear(windows, kernel.T).amax(1) + weights[f"CNN/b_cnn_{index}"])
    x = torch.cat(pooled, 1)
    x = x.relu_() if options.activation == "relu" else x.tanh_()
    for index in range(options.highways):
        carry, transform = (
            linear(x, weights[f"CNN_high_{index}/W_{part}"].T, weights[f"CNN_high_{index}/b_{part}"])
            for part in ("carry", "transform")
        )
        x = torch.lerp(x, transform.relu_(), carry.sigmoid_())
    return linear(x, weights["CNN_proj/W_proj"].T, weights["CNN_proj/b_proj"])
