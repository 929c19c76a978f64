"""From vectors to predictions. Each method of evaluation is an `Experiment`, listed in `table.METHODS`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from baselines.encoder import PhraseEncoder
from baselines.errors import Inapplicable
from baselines.runtime.progress import progress
from probing.corpora.types import Dataset
from probing.records.schema import Row
from probing.tasks import Task, task_named
from probing.vectors import Group, SpanSet, pack

if TYPE_CHECKING:
    from probing.vectors.matrix import VectorCache
    from probing.vectors.source import VectorSource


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


@dataclass
class Outcome:
    """The parts of a record that a method supplies.

    Attributes:
        scores: every measure by its name, such as `dev_accuracy` and `test_accuracy`.
        main: the name in `scores` of the task's metric on the reported split.
        dev: its name on dev, if that was scored.
        counts: (units, k), the metric's counts on the reported split, from `Examples.per_unit`.
        predictions: named arrays to store under `predictions/`. There may be none.
        dev_logits: a probe's, (dev examples, classes). They are not stored.
        tiebreak: ranks variants with equal dev scores, the highest first. It is not stored.
    """

    scores: dict[str, float]
    main: str
    dev: str | None
    counts: np.ndarray
    predictions: dict[str, np.ndarray]
    details: dict[str, Any] = field(default_factory=dict)
    seed_scores: list[float] = field(default_factory=list)
    dev_logits: np.ndarray | None = None
    tiebreak: float = 0.0


class Experiment(ABC):
    """One method with the settings of `row`, ready for any encoder. It does no work until it is used.

    Args:
        parser: the encoder whose trees are used, if they are induced.
    """

    def __init__(self, context: Context, row: Row, parser: PhraseEncoder | None = None) -> None:
        self.context, self.row, self.parser = context, row, parser

    @property
    def task(self) -> Task:
        return task_named(self.row.task)

    @abstractmethod
    def span_sets(self) -> Sequence[SpanSet]:
        """The spans that it encodes, found without a model. Experiments with equal spans share vectors."""

    @abstractmethod
    def block_bytes(self, block: PhraseEncoder) -> int:
        """The bytes that it holds for one block (one pooling of one layer) while it evaluates a group."""

    @abstractmethod
    def operations(self, group: Group) -> float:
        """The time that a group takes, as the operations that the device could do in it at full speed."""

    @abstractmethod
    def evaluate(self, group: Group, cache: VectorCache) -> Iterator[Outcome]:
        """An outcome for each encoder, in the order of `group.members`.

        An encoder's vector is its blocks' vectors side by side. `cache` has them standardised on the training
        set; `context.source.encode(block, chunk)` gives them raw, for a chunk of a `SpanSet`.
        """

    def bound(self, name: str) -> Outcome:
        """The outcome of a row without an encoder: `majority` or `upper-bound`."""
        raise Inapplicable(f"the {self.row.method} method has no {name}")

    def evaluate_all(
        self, encoders: Sequence[PhraseEncoder], cache: VectorCache | None = None
    ) -> list[Outcome]:
        """Each encoder's outcome, computed in groups that fit in memory, or on the vectors in `cache`."""
        from probing.vectors.matrix import VectorCache

        outcomes: dict[int, Outcome] = {}
        source, memory = self.context.source, self.context.memory
        for numbers in progress(pack(encoders, self.block_bytes, memory), label="variants", unit="group"):
            group = Group.of([encoders[number] for number in numbers])
            outcomes.update(
                zip(numbers, self.evaluate(group, cache or VectorCache(source, memory)), strict=True)
            )
        return [outcomes[number] for number in range(len(encoders))]
