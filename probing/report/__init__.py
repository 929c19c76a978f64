"""Views of the stored records: CSV files, tables, figures and the HTML report."""

from __future__ import annotations

from pathlib import Path


def write_all(out: Path) -> None:
    """Write every view of the records in `out`. The same records always give the same bytes.

    The records are read under a lock, so of several runs that end together, the last writes all their rows.
    """
    from filelock import FileLock

    from probing.report.folder import refresh

    out = Path(out)
    out.mkdir(parents=True, exist_ok=True)
    with FileLock(out / ".tables.lock"):
        refresh(out)


def headline(out: Path) -> str:
    """The summary of the records in `out`, for the terminal."""
    from probing.records.store import Store
    from probing.report.outline import headline_text

    return headline_text(Store(out).records())
