"""The last column of CoNLL-2012, as pairs of mentions."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations

from probing.corpora.delimited import Row
from probing.corpora.faults import BadRow, shown
from probing.corpora.types import LabelledPair, Span

MENTIONS = re.compile(r"(?:(?:\(\d+(?!\d)\)?|\d+\))\|?)+")
NOTHING = ("", "-", "_", "*")


def mention_pairs(rows: Sequence[Row]) -> tuple[LabelledPair, ...]:
    """Every two mentions of a sentence, in order, with `same` if they are in one chain."""
    chains: dict[Span, set[str]] = defaultdict(set)
    unclosed: dict[str, list[int]] = defaultdict(list)
    for index, (number, cells) in enumerate(rows):
        if cells[-1] not in NOTHING and not MENTIONS.fullmatch(cells[-1]):
            raise BadRow(f"{shown(cells[-1])} is not a mention such as (1 or 1)", number)
        for opens, chain, closes in re.findall(r"(\(?)(\d+)(\)?)", cells[-1]):
            if opens:
                unclosed[chain].append(index)
            if closes and not unclosed[chain]:
                raise BadRow(f"mention {chain} ends, but never started", number)
            if closes:
                chains[unclosed[chain].pop(), index + 1].add(chain)
    for chain, starts in unclosed.items():
        if starts:
            raise BadRow(f"mention {chain} never ends", rows[starts[0]][0])
    return tuple(
        (a, b, "same" if chains[a] & chains[b] else "different") for a, b in combinations(sorted(chains), 2)
    )
