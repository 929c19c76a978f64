"""The one model behind every CSV file, table and sentence: `Results` holds `Comparison`s of `Entry`s."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import combinations
from statistics import median, stdev
from typing import NamedTuple

from probing.encoders.families import family_name, in_paper_grid, is_control
from probing.methods.table import METHODS, task_of
from probing.records.schema import BOUNDS, NOT_RUN, Record, Row
from probing.statistics.inference import Gap, Interval, gaps, intervals
from probing.statistics.selection import (
    Choice,
    FamilyKey,
    best_on_dev,
    choose,
    family,
    grouped,
    row_order,
    sweep_setup,
)
from probing.status import status
from probing.tasks import OWN_DATA, SUITE, TASKS, Task, task_named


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


def in_suite(row: Row) -> bool:
    """Whether the row is of one of the suite's tasks, or of a user's dataset that was run with them."""
    return row.task in SUITE or row.dataset.startswith(OWN_DATA)


def family_names(rows: Iterable[Row]) -> dict[FamilyKey, str]:
    """Each family's name for people. Those that would share one get their model's whole name or path."""
    bounds = {"upper-bound": "Upper bound", "majority": "Majority"}
    names = {key: bounds.get(key[0]) or family_name(*key) for key in set(map(family, rows))}
    uses = Counter(names.values())
    return {key: f"{name} ({key[1]})" if key[1] and uses[name] > 1 else name for key, name in names.items()}


class Shown(NamedTuple):
    """A user's choice for a paper: `only` these families, in this order, if any; and other `names`."""

    only: Sequence[FamilyKey] = ()
    names: Mapping[FamilyKey, str] = {}


class Entry:
    """A line of a table: a stored record, or a family's `choice` of one, with its statistics.

    Attributes:
        score: the value of its setup's `Measure`; None, with a `reason`, if it was not run.
        seeds: that score under each seed: those that it averages, or else its own and its repeats'.
        selectivity: the score less that of the same probe on the control task (Hewitt and Liang 2019).
        variants_tried: how many chances the family had.
        median, pool_median: of the scores here of those variants, and of those with the chosen pooling.
            None unless all were scored here.
        dev_median: of the dev scores of the variants tried, if the chosen one has its dev score among them.
    """

    def __init__(self, results: Results, choice: Choice) -> None:
        record, row = choice.record, choice.record.row
        self.choice, self.record, self.row = choice, record, row
        self.family, self.kind, self.name = family(row), kind(row), results.names[family(row)]
        self.ok, self.reason = record.ok, record.status.removeprefix(NOT_RUN).rstrip(".")
        self.outdated = status(record) == "outdated"
        self.about = record.provenance.get("about", {})
        self.score, self.scores = score(record), record.scores
        # Under cross-validation a choice has counts of its own, which are not those of its stored row.
        self.interval = (intervals([record]) if row.folds and choice.tried else results.intervals).get(row)

        repeats = [other for other in results.repeats.get(row, []) if _same_vectors(record, other)]
        self.seeds = record.seed_scores or [s for s in map(score, (record, *repeats)) if s is not None]
        self.seed_sd = stdev(self.seeds) if len(self.seeds) > 1 else None
        tasks = (task for task in TASKS if row.task and task_named(task).control_of == row.task)
        controls = filter(None, (results.by_row.get(replace(row, task=task)) for task in tasks))
        control = next((other for other in controls if _same_vectors(record, other)), None)
        self.selectivity = (record.score or 0) - (control.score or 0) if control else None

        self.variants_tried = int(self.ok) if self.kind == "bound" else len(choice.tried or choice.scored)
        whole = choice.scored if len(choice.scored) >= len(choice.tried) else ()
        self.median = _median(map(score, whole))
        self.pool_median = _median(score(other) for other in whole if other.row.pool == row.pool)
        among = choice.tried if choice.on_dev in choice.tried else ()
        self.dev_median = _median(other.dev for other in among)


def _median(scores: Iterable[float | None]) -> float | None:
    return median(values) if (values := [value or 0 for value in scores]) else None


def _same_vectors(record: Record, other: Record) -> bool:
    """False where only one of the two was run again, with another checkpoint, seed, precision or version."""
    keys = "fingerprint", "seed", "precision"
    same = all(record.provenance.get(key) == other.provenance.get(key) for key in keys)
    return same and record.ok and status(record) == status(other)


class Comparison:
    """One setup, each family's chosen variant in it, and which of their gaps are real.

    Attributes:
        grid: `paper` or `all`: the variants that each family's was chosen among.
        widest: the same comparison among all variants; this one itself, unless that had more to choose from.
        entries: encoders, then controls, then bounds.
        scored: the encoders and controls that have a score. `encoders` leaves out the controls.
        testable: false on dev, where the choices were made, and on a control task, whose score is no merit.
        best: the entry with the best dev score, if gaps are tested. It need not have the best score here.
    """

    def __init__(self, results: Results, setup: Row, choices: Sequence[Choice], grid: str) -> None:
        self.results, self.setup, self.grid, self.widest = results, setup, grid, self
        self.entries = [Entry(results, choice) for choice in choices]
        if results.shown.only:
            self.entries.sort(key=lambda entry: results.shown.only.index(entry.family))
        self.scored = [entry for entry in self.entries if entry.ok and entry.kind != "bound"]
        self.encoders = [entry for entry in self.scored if entry.kind == "encoder"]
        self.measure = measure((self.scored or self.entries)[0].record)
        self.higher_is_better = all(entry.record.higher_is_better for entry in self.scored)
        task = task_of(setup)
        self.testable = setup.split != "dev" and self.measure.counted and not (task and task.control_of)
        on_dev = [entry.choice.on_dev for entry in self.scored if entry.choice.on_dev]
        self.best = self.entry(family(best_on_dev(on_dev).row)) if on_dev and self.testable else None
        self._among: dict[tuple[Entry, ...], Comparison] = {}

    def entry(self, key: FamilyKey) -> Entry | None:
        """The entry of a family, if it has one."""
        return next((entry for entry in self.entries if entry.family == key), None)

    def interval(self, entry: Entry) -> Interval | None:
        """The 95% interval of an entry's score, if the measure has one."""
        return entry.interval if self.measure.counted else None

    @property
    def by_score(self) -> list[Entry]:
        """The entries that have a score, the best first."""
        done = (entry for entry in self.entries if entry.ok)
        return sorted(done, key=lambda entry: entry.score or 0, reverse=self.higher_is_better)

    def is_ahead(self, first: Entry, second: Entry) -> bool:
        """Whether the tests put `first` above `second`, and no repeat with another seed reverses that."""
        overlap = max(min(first.seeds), min(second.seeds)) <= min(max(first.seeds), max(second.seeds))
        gap = self.gap(first, second)  # It already covers the seeds that a score averages.
        return gap is not None and gap.claim == "above" and bool(first.record.seed_scores or not overlap)

    @property
    def grids(self) -> list[Comparison]:
        """This comparison, and the one among all variants if that is another."""
        return list(dict.fromkeys((self, self.widest)))

    @cached_property
    def changes(self) -> list[Entry]:
        """The entries of `widest` whose variant is not the one chosen here."""
        chosen = {entry.row for entry in self.entries}
        return [entry for entry in self.widest.entries if entry.choice.scored and entry.row not in chosen]

    @property
    def answering(self) -> Comparison:
        """`widest`, unless a variant that dev chose there has yet to be scored."""
        return self.widest if all(entry.ok for entry in self.changes) else self

    def in_paper_grid(self, entry: Entry) -> Entry | None:
        """The family's entry among the paper's variants, if that is another and has a score."""
        narrow = self.results.comparisons[self.setup].entry(entry.family)
        return narrow if narrow and narrow.ok and narrow.row != entry.row else None

    @cached_property
    def variants(self) -> list[Entry]:
        """Every stored row of this setup, chosen or not."""
        return [entry for entry in self.results.by_setup[self.setup] if not entry.row.replicate]

    @cached_property
    def pairs(self) -> list[Gap]:
        """The tests of every pair of scored entries, corrected together."""
        return gaps(combinations([entry.record for entry in self.scored], 2)) if self.testable else []

    def among(self, entries: Sequence[Entry]) -> Comparison:
        """The comparison of these entries alone, so that its tests are corrected for their pairs only."""
        if (key := tuple(entries)) not in self._among:
            self._among[key] = Comparison(self.results, self.setup, [e.choice for e in entries], self.grid)
        return self._among[key]

    def gap(self, first: Entry, second: Entry | None) -> Gap | None:
        """The test among `pairs` between two entries, seen from the first."""
        if second is None:
            return None
        gap = self._pairs_by_rows.get(frozenset((first.row, second.row)))
        return gap and gap._replace(first=first.record, second=second.record)

    @cached_property
    def _pairs_by_rows(self) -> dict[frozenset[Row], Gap]:
        return {frozenset((gap.first.row, gap.second.row)): gap for gap in self.pairs}

    @cached_property
    def variant_gaps(self) -> dict[Row, Gap]:
        """The tests of every other variant against the best, corrected together."""
        if not (best := self.best):
            return {}
        others = (other for entry in self.entries for other in entry.choice.scored if other.row != best.row)
        return {gap.first.row: gap for gap in gaps((other, best.record) for other in others)}

    def verdict(self, entry: Entry) -> str:
        """Whether one of `variants` is the `best`, or `above`, `below` or `tied` with it; "" if untested."""
        gap = self.variant_gaps.get(entry.row)
        return gap.verdict if gap else "best" if self.best and self.best.row == entry.row else ""


class Results:
    """All the statistics of a set of records, each computed once.

    Attributes:
        entries: one for each record, in the order in which they are shown.
        rows: those entries that are rows of tables; the others repeat one of these with another seed.
        comparisons: one for each setup. A dataset's first is the linear label probe, if that was run.
    """

    def __init__(self, records: Iterable[Record], shown: Shown | None = None) -> None:
        self.shown = shown = shown or Shown()
        records = (record for record in records if not shown.only or family(record.row) in shown.only)
        records = sorted(records, key=lambda record: row_order(record.row))
        self.by_row = {record.row: record for record in records}
        self.names = family_names(self.by_row) | dict(shown.names)
        repeats = (record for record in records if record.row.replicate)
        self.repeats = grouped(repeats, lambda record: replace(record.row, replicate=0))
        self.intervals = intervals([record for record in records if not record.row.replicate])
        self.entries = [Entry(self, Choice(record)) for record in records]
        self.rows = [entry for entry in self.entries if not entry.row.replicate]
        self.by_setup = grouped(self.entries, lambda entry: entry.row.setup)
        self.comparisons = {comparison.setup: comparison for comparison in self._compare()}

    def _compare(self) -> Iterator[Comparison]:
        """Each is among the paper's variants, except on the suite's tasks, which have a grid of their own."""
        extra = {entry.row for entry in self.rows if not in_paper_grid(entry.row)}
        in_paper = choose([entry.record for entry in self.rows if entry.row not in extra])
        for setup, choices in choose([entry.record for entry in self.rows]).items():
            wide = Comparison(self, setup, choices, "all")
            narrow = Comparison(self, setup, in_paper[setup], "paper") if setup in in_paper else wide
            if any(record.row in extra for choice in choices for record in (*choice.scored, *choice.tried)):
                narrow = wide if in_suite(setup) or not narrow.scored else narrow
                narrow.widest = wide
            yield narrow
