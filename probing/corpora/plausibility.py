"""One check after reading, in any format: a result that no corpus looks like means a misread file."""

from __future__ import annotations

from collections.abc import Sequence

from baselines.errors import UserError
from probing.corpora.layout import NUMBERING
from probing.corpora.types import Sentence


def check_plausible(sentences: Sequence[Sentence], dropped: int, source: str, guessed: bool) -> None:
    """Refuse a corpus that lost most of its leaves, has row numbers or ids for words, or has no spans.

    Args:
        dropped: how many leaves were left out for having no word.
        source: what the message calls the corpus.
        guessed: whether the column of words was guessed.
    """
    words = sum(len(sentence.words) for sentence in sentences)
    if dropped > words:
        raise UserError(
            f"{source}: {dropped:,} of {dropped + words:,} leaves have no word. "
            "A leaf is written (TAG word). If these are not trees, name the format with --format"
        )
    if guessed and _are_ids(sentences):
        example = " ".join(max(sentences, key=lambda sentence: len(sentence.words)).words[:4])
        raise UserError(
            f"{source}: the words are row numbers or ids ({example} ...). "
            "Name the column of words with --word-column"
        )
    if not any(sentence.spans or sentence.pairs or sentence.related for sentence in sentences):
        raise UserError(
            f"{source}: no labelled spans were found. "
            "Name the column of labels with --label-column, or the format with --format"
        )


def _are_ids(sentences: Sequence[Sentence]) -> bool:
    """Whether nearly all words are numbers, or end in one while the next column looks like text."""
    words = [word for sentence in sentences for word in sentence.words]
    numbered = sum(bool(NUMBERING.fullmatch(word)) for word in words)
    if any(tag != tag.upper() for sentence in sentences for tag in sentence.tags):
        numbered = sum(word[-1].isdigit() for word in words)
    return len(words) > max(2, len(sentences)) and numbered > 0.9 * len(words)
