"""A comparison: one setup, each family's chosen variant in it, and which of their gaps are real."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from statistics import median
from typing import NamedTuple

from probing.encoders.families import is_control
from probing.methods.table import METHODS, task_of
from probing.records.schema import BOUNDS, Record, Row
from probing.statistics.selection import Family, best_on_dev, family, sign, sweep_setup
from probing.statistics.significance import ALPHA, holm, paired_p
from probing.statistics.training import over_training_seeds
from probing.tasks import Task


class Measure(NamedTuple):
    """What the rows of a setup are compared by.

    Attributes:
        column: its name in `Record.scores`.
        counted: whether it is the task's metric, which alone has intervals and tests. Compression is not.
    """

    column: str
    title: str
    counted: bool
    unit: str = Task.unit


def measure(record: Record) -> Measure:
    """The measure of a record's setup. The record names its metric even if the task is not defined now."""
    row, task, method = record.row, task_of(record.row), METHODS[record.row.method]
    name = record.metric or (task.metric.name if task else "")
    column = method.column(row, name)
    if column != method.column(sweep_setup(row.method, row.dataset), name):
        return Measure(column, column, False)
    if task and task.metric.name == name:
        return Measure(column, task.metric.title, True, task.unit)
    return Measure(column, name, True)


def score(record: Record) -> float | None:
    """The record's `measure`, if it has been run."""
    return record.scores.get(measure(record).column)


def kind(row: Row) -> str:
    """`encoder`, `control` or `bound`."""
    return "bound" if row.encoder in BOUNDS else "control" if is_control(row.encoder) else "encoder"


@dataclass(frozen=True)
class Entry:
    """One family in one comparison.

    Attributes:
        record: its chosen variant, or a `not run` record that says why there is none.
        tried: the dev records that the variant was chosen among; empty if there was no choice to make.
        scored: all of the family's finished records in this comparison.
        on_dev: the chosen variant's dev record: in this setup if it has one, else in the main sweep.
        unfinished: how many more variants were asked for where the choice was made, and not run.
    """

    record: Record
    tried: tuple[Record, ...] = ()
    scored: tuple[Record, ...] = ()
    on_dev: Record | None = None
    unfinished: int = 0

    @property
    def row(self) -> Row:
        """The row of the chosen variant."""
        return self.record.row

    @property
    def variants_tried(self) -> int:
        """How many chances the family had."""
        return len(self.tried) or len(self.scored)

    @property
    def dev_median(self) -> float | None:
        """The median dev score of the variants tried, if `on_dev` is one of them."""
        return median(one.dev or 0 for one in self.tried) if self.on_dev in self.tried else None

    @property
    def median(self) -> float | None:
        """The median score here, if all the variants tried were scored here."""
        if not self.scored or len(self.scored) < len(self.tried):
            return None
        return median(score(record) or 0 for record in self.scored)

    @property
    def pool_median(self) -> float | None:
        """The median score here of the variants with the chosen pooling, if all were scored here."""
        alike = [score(record) or 0 for record in self.scored if record.row.pool == self.row.pool]
        return median(alike) if alike and self.median is not None else None


class Gap(NamedTuple):
    """A paired test between two records."""

    first: Record
    second: Record
    p: float
    p_holm: float

    @property
    def difference(self) -> float:
        """The first score less the second."""
        return (self.first.score or 0) - (self.second.score or 0)

    @property
    def verdict(self) -> str:
        """Whether `first` ranks `above` or `below`; `tied` if the difference is not significant."""
        return (
            "tied" if self.p_holm >= ALPHA else "above" if sign(self.first) * self.difference > 0 else "below"
        )

    @property
    def training_seeds(self) -> str:
        """What training seeds say of it, if it is between two checkpoints."""
        return over_training_seeds(self.first, self.second)

    @property
    def claim(self) -> str:
        """The verdict, or `unsettled` if another training run of the two checkpoints might reverse it."""
        return self.verdict if self.verdict == "tied" or self.training_seeds in ("", "holds") else "unsettled"


def gaps(pairs: Iterable[tuple[Record, Record]]) -> list[Gap]:
    """Test the pairs that can be tested, and correct for their number."""
    pairs = list(pairs)
    tested = [(*pair, p) for pair, p in zip(pairs, paired_p(pairs), strict=True) if p is not None]
    return [Gap(*test, p) for test, p in zip(tested, holm([p for *_, p in tested]), strict=True)]


@dataclass(frozen=True)
class Comparison:
    """The families in one `setup`: encoders, then controls, then bounds."""

    setup: Row
    entries: tuple[Entry, ...]

    def entry(self, name: Family) -> Entry | None:
        """The entry of a family, if it has one."""
        return next((entry for entry in self.entries if family(entry.row) == name), None)

    @property
    def rivals(self) -> list[Entry]:
        """The encoders and controls that have a score."""
        return [entry for entry in self.entries if entry.record.ok and kind(entry.row) != "bound"]

    @cached_property
    def measure(self) -> Measure:
        """What its rows are compared by."""
        return measure((self.rivals or self.entries)[0].record)

    @property
    def testable(self) -> bool:
        """Not so on dev, where the choices were made, nor on a control task, where no score is a merit."""
        task = task_of(self.setup)
        return self.setup.split != "dev" and self.measure.counted and not (task and task.control_of)

    @cached_property
    def best(self) -> Entry | None:
        """The entry with the best dev score. It need not have the best score here."""
        on_dev = [entry.on_dev for entry in self.rivals if entry.on_dev]
        return self.entry(family(best_on_dev(on_dev).row)) if on_dev and self.testable else None

    @cached_property
    def pairs(self) -> list[Gap]:
        """Every pair of chosen variants, corrected together."""
        return gaps(combinations([entry.record for entry in self.rivals], 2)) if self.testable else []

    def gap(self, first: Record, second: Record) -> Gap | None:
        """The test of `pairs` between two chosen variants, seen from the first."""
        gap = self._by_rows.get(frozenset((first.row, second.row)))
        return gap and gap._replace(first=first, second=second)

    @cached_property
    def _by_rows(self) -> dict[frozenset[Row], Gap]:
        return {frozenset((gap.first.row, gap.second.row)): gap for gap in self.pairs}

    @cached_property
    def variant_gaps(self) -> dict[Row, Gap]:
        """Every other variant against the best, corrected together."""
        if self.best is None:
            return {}
        best = self.best.record
        others = [record for entry in self.entries if kind(entry.row) != "bound" for record in entry.scored]
        return {gap.first.row: gap for gap in gaps((one, best) for one in others if one.row != best.row)}
