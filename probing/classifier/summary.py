"""What `fit` shows of an assessment: its scores, a summary for the terminal, and the held-out mistakes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
from tabulate import tabulate

from baselines.catalogue import AXES, Variant
from probing.classifier.choice import MAJORITY, NGRAMS, Assessment
from probing.encoders.families import family_name
from probing.report.csv_files import csv_text
from probing.report.table import one_line
from probing.statistics.intervals import bootstrap, widened
from probing.tasks.metrics import ACCURACY, MACRO_F1

FORMAT_VERSION = 1
_SHOWN = 5


def scores(assessment: Assessment, predicted: np.ndarray) -> dict[str, float]:
    """The accuracy of held-out predictions with its 95% interval, and their macro-F1."""
    low, high = np.nanpercentile(_resampled(assessment, predicted), [2.5, 97.5]).clip(0, 100).tolist()
    accuracy, macro_f1 = (m.of(assessment.gold, predicted, assessment.labels) for m in (ACCURACY, MACRO_F1))
    return {"accuracy": accuracy, "ci_low": low, "ci_high": high, "macro_f1": macro_f1}


def summary(assessment: Assessment) -> str:
    """The winner, the estimates beside the controls, and the commonest confusions."""
    winner, ranking = assessment.ranking[0], assessment.ranking
    systems = {"This classifier": assessment.predicted}
    if len(assessment.families) > 1:
        systems |= {f"{family_name(*name)} alone": own for name, own in assessment.families.items()}
    estimates = [
        (name, own["accuracy"], f"{own['ci_low']:.1f}–{own['ci_high']:.1f}", own["macro_f1"])
        for name, predicted in {**systems, **assessment.controls}.items()
        for own in [scores(assessment, predicted)]
    ]
    parts = [
        f"Chosen: {_title(winner.variant)}, with C = {winner.strength:g}.",
        f"Estimated on {len(assessment.gold):,} phrases by {assessment.method}:",
        _table(estimates, ["", "Accuracy", "95% interval", "Macro-F1"]),
        _against(assessment, MAJORITY, "the majority label")
        + "\n"
        + _against(assessment, NGRAMS, "the n-gram control"),
    ]
    if assessment.rare:
        rare = ", ".join(map(one_line, assessment.rare))
        parts.append(f"Too rare to score: {rare}. Their errors lower macro-F1; add examples, or merge them.")
    if len(ranking) > 1:
        rows = [(_title(variant), f"{strength:g}", score) for variant, strength, score in ranking[:_SHOWN]]
        parts.append(
            f"The best of {len(ranking)} variants. These scores made the choice, so they are optimistic:"
        )
        parts.append(_table(rows, ["Variant", "C", "Accuracy"]))
    if confusions := Counter((row[-2], row[-1]) for row in _mistakes(assessment)).most_common(_SHOWN):
        rows = [(one_line(gold), one_line(predicted), count) for (gold, predicted), count in confusions]
        parts += ["The commonest confusions:", _table(rows, ["Label", "Predicted", "Phrases"])]
    return "\n\n".join(parts)


def mistakes_csv(assessment: Assessment) -> str:
    """A row for each held-out phrase that got a wrong label, with its character offsets in its text."""
    rows = sorted(_mistakes(assessment), key=lambda row: row[-2:])
    header = ["text", "phrase", "start", "end", "label", "prediction", "format"]
    return csv_text(header, ((*row, FORMAT_VERSION) for row in rows))


def _mistakes(assessment: Assessment) -> Iterator[tuple[str, str, int, int, str, str]]:
    for row in np.flatnonzero(assessment.gold != assessment.predicted).tolist():
        ((number, start, end),), label = assessment.examples.items[row]
        sentence, predicted = assessment.sentences[number], assessment.labels[assessment.predicted[row]]
        phrase, stop = sentence.quote((start, end)), len(sentence.quote((0, end)))
        yield sentence.quote(), phrase, stop - len(phrase), stop, str(label), predicted


def _resampled(assessment: Assessment, predicted: np.ndarray) -> np.ndarray:
    counts = assessment.examples.per_unit(ACCURACY.counts(assessment.gold, predicted))
    return widened(bootstrap(ACCURACY, counts[counts.any(1)].T[None])[0], assessment.folds)


def _against(assessment: Assessment, name: str, title: str) -> str:
    """A paired comparison, since every call of `bootstrap` draws the same resamples."""
    ours, control = assessment.predicted, assessment.controls[name]
    low, high = np.nanpercentile(_resampled(assessment, ours) - _resampled(assessment, control), [2.5, 97.5])
    gap = ACCURACY.of(assessment.gold, ours) - ACCURACY.of(assessment.gold, control)
    verdict = "better than" if low > 0 else "worse than" if high < 0 else "not significantly different from"
    return f"It is {verdict} {title}: {gap:+.1f} points (95% interval {low:+.1f} to {high:+.1f})."


def _title(variant: Variant) -> str:
    axes = ", ".join(f"{axis} {value}" for axis in AXES if (value := getattr(variant, axis)))
    return family_name(variant.encoder, variant.model) + (f" ({axes})" if axes else "")


def _table(rows: Sequence[Sequence[object]], header: Sequence[str]) -> str:
    cells = [[f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in row] for row in rows]
    sides = ["left" if isinstance(cell, str) else "right" for cell in rows[0]]
    return tabulate(cells, header, colalign=sides, disable_numparse=True)
