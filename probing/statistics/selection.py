"""Choosing each family's variant. Every choice is made on dev; nothing here reads a test score."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from probing.records.schema import BOUNDS, Record, Row

Family = tuple[str, str]  # (encoder, model)
VARIANT_AXES = ("encoder", "model", "subwords", "pool", "layer")


def family(row: Row) -> Family:
    """The variants of one family compete for one line of the summary."""
    return row.encoder, row.model


def variant(row: Row) -> tuple[str, ...]:
    """What was evaluated, whatever the task."""
    return tuple(getattr(row, axis) for axis in VARIANT_AXES)


def setup(row: Row) -> Row:
    """How it was evaluated: the row without its variant and replicate. Rows of one setup are comparable."""
    return replace(row, encoder="", model="", subwords="", pool="", layer="", replicate=0)


def sweep_setup(method: str, dataset: str, clusters: int = 25, binarize: str = "right") -> Row:
    """The setup in which all variants are tried."""
    if method == "probe":
        return Row(method, dataset, "", task="label", probe="linear")
    dev = Row(method, dataset, "", setting="full", trees="gold", split="dev")
    return replace(dev, clusters=clusters, binarize=binarize, assign="kmeans")


def dev_score(record: Record) -> float:
    """The score by which a probe, or a clustering of dev, is chosen."""
    return record.scores["dev_accuracy" if record.row.method == "probe" else "f1_mean"]


def best_on_dev(records: Iterable[Record]) -> Record:
    """The record with the best dev score. Ties go to the narrower vector, then to the first row in order."""
    return min(records, key=lambda record: (-dev_score(record), record.dim or 0, record.row))


def chosen(
    records: Iterable[Record], method: str, dataset: str, *, clusters: int = 25, binarize: str = "right"
) -> dict[Family, Record]:
    """For each family, the record of its best variant in `sweep_setup`.

    Controls are families too. The bounds are not, and a family with no finished dev record is left out.
    """
    wanted = sweep_setup(method, dataset, clusters, binarize)
    tried = defaultdict(list)
    for record in records:
        row = record.row
        if record.ok and row.replicate == 0 and row.encoder not in BOUNDS and setup(row) == wanted:
            tried[family(row)].append(record)
    return {name: best_on_dev(tried[name]) for name in sorted(tried)}
