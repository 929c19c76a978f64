"""What a run did, over all its datasets. It holds no model, so those can be freed as the run goes on."""

from __future__ import annotations

from dataclasses import dataclass, field

from probing.records.schema import Row


@dataclass
class Tally:
    """Counts of rows.

    Attributes:
        problems: the cause for each row that could not be filled.
        evaluated, found: the rows that were computed, and those found stored. Plans can share a row.
        published: the rows whose stored result came with the folder, and is to be computed again.
        differences: for each row that has been, its score less the published one.
    """

    problems: dict[Row, Exception] = field(default_factory=dict)
    evaluated: set[Row] = field(default_factory=set)
    found: set[Row] = field(default_factory=set)
    published: set[Row] = field(default_factory=set)
    differences: dict[Row, float] = field(default_factory=dict)

    @property
    def computed(self) -> int:
        """How many rows were evaluated."""
        return len(self.evaluated)

    @property
    def reused(self) -> int:
        """How many were stored before the run."""
        return len(self.found - self.evaluated)
