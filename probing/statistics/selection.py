"""Choosing each family's variant. Every choice is made on dev; nothing here reads a test score."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from probing.methods.table import METHODS
from probing.records.schema import BOUNDS, Record, Row

Family = tuple[str, str]  # (encoder, model)
VARIANT_AXES = ("encoder", "model", "subwords", "pool", "layer")


def family(row: Row) -> Family:
    """The variants of one family compete for one line of the summary."""
    return row.encoder, row.model


def variant(row: Row) -> dict[str, str]:
    """What was evaluated, whatever the task."""
    return {axis: getattr(row, axis) for axis in VARIANT_AXES}


def sweep_setup(method: str, dataset: str, task: str | None = None) -> Row:
    """The setup in which all variants are tried: on the method's own task, unless another is named."""
    own = METHODS[method]
    where = Row(method, dataset, "", task=own.task * ("task" in own.axes) if task is None else task)
    return replace(where, **own.sweep)  # type: ignore[arg-type]


def sign(record: Record) -> int:
    """1 if a higher score is better, else -1."""
    return 1 if record.higher_is_better else -1


def best_on_dev(records: Iterable[Record]) -> Record:
    """The record with the best dev score. Ties go to the narrower vector, then to the first row in order."""
    return min(records, key=lambda record: (-sign(record) * (record.dev or 0), record.dim or 0, record.row))


def best_of_families(records: Iterable[Record]) -> dict[Family, Record]:
    """Each family's best on dev, among records of one setup. The bounds are no family."""
    tried = defaultdict(list)
    for record in records:
        if record.dev is not None and record.row.encoder not in BOUNDS:
            tried[family(record.row)].append(record)
    return {name: best_on_dev(own) for name, own in tried.items()}
