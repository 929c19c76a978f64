"""Scores of matches and of groups against the answers that the input holds."""

from __future__ import annotations

import logging

import numpy as np
from sklearn.metrics import pair_confusion_matrix
from tabulate import tabulate

from baselines.errors import UserError
from probing.corpora.names import NameIndex, Names
from probing.matching.scoring import Matches
from probing.matching.tables import Duplicates
from probing.statistics.coverage import THRESHOLDS, coverage_table

_ADVICE = "Name the column of right answers, as in --columns entry=Company or entry=id"

log = logging.getLogger(__name__)


def known_answers(names: Names) -> tuple[str, list[str]]:
    """The header and the cells of the column of answers."""
    header, answers = names.column("entry")
    if not any(answers):
        raise UserError(f"--score needs known answers, and no column is plainly theirs. {_ADVICE}")
    if answers == names.phrases:
        advice = "Name both columns, as in --columns phrase=Vendor,entry=Company"
        raise UserError(f"the answers in the column {header} are the very names to match. {advice}")
    return header, answers


def right_rows(names: Names, among: Names) -> list[set[int]]:
    """For each name, the rows of the dictionary that its answer means. There are none if it is absent."""
    header, answers = known_answers(names)
    right = list(map(NameIndex(among.phrases, among.ids).meant_by, answers))
    if not any(rows and phrase for rows, phrase in zip(right, names.phrases, strict=True)):
        raise UserError(f"the column {header} holds no id or name of the dictionary. {_ADVICE}")
    if unknown := {answer: None for answer, rows in zip(answers, right, strict=True) if answer and not rows}:
        examples = ", ".join(map(repr, list(unknown)[:5]))
        log.warning("the dictionary lacks %s of the answers, such as %s", len(unknown), examples)
    return right


def match_scores(names: Names, right: list[set[int]], matches: Matches, min_probability: float) -> str:
    """Accuracy over the names that have `right_rows`, and precision against coverage over all."""
    asked = np.flatnonzero(matches.rows[:, 0] >= 0)
    hits = np.array([[row in right[n] for row in matches.rows[n]] for n in asked])
    present = sum(bool(right[n]) for n in asked)
    lines = [
        f"By the column {known_answers(names)[0]}, the dictionary has the entry of {present:,} of "
        f"{len(asked):,} names. A match for any other name counts as wrong.",
        *(
            f"Top-{top} accuracy on the {present:,}: {100 * hits[:, :top].any(1).sum() / present:.1f}"
            for top in sorted({1, hits.shape[1]})
        ),
    ]
    table = coverage_table(matches.probability[asked, 0], hits[:, 0], relevant=present, also=min_probability)
    return "\n".join([*lines, "", table])


def group_scores(names: Names, duplicates: Duplicates, min_probability: float) -> str:
    """Precision and recall over the pairs of rows that share a group, at each threshold."""
    header, answers = known_answers(names)
    truth, rows = [answer or f"\n{row}" for row, answer in enumerate(answers)], []
    for threshold in sorted({*THRESHOLDS, min_probability} - {0}):
        (_, wrong), (missed, right) = pair_confusion_matrix(truth, duplicates.groups(threshold)[0]) // 2
        shares = (f"{100 * right / whole:.1f}" if whole else "–" for whole in (right + wrong, right + missed))
        rows.append([f"{threshold:g}", f"{right + wrong:,}", *shares])
    columns = ["--min-probability", "Pairs", "Precision", "Recall"]
    table = tabulate(rows, columns, stralign="right", disable_numparse=True)
    return f"By the column {header}, {right + missed:,} pairs of rows are duplicates.\n\n{table}"
