"""What the runner needs of an evaluation method, and what it gets back."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from baselines.encoder import PhraseEncoder
from probing.corpora.types import Dataset
from probing.vectors.blocks import Group
from probing.vectors.source import VectorSource
from probing.vectors.spans import SpanSet


@dataclass(frozen=True)
class Context:
    """What all the experiments of a run share.

    Attributes:
        memory: the bytes that vectors may take on the device.
    """

    dataset: Dataset
    source: VectorSource
    seed: int
    memory: int


class Outcome(NamedTuple):
    """The parts of a record that a method supplies."""

    scores: dict[str, float]
    details: dict[str, Any]
    predictions: dict[str, np.ndarray]


class Experiment(Protocol):
    """One method with its settings fixed, ready for any encoder. It does no work until it is used."""

    def span_sets(self) -> Sequence[SpanSet]:
        """The text that it encodes, with as many spans as it will ask for. This runs no model."""

    def block_bytes(self, block: PhraseEncoder) -> int:
        """The memory that it holds for a block while it evaluates a group."""

    def bound(self, name: str) -> Outcome:
        """The outcome of `majority` or `upper-bound`."""

    def evaluate(self, group: Group, memory: int) -> Iterator[Outcome]:
        """An outcome for each member of the group. Vectors past `memory` bytes are streamed from disk."""
