"""The sections that look behind the scores: tests against controls, other probes, and errors."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from baselines.families import GENERAL_CONTROLS
from probing.encoders.families import FAMILIES
from probing.records.schema import Record
from probing.report.findings import answers, grid_title
from probing.report.table import Blocks, Cells, Table, figure, table
from probing.report.wording import (
    TIED,
    DatasetView,
    bold,
    caveats,
    count,
    gap_cell,
    joined,
    marks,
    number,
    p_value,
    score_title,
    setup_title,
    variant_title,
)
from probing.statistics.comparisons import Comparison, Entry

# Where each band of lengths starts. Long spans are too few to be scored one length at a time.
_BANDS = (*range(1, 11), 11, 16, 21, 31)
FEWEST_SPANS = 30
_PROBE_NOTES = {
    "Same width": "a linear probe after PCA; a narrower encoder keeps its width.",
    "Detect": "constituent or not, against non-constituents of the same lengths.",
    "Selectivity": "accuracy minus that with labels drawn at random by word type (Hewitt and Liang 2019).",
    "Codelength": "online code of the training labels, against a uniform code (Voita and Titov 2020).",
}


def controls(data: DatasetView) -> Blocks:
    """Each encoder against its controls, and every pair of families under the linear probe."""
    for comparison in (shown for headline in data.headlines.values() for shown in answers(headline)):
        rows = list(_control_rows(comparison))
        title = f"{grid_title(comparison)} ({data.name}): each encoder against its controls"
        note = f"Gap: the encoder's {score_title(comparison)} minus the control's. {TIED}"
        yield table("", title, rows, note, parts=[row["Encoder"] for row in rows], text=["Control"])
    yield _pairs_table(data, main) if (main := data.find("probe")) else None


def _control_rows(comparison: Comparison) -> Iterator[Cells]:
    """A row for each encoder and each of its controls, which have its model or none."""
    for entry, control in product(comparison.encoders, comparison.scored):
        names = FAMILIES[entry.row.encoder].controls if entry.row.encoder in FAMILIES else GENERAL_CONTROLS
        belongs = control.row.encoder in names and control.row.model in ("", entry.row.model)
        if belongs and (gap := comparison.gap(entry, control)):
            test = {"Gap": gap_cell(gap), "Test": p_value(gap.p_holm)}
            yield {"Encoder": entry.name, "Control": control.name, **test}


def _pairs_table(data: DatasetView, main: Comparison) -> Table | None:
    rows = []
    for place, entry in enumerate(main.scored, 1):
        tests = {str(column): main.gap(entry, other) for column, other in enumerate(main.scored, 1)}
        cells = {column: bold(gap_cell(gap), gap and gap.claim == "above") for column, gap in tests.items()}
        rows.append({"Encoder": f"{place}. {entry.name}", **cells})
    note = f"The row's {score_title(main)} minus the column's. Bold: significantly better. "
    note += joined(marks(main.pairs), main.widest is not main and "Variants are from the paper's grid.")
    return table(data.stem("pairs"), f"Every pair under the linear probe ({data.name})", rows, note, fewest=4)


def other_probes(data: DatasetView) -> Blocks:
    """Whether the ranking holds under other probes, tasks and widths."""
    reduced = [c for c in data.comparisons if c is data.find("probe", projection=c.setup.projection)]
    reduced = [comparison for comparison in reduced if comparison.setup.projection != "none"]
    main, mlp, mdl = (data.find("probe", probe=probe) for probe in ("linear", "mlp", "mdl"))
    columns = [
        ("Label accuracy", "Linear", main, "score"),
        ("Label accuracy", "MLP", mlp, "score"),
        *(("Same width", comparison.setup.projection, comparison, "score") for comparison in reduced),
        ("Detect", "Linear", data.find("probe", task="detect"), "score"),
        ("Selectivity", "Linear", main, "selectivity"),
        ("Selectivity", "MLP", mlp, "selectivity"),
        ("Codelength", "kbits", mdl, "codelength_kbits"),
        ("Codelength", "Compression", mdl, "compression"),
    ]
    rows: dict[Entry, Cells] = {e: {"Encoder": e.name} for e in (main.entries if main else ()) if e.ok}
    shown: list[tuple[str, Entry, bool]] = []
    for (first, cells), (group, words, comparison, key) in product(rows.items(), columns):
        entry = comparison and comparison.entry(first.family)
        cells[group, words] = ""
        if entry and (entry.kind, key) != ("bound", "selectivity"):
            value = {**entry.scores, "score": entry.score, "selectivity": entry.selectivity}.get(key)
            if value is not None:
                differs = variant_title(entry.row) != variant_title(first.row)
                cells[group, words] = number(value) + "¶" * differs + "§" * entry.outdated
                shown.append((group, entry, differs))
            elif not entry.ok:
                cells[group, words] = "not run"
    legend = [f"{name}: {note}" for name, note in _PROBE_NOTES.items() if any(name == s[0] for s in shown)]
    if any(differs for *_, differs in shown):
        legend.append("¶ Another variant than in the first column.")
    notes = joined(*legend), *caveats([entry for _, entry, _ in shown])
    title, kinds = f"Other probes and tasks ({data.name})", [entry.kind for entry in rows]
    yield table(data.stem("probes"), title, [*rows.values()], *notes, parts=kinds, fewest=3)

    points = []
    for entry in mdl.scored if mdl else []:
        for spans, bits, accuracy in (step for step in entry.record.details.get("curve", []) if step[0]):
            point = data.curve(entry) | {"x": spans}
            points.append(point | {"panel": "Learning curve", "y_axis": "dev accuracy", "y": accuracy})
            points.append(point | {"panel": "Cost of the next portion", "y_axis": "bits per span", "y": bits})
    caption = "Probes trained on growing portions of the training spans. Controls are dashed."
    yield figure(data.stem("learning-curves"), "curves", points, caption, x_axis="training spans")


def errors(data: DatasetView) -> Blocks:
    """The scores by label, the confusions and the accuracy by span length, of the first probe with labels."""
    sweeps = (c for c in data.sweeps.values() if c.scored and c.scored[0].record.details.get("confusion"))
    if not (sweep := next(sweeps, None)):
        return
    by_label = {e: [s for s in label_scores(e.record) if s.gold] for e in sweep.encoders or sweep.scored}
    labels = [scores.label for scores in next(iter(by_label.values()))]
    rows: dict[str, Cells] = {}
    for entry in by_label:
        for scores in by_label[entry][:30]:
            cells = rows.setdefault(scores.label, {"Label": scores.label, "Spans": count(scores.gold)})
            cells[entry.name, "P"] = number(scores.precision) or "–"
            cells[entry.name, "R"], cells[entry.name, "F1"] = number(scores.recall), number(scores.f1)
    macro: Cells = {"Label": "Macro-F1"}
    macro |= {(entry.name, "F1"): number(entry.scores.get("test_macro_f1")) for entry in by_label}
    note = joined(
        f"Macro-F1 is the unweighted mean over the {count(len(labels), 'label')} of the test split, however",
        "rare and whether or not they occur in training. – The label was never predicted.",
        len(labels) > 30 and "The 30 commonest are shown; per_label.csv has them all.",
    )
    title = data.title(sweep.setup, "precision, recall and F1 by label")
    parts = ["label"] * len(rows) + ["mean"]
    yield table(data.stem("labels"), title, [*rows.values(), macro], note, parts=parts)

    points = [point for entry in by_label for point in _confusions(entry, labels[:9])]
    caption = "Confusions on test. Each row sums to 100; shares under 0.5 are left blank."
    caption = joined(caption, len(labels) > 9 and "Rows are the 9 commonest labels.")
    look = {"x_axis": "predicted", "y_axis": "gold", "key": "share of the gold label (%)", "across": 2}
    yield figure(data.stem("confusions"), "heat", points, caption, shares=True, **look)

    points = [data.curve(entry) | point for entry in sweep.scored for point in _length_points(entry.record)]
    caption = f"{setup_title(sweep.setup)}, by span length. Controls are dashed."
    look = {"panel": "Accuracy by span length", "x_axis": "words in the span", "y_axis": "test accuracy"}
    yield figure(data.stem("span-length"), "curves", points, caption, **look)


def _confusions(entry: Entry, shown: list[str]) -> Iterator[Cells]:
    """For each gold label among those `shown`, the percentage that is predicted as each, or as another."""
    counts: Counter[tuple[str, str]] = Counter()
    for (gold, guess), spans in _confusion_counts(entry.record).items():
        counts[gold, guess if guess in shown else "(other)"] += spans
    columns = [*shown, "(other)"] if any(counts[gold, "(other)"] for gold in shown) else shown
    for gold, guess in product(shown, columns) if counts else ():
        total = sum(counts[gold, column] for column in columns)
        yield {"panel": entry.name, "x": guess, "y": gold, "value": 100 * counts[gold, guess] / (total or 1)}


def _length_points(record: Record) -> Iterator[Cells]:
    bands = length_scores(record)
    for x, band in enumerate(bands if len(bands) > 1 else [], 1):
        end = "" if band.max_words == band.min_words else f"–{band.max_words}" if band.max_words else "+"
        yield {"x": x, "tick": f"{band.min_words}{end}", "y": band.accuracy}


def _confusion_counts(record: Record) -> dict[tuple[str, str], int]:
    """The number of test spans with each (gold, predicted) pair of labels."""
    labels, confusion = record.details.get("labels", []), record.details.get("confusion", [])
    return {(labels[gold], labels[guess]): spans for gold, guess, spans in confusion}


class LabelScore(NamedTuple):
    """One label on the test split. Scores are percentages; one with nothing to divide by is None."""

    label: str
    gold: int
    predicted: int
    correct: int
    precision: float | None
    recall: float | None
    f1: float


def label_scores(record: Record) -> Iterator[LabelScore]:
    """Every label that is gold or predicted for some test span, the commonest gold label first."""
    counts, gold, predicted = _confusion_counts(record), Counter[str](), Counter[str]()
    for (truth, guess), spans in counts.items():
        gold[truth] += spans
        predicted[guess] += spans
    for label in sorted(gold | predicted, key=lambda label: (-gold[label], label)):
        correct, totals = counts.get((label, label), 0), (gold[label], predicted[label])
        recall, precision = (100 * correct / total if total else None for total in totals)
        yield LabelScore(label, *totals, correct, precision, recall, 200 * correct / sum(totals))


class LengthScore(NamedTuple):
    """The test spans of `min_words` to `max_words` words. The last band has no upper end."""

    min_words: int
    max_words: int | None
    spans: int
    correct: int
    accuracy: float


def length_scores(record: Record) -> list[LengthScore]:
    """The bands of lengths, the shortest first. One with too few spans is merged with the next."""
    spans: Counter[int] = Counter()
    correct: Counter[int] = Counter()
    for words, right, total in record.details.get("by_length", []):
        band = bisect_right(_BANDS, words) - 1
        spans[band] += total
        correct[band] += right
    ends, scores = [*(start - 1 for start in _BANDS[1:]), None], []
    left, merged = spans.total(), []
    for band in sorted(+spans):
        merged.append(band)
        left -= spans[band]
        total, right = (sum(counts[member] for member in merged) for counts in (spans, correct))
        if not left or min(total, left) >= FEWEST_SPANS:
            scores.append(LengthScore(_BANDS[merged[0]], ends[band], total, right, 100 * right / total))
            merged = []
    return scores
