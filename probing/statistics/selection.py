"""Choosing each family's variant. Every choice is made on dev; nothing here reads a test score."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from probing.records.schema import BOUNDS, PAPER_CLUSTERS, Record, Row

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


def sweep_setup(method: str, dataset: str) -> Row:
    """The setup in which all variants are tried."""
    if method == "probe":
        return Row(method, dataset, "", task="label", probe="linear")
    dev = Row(method, dataset, "", setting="full", trees="gold", split="dev")
    return replace(dev, clusters=PAPER_CLUSTERS, binarize="right", assign="kmeans")


def dev_score(record: Record) -> float:
    """The score by which a probe, or a clustering of dev, is chosen."""
    return record.scores["dev_accuracy" if record.row.method == "probe" else "f1_mean"]


def best_on_dev(records: Iterable[Record]) -> Record:
    """The record with the best dev score. Ties go to the narrower vector, then to the first row in order."""
    return min(records, key=lambda record: (-dev_score(record), record.dim or 0, record.row))


def best_of_families(records: Iterable[Record]) -> dict[Family, Record]:
    """Each family's best on dev, among records of one setup. The bounds are no family."""
    tried = defaultdict(list)
    for record in records:
        if record.ok and record.row.encoder not in BOUNDS:
            tried[family(record.row)].append(record)
    return {name: best_on_dev(own) for name, own in tried.items()}
