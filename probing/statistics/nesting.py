"""Under cross-validation, the score of choosing among variants. The chosen one's own would be inflated."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from probing.methods.table import metric_of
from probing.records.schema import Record


def nested(chosen: Record, tried: Sequence[Record]) -> Record:
    """`chosen`, with each outer fold scored by the variant that won on that fold's inner folds.

    A record of one split, or one without rivals in the same folds, stays as it is.
    """
    folds, metric = chosen.details.get("unit_folds", []), metric_of(chosen)
    rivals = [record for record in tried if folds and record.details.get("unit_folds") == folds]
    if len(rivals) < 2 or metric is None:
        return chosen
    counts = np.array(chosen.counts)
    for fold in range(chosen.row.folds):
        winner = max(rivals, key=lambda record: tuple(record.details["inner"][fold]))
        counts = np.where(np.equal(folds, fold), winner.counts, counts)
    score = round(float(metric.score(counts.sum(1))), 6)
    scores = {name: value for name, value in chosen.scores.items() if not name.startswith("test_")}
    return replace(
        chosen, score=score, counts=counts.tolist(), scores=scores | {f"test_{metric.name}": score}
    )
