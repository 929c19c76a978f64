"""The rows of a run, as `probing.run` prints them."""

from __future__ import annotations

from collections.abc import Iterable

from probing.records.schema import Record
from probing.report.document import build
from probing.report.outline import plain_text
from probing.report.tidy import Results


def format_records(records: Iterable[Record]) -> str:
    """A table for each setup among `records`, with the reasons for rows that were not run under it."""
    return plain_text(build(["rows"], results=Results(records)))
