"""The brackets of a gold tree made binary."""

from __future__ import annotations

from baselines.encoder import Span
from baselines.errors import unknown_name
from probing.corpora.types import Sentence, parents_first

DIRECTIONS = ("right", "left")


def binarize(sentence: Sentence, direction: str = "right") -> list[Span]:
    """The n-1 brackets of a binary tree that keeps every gold phrase, parents first.

    A node over `a b c` gains the bracket `b c` to the right, or `a b` to the left. The whole sentence
    is a bracket even where no gold node covers it.

    >>> flat = Sentence(("a", "b", "c"), ("", "", ""), ((0, 3, "NP"),))
    >>> binarize(flat), binarize(flat, "left")
    ([(0, 3), (1, 3)], [(0, 3), (0, 2)])
    """
    if direction not in DIRECTIONS:
        raise unknown_name("direction", direction, DIRECTIONS)
    length = len(sentence.words)
    if length < 2:
        return []
    nodes = {(0, length), *((i, i + 1) for i in range(length)), *((i, j) for i, j, _ in sentence.spans)}
    brackets = [node for node in nodes if node[1] - node[0] > 1]
    ancestors: list[Span] = []
    for start, end in sorted(nodes, key=parents_first):
        while ancestors and ancestors[-1][1] <= start:
            ancestors.pop()
        if ancestors:
            first, last = ancestors[-1]
            if end > last:
                raise ValueError(f"spans {(first, last)} and {(start, end)} cross, so they are no tree")
            if first < start and end < last:
                brackets.append((start, last) if direction == "right" else (first, end))
        ancestors.append((start, end))
    return sorted(brackets, key=parents_first)
