"""The rows of a run, as `probing.run` prints them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from probing.records.schema import Record, Row
from probing.report import wording
from probing.report.table import Column, Table, to_text
from probing.statistics.intervals import Interval, intervals
from probing.statistics.order import row_order
from probing.statistics.selection import VARIANT_AXES, setup

_SCORES = {
    "probe": {
        "dev_accuracy": "dev accuracy",
        "test_accuracy": "test accuracy",
        "interval": "95% interval",
        "test_macro_f1": "macro-F1",
        "codelength_kbits": "kbits",
        "compression": "compression",
    },
    "cluster": {"f1_mean": "F1 mean", "interval": "95% interval", "f1_std": "F1 std", "f1_max": "F1 max"},
}


def format_records(records: Iterable[Record]) -> str:
    """A table for each setup among `records`, with the reasons for rows that were not run under it."""
    ordered = sorted(records, key=lambda record: row_order(record.row))
    groups: dict[Row, list[Record]] = {}
    for record in ordered:
        where = setup(record.row)
        if where.method == "cluster" and not where.assign:  # a bound joins the clusterings that it bounds
            where = next((key for key in groups if _bounded(key) == _bounded(where)), where)
        groups.setdefault(where, []).append(record)
    ends = intervals(ordered)
    return "\n\n".join(to_text(_table(where, group, ends)) for where, group in groups.items())


def _bounded(where: Row) -> Row:
    return replace(where, clusters=0, assign="")


def _table(where: Row, records: list[Record], ends: dict[Row, Interval]) -> Table:
    scores, names = _SCORES[where.method], wording.Names(records)
    columns = [Column(axis, text=True) for axis in VARIANT_AXES]
    columns += map(Column, ("replicate", "dim", *scores.values(), "status"))
    rows = []
    for record in records:
        row = record.row
        cells = {name: wording.number(value, 2) for name, value in record.scores.items()}
        cells["interval"] = wording.interval(ends.get(row))
        rows.append(
            [
                *(row.encoder, names.model(row), row.subwords, row.pool, row.layer),
                *(str(row.replicate or ""), str(record.dim or "")),
                *(cells.get(name, "") for name in scores),
                "" if record.ok else "not run",
            ]
        )
    notes = wording.reasons((names(record.row), record) for record in records)
    title = f"{where.dataset}: {wording.setup_name(where)}"
    return Table("", title, columns, [rows], notes).without_empty_columns()
