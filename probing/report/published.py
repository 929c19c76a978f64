"""The suite's published records, which come with the package so that a user's model appears among them."""

from __future__ import annotations

import gzip
import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from baselines.runtime.files import write_atomically
from probing.methods.table import is_outdated
from probing.records.formats import from_content, to_content
from probing.records.schema import COSTS, FORMAT_VERSION, Record
from probing.statistics.selection import Family, family
from probing.tasks import task_named

PATH = Path(__file__).with_name("published.json.gz")


def write(records: Sequence[Record]) -> None:
    """Replace the package's records with those of these that have a current result."""
    current = [record for record in records if record.ok and not is_outdated(record)]
    revisions = {record.row.task: task_named(record.row.task).revision for record in current}
    content = {"format": FORMAT_VERSION, "tasks": revisions, "records": [*map(to_content, current)]}
    write_atomically(PATH, gzip.compress(json.dumps(content, sort_keys=True).encode(), mtime=0))


def beside(own: Sequence[Record]) -> list[Record]:
    """The published records that can be compared with `own`, for the families that it lacks.

    They must have the same data, metric and version of the task, and be of today's algorithms.
    """
    done = [record for record in own if record.ok]
    if not done or not PATH.exists():
        return []
    content = json.loads(gzip.decompress(PATH.read_bytes()))
    protocols = defaultdict(set)
    for record in done:
        protocols[record.row.task].add(_protocol(record))
    present = {family(record.row) for record in done}
    records = [from_content(one, content["format"]) for one in content["records"]]
    # One record of each family has its cost, and that record's task may not be among those of `own`.
    costs: dict[Family, Any] = defaultdict(dict)
    for one in records:
        costs[family(one.row)] |= {cost: value for cost, value in one.provenance.items() if cost in COSTS}
    return [
        replace(record, provenance=costs[family(record.row)] | record.provenance)
        for record in records
        if protocols.get(task := record.row.task) == {_protocol(record)}
        and content["tasks"][task] == task_named(task).revision
        and not is_outdated(record)
        and family(record.row) not in present
    ]


def _protocol(record: Record) -> tuple[object, ...]:
    return (
        record.row.dataset,
        record.provenance.get("data_hash"),
        record.metric,
        record.versions.get("method"),
    )
