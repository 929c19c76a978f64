"""What a run did, over all its datasets. It holds no model, so those can be freed as the run goes on."""

from __future__ import annotations

from dataclasses import dataclass, field

from probing.records.schema import Row


@dataclass
class Tally:
    """Counts of rows.

    Attributes:
        problems: the cause for each row that could not be filled.
        computed, reused: how many rows were evaluated, and how many were found stored.
        published: the rows whose stored result came with the folder, and is to be computed again.
        differences: for each row that has been, its score less the published one.
    """

    problems: dict[Row, Exception] = field(default_factory=dict)
    computed: int = 0
    reused: int = 0
    published: set[Row] = field(default_factory=set)
    differences: dict[Row, float] = field(default_factory=dict)
