"""The end of a run: its tables, what could not run and why, and the exit status."""

from __future__ import annotations

import logging
from collections import Counter
from typing import TYPE_CHECKING

from baselines.errors import Unavailable, UserError

if TYPE_CHECKING:
    from probing.sweep.runner import Sweep

log = logging.getLogger(__name__)


def write_tables(sweep: Sweep) -> None:
    """Rebuild the output folder's views, and say what the run did."""
    from probing.report import write_all

    write_all(sweep.store.out)
    log.info("%s. Tables and report.html: %s", work_done(sweep), sweep.store.out)


def work_done(sweep: Sweep) -> str:
    """`1 row computed, 2 already stored`."""
    return (
        f"{sweep.computed} {'row' if sweep.computed == 1 else 'rows'} computed, {sweep.reused} already stored"
    )


def report_problems(sweep: Sweep) -> int:
    """Name each cause of a `not run` row once.

    Returns:
        0 if the only causes are things that cannot be had, 2 if a row failed by the user's doing, else 1.
    """
    causes = Counter(str(error) for error in sweep.problems.values())
    for cause, count in causes.items():
        rows = {row: error for row, error in sweep.problems.items() if str(error) == cause}
        names = ", ".join(dict.fromkeys(row.encoder for row in rows))
        verb = "not run" if isinstance(next(iter(rows.values())), Unavailable) else "failed"
        log.warning("%d %s %s (%s): %s", count, "row" if count == 1 else "rows", verb, names, cause)
    failures = [error for error in sweep.problems.values() if not isinstance(error, Unavailable)]
    if not failures:
        return 0
    return 2 if all(isinstance(error, UserError) for error in failures) else 1
