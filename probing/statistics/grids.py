"""The two answers of a comparison: among the variants of the paper's grid, and among all that ran."""

from __future__ import annotations

from collections.abc import Iterator

from probing.encoders.families import in_paper_grid
from probing.statistics.analysis import Analysis
from probing.statistics.comparisons import Comparison
from probing.tasks import SUITE


def answers(analysis: Analysis) -> Iterator[dict[str, Comparison]]:
    """For each setup, its comparison by grid: `paper`, `all`, or both in that order.

    There is no `all` where it had no more to choose from. There is no `paper` beside it for the suite's
    tasks, which have a grid of their own.
    """
    extra = {record.row for record in analysis.rows if not in_paper_grid(record.row)}
    inside = Analysis(own for own in analysis.rows if own.row not in extra) if extra else analysis
    for where, wide in analysis.comparisons.items():
        narrow = inside.comparisons.get(where)
        has_more = any(own.row in extra for entry in wide.entries for own in (*entry.scored, *entry.tried))
        if narrow is None or (has_more and (where.task in SUITE or not narrow.rivals)):
            yield {"all": wide}
        else:
            yield {"paper": narrow, "all": wide} if has_more else {"paper": narrow}
