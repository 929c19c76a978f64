"""Accuracy against coverage: what is gained and lost by leaving unsure answers empty."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike
from tabulate import tabulate

THRESHOLDS = (0.0, 0.1, 0.2, 0.3, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


def coverage_table(
    probabilities: ArrayLike, is_right: ArrayLike, *, relevant: int | None = None, also: float = 0.0
) -> str:
    """For each `--min-probability`, the share of the answers that are kept, and the accuracy of those.

    Args:
        probabilities, is_right: (answers,).
        relevant: how many right answers there are to find. If it is given, the accuracy is called precision,
            and recall follows.
        also: a threshold to show besides `THRESHOLDS`, whose low ones are shown if they drop an answer.
    """
    sureness, hits, rows = np.asarray(probabilities, float), np.asarray(is_right, bool), []
    useful = (least for least in THRESHOLDS if least >= 0.5 or (sureness < least).any())
    for threshold in sorted({0.0, *useful, also}):
        kept = hits[sureness >= threshold]
        shares = [(len(kept), len(hits)), (kept.sum(), len(kept))]
        shares += [] if relevant is None else [(kept.sum(), relevant)]
        cells = (f"{100 * part / whole:.1f}" if whole else "–" for part, whole in shares)
        rows.append([f"{threshold:g}", f"{len(kept):,}", *cells])
    header = ["--min-probability", "Answers", "Coverage"]
    header += ["Accuracy"] if relevant is None else ["Precision", "Recall"]
    return tabulate(rows, header, stralign="right", disable_numparse=True)
