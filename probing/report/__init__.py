"""Views of the stored records: CSV files, tables, figures and the HTML report.

The statistics are imported only on use, since commands import `csv_files` and `table` for their own output.
"""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from baselines.runtime.files import WriteGuard
from probing.records.schema import Record
from probing.records.store import Store


def check_folder(out: Path, datasets: Iterable[str] | None = None, guard: WriteGuard | None = None) -> None:
    """Make sure that writing the views in `out` would overwrite none of the user's files. Nothing is written.

    Args:
        datasets: the names of those about to be evaluated. Without them, the tables of any dataset count.
        guard: knows the command's inputs.

    Raises:
        UserError: a file under one of our names was edited, is not ours, or is an input.
    """
    from probing.report.folder import Folder
    from probing.report.wording import slug

    Folder(Path(out), guard).check(None if datasets is None else set(map(slug, datasets)))


def write_all(out: Path) -> None:
    """Write every view of the records in `out`. The same records always give the same bytes."""
    from probing.report.folder import refresh

    check_folder(out, ())
    refresh(Store(out))


def headline(out: Path) -> str:
    """The summary of the records in `out`, for the terminal."""
    from probing.report.outline import headline_text
    from probing.statistics.comparisons import Results

    return headline_text(Results(Store(out).records()))


def format_records(records: Iterable[Record]) -> str:
    """A table for each setup among `records`, with the reasons for rows that were not run under it."""
    from probing.report.findings import run_table
    from probing.report.table import to_text
    from probing.statistics.comparisons import Results

    tables = map(run_table, Results(records).comparisons.values())
    return "\n\n".join(to_text(table) for table in tables if table)
