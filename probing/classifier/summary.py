"""Scores held-out predictions, and formats them for the terminal and as a CSV file of mistakes."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from sklearn.metrics import precision_recall_fscore_support
from tabulate import tabulate

from baselines.encoder import AXES, Variant
from baselines.errors import UserError
from probing.classifier.selection import MAJORITY, NGRAMS, Assessment, HeldOutPredictions
from probing.corpora.csv_output import csv_text
from probing.corpora.formats.annotations import plain_number
from probing.corpora.phrases import PhraseRow
from probing.corpora.splits import Occurrence, Overlap
from probing.corpora.types import shown
from probing.encoders.families import family_name
from probing.report.table import one_line
from probing.statistics.coverage import coverage_table
from probing.statistics.inference import bootstrap, percentile_interval, widened
from probing.tasks.metrics import ACCURACY, MACRO_F1

FORMAT_VERSION = 2
_SHOWN = 5
_HEADER = ["", "Accuracy", "95% interval", "Macro-F1"]

log = logging.getLogger(__name__)


def scores(estimate: HeldOutPredictions, predicted: np.ndarray) -> dict[str, float]:
    """The accuracy of held-out predictions with its 95% interval, and their macro-F1."""
    units = np.count_nonzero(estimate.examples.per_unit(np.ones((len(predicted), 1))))
    return _scores(estimate.gold, predicted, estimate.labels, _resampled(estimate, predicted), int(units))


def _scores(
    gold: np.ndarray, predicted: np.ndarray, labels: Sequence[str], resampled: np.ndarray, units: int
) -> dict[str, float]:
    low, high = np.clip(percentile_interval(resampled, units), 0, 100).tolist()
    accuracy, macro_f1 = (metric.of(gold, predicted, labels) for metric in (ACCURACY, MACRO_F1))
    return {"accuracy": accuracy, "ci_low": low, "ci_high": high, "macro_f1": macro_f1}


def summary(assessment: Assessment) -> str:
    """The winner, the estimates beside the controls, each label's scores, and the commonest confusions."""
    winner, ranking, estimate = assessment.ranking[0], assessment.ranking, assessment.estimate
    systems = {"This classifier": estimate.predicted}
    if len(estimate.families) > 1:
        systems |= {f"{family_name(*name)} alone": guesses for name, guesses in estimate.families.items()}
    scored = {name: scores(estimate, guesses) for name, guesses in {**systems, **estimate.controls}.items()}
    rows = [(name, s["accuracy"], interval(s), s["macro_f1"]) for name, s in scored.items()]
    verdicts = (
        _against(estimate, MAJORITY, "the majority label"),
        _against(estimate, NGRAMS, "the n-gram control"),
    )
    parts = [
        f"Chosen: {variant_title(winner.variant)}, with C = {winner.C:g}.",
        f"Estimated on {len(estimate.gold):,} phrases {estimate.method}:",
        table(rows, _HEADER),
        "\n".join(verdicts),
        *map(_in_a_line, assessment.others),
        _by_label(estimate.gold, estimate.predicted, estimate.labels),
    ]
    if assessment.rare:
        rare = ", ".join(map(one_line, assessment.rare))
        parts.append(f"Too rare to score: {rare}. Their errors lower macro-F1; add examples, or merge them.")
    parts.append(coverage_table(estimate.probability, estimate.gold == estimate.predicted))
    if len(ranking) > 1:
        leaders = [(variant_title(variant), f"{C:g}", score) for variant, C, score in ranking[:_SHOWN]]
        parts.append(
            f"The best of {len(ranking)} variants. These scores made the choice, so they are optimistic:"
        )
        parts.append(table(leaders, ["Variant", "C", "Accuracy"]))
    if confusions := Counter(row[-3:-1] for row in _mistakes(estimate)).most_common(_SHOWN):
        pairs = [(one_line(gold), one_line(predicted), count) for (gold, predicted), count in confusions]
        parts += ["The commonest confusions:", table(pairs, ["Label", "Predicted", "Phrases"])]
    return "\n\n".join(parts)


def mistakes_csv(estimate: HeldOutPredictions) -> str:
    """A row for each held-out phrase that got a wrong label, with its character offsets in its text."""
    return mistakes_file(_mistakes(estimate))


def mistakes_file(rows: Iterable[tuple]) -> str:
    """Mistakes as CSV, the surest first. A phrase that was not found has no prediction, and comes last."""
    header = ["text", "phrase", "start", "end", "label", "prediction", "probability", "format"]
    return csv_text(header, ((*row, FORMAT_VERSION) for row in sorted(rows, key=lambda row: -(row[-1] or 0))))


class GivenLabels:
    """A classifier's answers for the rows of an input that have a phrase and a label."""

    def __init__(self, labels: Sequence[str], answers: Iterable[tuple[PhraseRow, np.ndarray]]) -> None:
        if not (scored := [(row, chances) for row, chances in answers if row.label and not row.problem]):
            raise UserError("no row has both a phrase and a label, so there is nothing to score against")
        # A table may spell the label 1 as 1.0.
        known = {plain_number(label): label for label in labels} | {label: label for label in labels}
        names = [known.get(row.label) or known.get(plain_number(row.label), row.label) for row, _ in scored]
        if unknown := sorted(set(names) - set(labels)):
            log.warning(
                "labels that the classifier lacks count as wrong: %s", ", ".join(map(shown, unknown[:10]))
            )
        self._labels = [*labels, *unknown]
        number = {label: place for place, label in enumerate(self._labels)}
        self._gold = np.array([number[name] for name in names])
        self._chances = np.stack([chances for _, chances in scored])
        examples = [Occurrence("", row.words, row.words[slice(*row.span)], row.label) for row, _ in scored]
        units, predicted = Overlap(examples, True).units, self._chances.argmax(1)
        counts = [np.bincount(units, self._gold == predicted), np.bincount(units)]
        resampled = bootstrap(ACCURACY, np.array([counts]))[0]
        self.scores = _scores(self._gold, predicted, self._labels, resampled, len(np.unique(units)))

    def summary(self, min_probability: float, top: int) -> str:
        """The accuracy, each label's scores, and accuracy against coverage."""
        gold, found, ranked = self._gold, self.scores, np.argsort(-self._chances, 1, kind="stable")
        row = ("This classifier", found["accuracy"], interval(found), found["macro_f1"])
        among = 100 * (ranked[:, :top] == gold[:, None]).any(1).mean()
        parts = [
            f"Scored on {len(gold):,} phrases:",
            table([row], _HEADER),
            *[f"The label is among the best {top} for {among:.1f}% of them."] * (top > 1),
            _by_label(gold, ranked[:, 0], self._labels),
            coverage_table(
                self._chances.max(1).astype(float).round(4), ranked[:, 0] == gold, also=min_probability
            ),
        ]
        return "\n\n".join(parts)


def _by_label(gold: np.ndarray, predicted: np.ndarray, labels: Sequence[str]) -> str:
    """Each label's precision, recall and count. A share of nothing is a dash."""
    precision, recall, _, count = precision_recall_fscore_support(
        gold, predicted, labels=range(len(labels)), zero_division=np.nan
    )
    rows = zip(map(one_line, labels), 100 * precision, 100 * recall, map(int, count), strict=True)
    return table(list(rows), ["Label", "Precision", "Recall", "Phrases"])


def _in_a_line(estimate: HeldOutPredictions) -> str:
    found = scores(estimate, estimate.predicted)
    accuracy = f"accuracy {found['accuracy']:.1f} ({interval(found)})"
    return f"On {len(estimate.gold):,} phrases {estimate.method}: {accuracy}."


def interval(found: dict[str, float]) -> str:
    """The 95% interval of some scores, as text."""
    return f"{found['ci_low']:.1f}–{found['ci_high']:.1f}"


def _mistakes(estimate: HeldOutPredictions) -> Iterator[tuple[str, str, int, int, str, str, float]]:
    for row in np.flatnonzero(estimate.gold != estimate.predicted).tolist():
        ((number, start, end),), label = estimate.examples.items[row]
        sentence, predicted = estimate.sentences[number], estimate.labels[estimate.predicted[row]]
        phrase, stop = sentence.quote((start, end)), len(sentence.quote((0, end)))
        chance = round(float(estimate.probability[row]), 4)
        yield sentence.quote(), phrase, stop - len(phrase), stop, str(label), predicted, chance


def _resampled(estimate: HeldOutPredictions, predicted: np.ndarray) -> np.ndarray:
    counts = estimate.examples.per_unit(ACCURACY.counts(estimate.gold, predicted))
    return widened(bootstrap(ACCURACY, counts[counts.any(1)].T[None])[0], estimate.folds)


def _against(estimate: HeldOutPredictions, name: str, title: str) -> str:
    """A paired comparison, since every call of `bootstrap` draws the same resamples."""
    ours, control = estimate.predicted, estimate.controls[name]
    gap = ACCURACY.of(estimate.gold, ours) - ACCURACY.of(estimate.gold, control)
    return gap_to(title, gap, _resampled(estimate, ours) - _resampled(estimate, control))


def gap_to(title: str, gap: float, resampled: np.ndarray) -> str:
    """A sentence on the gap to a control, and on whether its bootstrap interval excludes 0."""
    low, high = np.nanpercentile(resampled, [2.5, 97.5])
    verdict = "better than" if low > 0 else "worse than" if high < 0 else "not significantly different from"
    return f"It is {verdict} {title}: {gap:+.1f} points (95% interval {low:+.1f} to {high:+.1f})."


def variant_title(variant: Variant) -> str:
    """What people call a variant."""
    axes = ", ".join(f"{axis} {value}" for axis in AXES if (value := getattr(variant, axis)))
    return family_name(variant.encoder, variant.model) + (f" ({axes})" if axes else "")


def table(rows: Sequence[Sequence[object]], header: Sequence[str]) -> str:
    """Rows for the terminal, with scores to one decimal."""
    cells = [
        [f"{cell:.1f}".replace("nan", "–") if isinstance(cell, float) else str(cell) for cell in row]
        for row in rows
    ]
    sides = ["left" if isinstance(cell, str) else "right" for cell in rows[0]]
    return tabulate(cells, header, colalign=sides, disable_numparse=True)
