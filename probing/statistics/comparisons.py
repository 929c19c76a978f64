"""A comparison: one setup, each family's chosen variant in it, and which of their gaps are real."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from statistics import median

from probing.encoders.families import is_control
from probing.records.schema import BOUNDS, Record, Row
from probing.statistics.selection import Family, best_on_dev, dev_score, family
from probing.statistics.significance import ALPHA, holm, paired_p


def metric(row: Row) -> str:
    """The score that rows of this setup are compared by. Higher is better."""
    if row.method == "cluster":
        return "f1_mean"
    return "compression" if row.probe == "mdl" else "test_accuracy"


def score(record: Record) -> float | None:
    """The record's `metric`, if it has been run."""
    return record.scores.get(metric(record.row))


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
    def kind(self) -> str:
        """`encoder`, `control` or `bound`."""
        name = self.row.encoder
        return "bound" if name in BOUNDS else "control" if is_control(name) else "encoder"

    @property
    def variants_tried(self) -> int:
        """How many chances the family had."""
        return len(self.tried) or len(self.scored)

    @property
    def dev(self) -> float | None:
        """The chosen variant's dev score."""
        return dev_score(self.on_dev) if self.on_dev else None

    @property
    def dev_median(self) -> float | None:
        """The median dev score of the variants tried, if `dev` is one of those scores."""
        return median(map(dev_score, self.tried)) if any(one is self.on_dev for one in self.tried) else None

    @property
    def median(self) -> float | None:
        """The median score here, if all the variants tried were scored here."""
        if not self.scored or len(self.scored) < len(self.tried):
            return None
        return median(record.scores[metric(record.row)] for record in self.scored)


@dataclass(frozen=True)
class Gap:
    """A paired test: `first` scores `difference` points above `second`."""

    first: Record
    second: Record
    difference: float
    p: float
    p_holm: float

    @property
    def verdict(self) -> str:
        """Where `first` stands: `above`, `below`, or `tied` if the test cannot tell them apart."""
        return "tied" if self.p_holm >= ALPHA else "above" if self.difference > 0 else "below"


def gaps(pairs: Iterable[tuple[Record, Record]]) -> list[Gap]:
    """Test the pairs that can be tested, and correct for their number."""
    tested = [(one, other, p) for one, other in pairs if (p := paired_p(one, other)) is not None]
    return [
        Gap(one, other, one.scores[metric(one.row)] - other.scores[metric(other.row)], p, corrected)
        for (one, other, p), corrected in zip(tested, holm([p for *_, p in tested]), strict=True)
    ]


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
        return [entry for entry in self.entries if entry.record.ok and entry.kind != "bound"]

    @property
    def testable(self) -> bool:
        """Not so on dev, where the choices were made, nor where the score is no sum over sentences.

        Nor on the control task, where a high score is no merit.
        """
        return self.setup.split != "dev" and self.setup.probe != "mdl" and self.setup.task != "control"

    @cached_property
    def best(self) -> Entry | None:
        """The entry with the best dev score. It need not have the best score here."""
        on_dev = [entry.on_dev for entry in self.rivals if entry.on_dev]
        return self.entry(family(best_on_dev(on_dev).row)) if on_dev and self.testable else None

    @cached_property
    def pairs(self) -> list[Gap]:
        """Every pair of chosen variants, corrected together."""
        return gaps(combinations([entry.record for entry in self.rivals], 2)) if self.testable else []

    def gap(self, first: Entry, second: Entry) -> Gap | None:
        """The test of `pairs` between two entries, seen from the first."""
        for gap in self.pairs:
            if (gap.first.row, gap.second.row) == (first.row, second.row):
                return gap
            if (gap.second.row, gap.first.row) == (first.row, second.row):
                return Gap(gap.second, gap.first, -gap.difference, gap.p, gap.p_holm)
        return None

    @cached_property
    def variant_gaps(self) -> dict[Row, Gap]:
        """Every other variant against the best, corrected together."""
        if self.best is None:
            return {}
        best = self.best.record
        others = [record for entry in self.entries if entry.kind != "bound" for record in entry.scored]
        return {gap.first.row: gap for gap in gaps((one, best) for one in others if one.row != best.row)}
