"""All the statistics of a set of records, each computed once for the tables, figures and report."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

from probing.records.schema import BOUNDS, NOT_RUN, Record, Row
from probing.statistics.comparisons import Comparison, Entry, metric
from probing.statistics.intervals import Interval, intervals
from probing.statistics.order import row_order
from probing.statistics.selection import (
    Family,
    best_on_dev,
    family,
    setup,
    sweep_setup,
    variant,
)


class Analysis:
    """Groups records into comparisons.

    Attributes:
        records: all of them, in the order in which they are shown.
        rows: those that are rows of tables; the others repeat one of these with another seed.
    """

    def __init__(self, records: Iterable[Record]) -> None:
        self.records = sorted(records, key=lambda record: row_order(record.row))
        self.rows = [record for record in self.records if record.row.replicate == 0]
        self._by_row = {record.row: record for record in self.records}
        self._replicates: dict[Row, list[Record]] = defaultdict(list)
        self._groups: dict[Row, dict[Family, list[Record]]] = {}
        for record in self.records:
            row = record.row
            if row.replicate:
                self._replicates[replace(row, replicate=0)].append(record)
            elif row.encoder not in BOUNDS:
                self._groups.setdefault(setup(row), {}).setdefault(family(row), []).append(record)

    @cached_property
    def intervals(self) -> dict[Row, Interval]:
        """The 95% interval of each row's test accuracy or mean F1."""
        return intervals(self.rows)

    @cached_property
    def comparisons(self) -> dict[Row, Comparison]:
        """One for each setup. A dataset's first is the linear label probe, if that was run."""
        return {where: self._compare(where) for where in self._groups}

    def seed_scores(self, record: Record) -> list[float]:
        """The row's `metric` under each probe seed, its own first."""
        repeats = [other for other in self._replicates.get(record.row, []) if _same_vectors(record, other)]
        return [one.scores[metric(one.row)] for one in (record, *repeats) if metric(one.row) in one.scores]

    def control(self, record: Record) -> Record | None:
        """For a label probe, the same probe of the same vectors on the control task."""
        if record.row.task != "label":
            return None
        other = self._by_row.get(replace(record.row, task="control"))
        return other if other and _same_vectors(record, other) else None

    def selectivity(self, record: Record) -> float | None:
        """Test accuracy on the real labels less that on the control task (Hewitt and Liang 2019)."""
        control = self.control(record)
        return record.scores["test_accuracy"] - control.scores["test_accuracy"] if control else None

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
        axes = ("method", "dataset", "task", "setting", "trees", "split", "binarize")
        found: dict[str, Entry] = {}
        for record in self.rows:
            if record.row.encoder in BOUNDS and all(
                getattr(record.row, a) == getattr(where, a) for a in axes
            ):
                found.setdefault(record.row.encoder, Entry(record))
        return [] if where.probe == "mdl" else [found[name] for name in BOUNDS if name in found]

    def _finished(self, where: Row, name: Family) -> tuple[Record, ...]:
        return tuple(record for record in self._groups.get(where, {}).get(name, []) if record.ok)

    def _choose(self, where: Row, name: Family) -> Entry:
        """A family that was swept in this setup is chosen there. Otherwise the main sweep's choice holds."""
        records, scored = self._groups[where][name], self._finished(where, name)
        if not scored:
            return Entry(_without_scores(where, records[0], records[0].status))
        by_variant = {variant(record.row): record for record in records}
        own = self._finished(_dev_setup(where), name)
        if not own and where.trees == "induced":  # Such a row does not say how dev was binarized.
            own = self._finished(replace(_dev_setup(where), binarize="left"), name)
        swept = self._finished(sweep_setup(where.method, where.dataset), name)
        if not own and not swept:
            if len(scored) == 1:
                return Entry(scored[0], (), scored)
            reason = f"no dev score to choose among {len(scored)} variants; run them on dev"
            return Entry(_without_scores(where, scored[0], NOT_RUN + reason), (), scored)
        winner = best_on_dev(own or swept)
        # The main sweep's winner had all of that sweep's chances, however few variants were run here.
        carried = len(swept) > len(own) and variant(best_on_dev(swept).row) == variant(winner.row)
        encoder, model, subwords, pool, layer = variant(winner.row)
        row = replace(where, encoder=encoder, model=model, subwords=subwords, pool=pool, layer=layer)
        absent = Record(row, "", NOT_RUN + "the variant chosen on dev has not been run in this comparison")
        tried = swept if carried else own
        unfinished = len(self._groups[setup(tried[0].row)][name]) - len(tried)
        return Entry(by_variant.get(variant(row), absent), tried, scored, winner, unfinished)


def _dev_setup(where: Row) -> Row:
    """The setup whose dev scores choose for `where`. The control task follows the real one."""
    if where.method == "probe":
        return replace(where, task="label") if where.task == "control" else where
    return replace(where, setting="full", trees="gold", split="dev", binarize=where.binarize or "right")


def _without_scores(where: Row, member: Record, status: str) -> Record:
    """Stands for a whole family that has nothing to show."""
    return Record(replace(where, encoder=member.row.encoder, model=member.row.model), "", status)


def _same_vectors(record: Record, other: Record) -> bool:
    """False where only one of the two was run again, with another checkpoint, seed or precision."""
    same = ("fingerprint", "seed", "precision")
    return record.ok and other.ok and all(record.provenance.get(k) == other.provenance.get(k) for k in same)
