"""Encoders as lists of shared blocks, and groups of them whose blocks fit in memory together."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from baselines.encoder import PhraseEncoder


@dataclass(frozen=True)
class Group:
    """Encoders that are evaluated together.

    Attributes:
        blocks: their distinct blocks.
        members: for each encoder, the positions in `blocks` of its own, in order.
    """

    blocks: list[PhraseEncoder]
    members: list[list[int]]

    @classmethod
    def of(cls, encoders: Sequence[PhraseEncoder]) -> Group:
        """Find what `encoders` share."""
        own = [_keyed_blocks(encoder) for encoder in encoders]
        distinct = {key: block for blocks in own for key, block in blocks.items()}
        place = {key: number for number, key in enumerate(distinct)}
        return cls(list(distinct.values()), [[place[key] for key in blocks] for blocks in own])

    @property
    def dims(self) -> list[int]:
        """The width of each member."""
        return [sum(self.blocks[number].dim for number in own) for own in self.members]

    def users(self, block: int) -> list[tuple[int, int]]:
        """The members that hold a block, each with the block's position among its own."""
        return [(member, own.index(block)) for member, own in enumerate(self.members) if block in own]


def pack(
    encoders: Sequence[PhraseEncoder], size: Callable[[PhraseEncoder], int], memory: int
) -> list[list[int]]:
    """Cut `encoders` into groups that share blocks, as lists of their positions.

    A group starts from the widest encoder left, and takes in whichever one adds least while it fits in
    `memory`. An encoder that adds nothing always joins, even a group that is already streamed from disk.

    Args:
        size: the bytes that a block takes.
    """
    left = {n: {key: size(b) for key, b in _keyed_blocks(e).items()} for n, e in enumerate(encoders)}
    groups = []
    while left:
        group = [max(left, key=lambda number: sum(left[number].values()))]
        held = left.pop(group[0])
        while extra := {
            number: sum(bytes_ for key, bytes_ in blocks.items() if key not in held)
            for number, blocks in left.items()
            if not held.keys().isdisjoint(blocks)
        }:
            best = min(extra, key=extra.__getitem__)
            if extra[best] and sum(held.values()) + extra[best] > memory:
                break
            group.append(best)
            held.update(left.pop(best))
        groups.append(sorted(group))
    return sorted(groups)


def _keyed_blocks(encoder: PhraseEncoder) -> dict[tuple[str, int], PhraseEncoder]:
    """The count in the key keeps a block apart from its own repeat within one vector."""
    keyed: dict[tuple[str, int], PhraseEncoder] = {}
    for block in encoder.blocks():
        keyed[block.fingerprint, sum(key[0] == block.fingerprint for key in keyed)] = block
    return keyed
