"""Views of the stored records: CSV files, tables, figures and the HTML report."""

from __future__ import annotations

from pathlib import Path


def write_all(out: Path) -> None:
    """Write every view of the records in `out`. The same records always give the same bytes."""
    from filelock import FileLock

    from baselines.runtime.files import write_atomically
    from probing.records.store import Store
    from probing.report.csv_files import to_csv
    from probing.report.frames import all_frames
    from probing.statistics.analysis import Analysis

    out.mkdir(parents=True, exist_ok=True)
    with FileLock(out / ".tables.lock"):
        for name, frame in all_frames(Analysis(Store(out).records())).items():
            write_atomically(out / name, to_csv(frame))


def headline(out: Path) -> str:
    """The summary of the records in `out`, for the terminal."""
    from probing.records.store import Store
    from probing.report.terminal import format_records
    from probing.statistics.analysis import Analysis

    comparisons = list(Analysis(Store(out).records()).comparisons.values())[:1]
    return format_records(entry.record for comparison in comparisons for entry in comparison.entries)
