"""From words to word pieces, and from long sequences to windows. Every transformer aligns here."""

from __future__ import annotations

from typing import Any, NamedTuple

from baselines.encoder import Sentences


def split_words(tokenizer: Any, sentences: Sentences) -> list[list[list[int]]]:
    """The piece ids of each word of each sentence, without special tokens.

    Every word has at least one piece: one that the tokenizer would drop (empty, or zero-width) becomes the
    unknown token, so that later spans stay in place.
    """
    types = list(dict.fromkeys(word for words in sentences for word in words))
    if not types:
        return [[] for _ in sentences]
    unknown = [next((i for i in (tokenizer.unk_token_id, tokenizer.eos_token_id) if i is not None), 0)]
    encoded = _encode(tokenizer, types, special=False)
    pieces = {word: ids or unknown for word, ids in zip(types, encoded, strict=True)}
    return [[pieces[word] for word in words] for words in sentences]


def special_tokens(tokenizer: Any) -> tuple[list[int], list[int]]:
    """The ids that the tokenizer puts before and after a sentence, such as [CLS] and [SEP]."""
    (bare,), (whole,) = (_encode(tokenizer, ["a"], special) for special in (False, True))
    start = next(i for i in range(len(whole) + 1) if whole[i : i + len(bare)] == bare)
    return whole[:start], whole[start + len(bare) :]


def _encode(tokenizer: Any, words: list[str], special: bool) -> list[list[int]]:
    batch = [[word] for word in words]
    return tokenizer(batch, is_split_into_words=True, add_special_tokens=special, verbose=False)["input_ids"]


class Window(NamedTuple):
    """The model reads pieces `start:end`, and the states of `keep_start:keep_end` are kept."""

    start: int
    end: int
    keep_start: int
    keep_end: int


def windows(length: int, size: int) -> list[Window]:
    """Half-overlapping windows over `length` pieces. Each piece is kept from the one it is most central in.

    >>> [tuple(window) for window in windows(7, 4)]
    [(0, 4, 0, 3), (2, 6, 3, 4), (3, 7, 4, 7)]
    """
    if length <= size:
        return [Window(0, length, 0, length)]
    starts = [*range(0, length - size, max(size // 2, 1)), length - size]
    cuts = [0, *((a + b + size) // 2 for a, b in zip(starts, starts[1:], strict=False)), length]
    return [Window(start, start + size, cuts[i], cuts[i + 1]) for i, start in enumerate(starts)]
