"""What punctuation says about phrases, judged from the words alone."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterator, Sequence

import numpy as np

from baselines.encoder import Span

# Unicode counts these as punctuation, but they are read as words, or (') as a possessive ending.
_SPOKEN = frozenset("%&#@/\\*§‰'’")
_CLOSER_OF = {"``": "''", "“": "”", "«": "»", '"': '"', "(": ")", "[": "]", "{": "}"}


def is_punctuation(word: str) -> bool:
    """Whether a word is a mark that separates others.

    >>> [is_punctuation(word) for word in (",", "--", "``", "%", "U.S.")]
    [True, True, True, False, False]
    """
    marks = (letter == "`" or unicodedata.category(letter).startswith("P") for letter in word)
    return bool(word) and word not in _SPOKEN and all(marks)


def cuts_segment(is_mark: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Which spans hold a mark and only a part of a segment, the stretch between two marks.

    `is_mark` is (words, ...), and the result (spans, ...).
    """
    edge = np.ones_like(is_mark[:1])
    marks_before = np.concatenate([~edge, is_mark]).cumsum(0)
    is_border = np.concatenate([edge, is_mark[:-1] | is_mark[1:], edge])
    return (marks_before[ends] > marks_before[starts]) & ~(is_border[starts] & is_border[ends])


def objections(words: Sequence[str], starts: np.ndarray, ends: np.ndarray, handling: str) -> np.ndarray:
    """How strongly punctuation speaks against each span being a phrase; 0 if it does not.

    With `final`, the marks that end the sentence attach to its root. With `segments`, moreover, a span that
    holds a mark cuts no segment, ends on no mark but a closing one, and crosses
    no pair of quotes or brackets.
    """
    against = np.zeros(len(starts))
    if handling == "none":
        return against
    is_mark = np.array([is_punctuation(word) for word in words])
    body = len(np.trim_zeros(~is_mark, "b"))
    against += 4 * ((starts > 0) & (ends > body))
    if handling == "segments":
        against += cuts_segment(is_mark, starts, ends)
        dangles = is_mark.copy()
        for first, last in _enclosures(words[:body]):
            dangles[last - 1] = False
            for left, right in ((first, last), (first + 1, last - 1)):
                against += (starts < left) & (left < ends) & (ends < right)
                against += (left < starts) & (starts < right) & (right < ends)
        against += dangles[ends - 1] & (ends <= body)
    return against * (ends - starts > 1)


def _enclosures(words: Sequence[str]) -> Iterator[Span]:
    """The spans from an opening quote or bracket to its closing one."""
    opened: list[int] = []
    for place, word in enumerate(words):
        if opened and word == _CLOSER_OF[words[opened[-1]]]:
            yield opened.pop(), place + 1
        elif word in _CLOSER_OF:
            opened.append(place)
