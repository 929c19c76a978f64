"""All the statistics of a set of records, each computed once for the tables, figures and report."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from operator import attrgetter

from probing.methods.table import METHODS, is_outdated
from probing.records.schema import BOUNDS, NOT_RUN, Record, Row
from probing.statistics.comparisons import Comparison, Entry, score
from probing.statistics.intervals import Interval, intervals
from probing.statistics.nesting import nested
from probing.statistics.order import row_order
from probing.statistics.selection import Family, best_on_dev, family, sweep_setup, variant
from probing.tasks import TASKS, task_named


class Analysis:
    """Groups records into comparisons.

    Attributes:
        records: all of them, in the order in which they are shown.
        rows: those that are rows of tables; the others repeat one of these with another seed.
    """

    def __init__(self, records: Iterable[Record]) -> None:
        self.records = sorted(records, key=lambda record: row_order(record.row))
        self.rows = [record for record in self.records if record.row.replicate == 0]
        self.by_row = {record.row: record for record in self.records}
        self._replicates: dict[Row, list[Record]] = defaultdict(list)
        self._groups: dict[Row, dict[Family, list[Record]]] = {}
        for record in self.records:
            row = record.row
            if row.replicate:
                self._replicates[replace(row, replicate=0)].append(record)
            elif row.encoder not in BOUNDS:
                self._groups.setdefault(row.setup, {}).setdefault(family(row), []).append(record)

    @cached_property
    def intervals(self) -> dict[Row, Interval]:
        """The 95% interval of each row's score."""
        return intervals(self.rows)

    @cached_property
    def comparisons(self) -> dict[Row, Comparison]:
        """One for each setup. A dataset's first is the linear label probe, if that was run."""
        return {where: self._compare(where) for where in self._groups}

    def seed_scores(self, record: Record) -> list[float]:
        """The row's score under each seed: those that it averages, or else its own and its repeats'."""
        repeats = [other for other in self._replicates.get(record.row, []) if _same_vectors(record, other)]
        return record.seed_scores or [own for own in map(score, (record, *repeats)) if own is not None]

    def selectivity(self, record: Record) -> float | None:
        """The score less that of the same probe on the task's control task (Hewitt and Liang 2019)."""
        for task in TASKS:
            if record.row.task and task_named(task).control_of == record.row.task:
                control = self.by_row.get(replace(record.row, task=task))
                if control and _same_vectors(record, control):
                    return (record.score or 0) - (control.score or 0)
        return None

    def _compare(self, where: Row) -> Comparison:
        entries = [self._choose(where, name) for name in self._groups[where]]
        entries += [
            Entry(_without_scores(where, record, record.status))
            for record in self._never_run[where.method, where.dataset]
            if family(record.row) not in self._groups[where]
        ]
        entries.sort(key=lambda entry: row_order(entry.row))
        return Comparison(where, (*entries, *self._bounds(where)))

    @cached_property
    def _never_run(self) -> dict[tuple[str, str], list[Record]]:
        """By method and dataset, a record of each family that has no finished one."""
        families = defaultdict(list)
        for record in self.rows:
            if record.row.encoder not in BOUNDS:
                families[record.row.method, record.row.dataset, family(record.row)].append(record)
        found = defaultdict(list)
        for (method, dataset, _), records in families.items():
            if not any(record.ok for record in records):
                found[method, dataset].append(records[0])
        return found

    def _bounds(self, where: Row) -> list[Entry]:
        """The bounds on the same spans. They hold whatever the probe, projection or number of clusters."""
        spans = attrgetter("method", "dataset", "task", "setting", "trees", "split", "binarize", "folds")
        names = [bound.encoder for bound in METHODS[where.method].bounds(where)]
        found: dict[str, Entry] = {}
        for record in self.rows:
            if record.row.encoder in names and spans(record.row) == spans(where):
                found.setdefault(record.row.encoder, Entry(record))
        return [found[name] for name in names if name in found]

    def _finished(self, where: Row, name: Family) -> tuple[Record, ...]:
        return tuple(record for record in self._groups.get(where, {}).get(name, []) if record.ok)

    def _choose(self, where: Row, name: Family) -> Entry:
        """A family that was swept in this setup is chosen there. Otherwise the main sweep's choice holds."""
        records, scored = self._groups[where][name], self._finished(where, name)
        if not scored:
            return Entry(_without_scores(where, records[0], records[0].status))
        on_dev = (self._finished(dev, name) for dev in METHODS[where.method].chosen_on(where))
        own = next(filter(None, on_dev), ())
        sweeps = (sweep_setup(where.method, where.dataset, task) for task in (None, where.task))
        swept = max((self._finished(sweep, name) for sweep in sweeps), key=len)
        if not own and not swept:
            if len(scored) == 1:
                return Entry(scored[0], (), scored)
            reason = f"no dev score to choose among {len(scored)} variants; run them on dev"
            return Entry(_without_scores(where, scored[0], NOT_RUN + reason), (), scored)
        winner = best_on_dev(own or swept)
        # The main sweep's winner had all of that sweep's chances, however few variants were run here.
        carried = len(swept) > len(own) and variant(best_on_dev(swept).row) == variant(winner.row)
        row = replace(where, **variant(winner.row))  # type: ignore[arg-type]
        absent = Record(row, "", NOT_RUN + "the variant chosen on dev has not been run in this comparison")
        tried = swept if carried else own
        unfinished = len(self._groups[tried[0].row.setup][name]) - len(tried)
        return Entry(nested(self.by_row.get(row, absent), scored), tried, scored, winner, unfinished)


def _without_scores(where: Row, member: Record, status: str) -> Record:
    """Stands for a whole family that has nothing to show."""
    return Record(replace(where, encoder=member.row.encoder, model=member.row.model), "", status)


def _same_vectors(record: Record, other: Record) -> bool:
    """False where only one of the two was run again, with another checkpoint, seed, precision or version."""
    same = all(
        record.provenance.get(k) == other.provenance.get(k) for k in ("fingerprint", "seed", "precision")
    )
    return same and record.ok and other.ok and is_outdated(record) == is_outdated(other)
