"""Where the linear probes go wrong: by label, by confusion and by span length."""

from __future__ import annotations

from collections import Counter

from probing.report import wording
from probing.report.content.blocks import Dataset, Section, section
from probing.report.figures.plots import Curves, Figure, Grid, HeatMaps, Line, Lines
from probing.report.table import Column, Table
from probing.statistics.breakdowns import LengthScore, label_scores, length_scores
from probing.statistics.comparisons import Entry

_LABELS_IN_TABLE = 30
_LABELS_IN_MATRIX = 9


def errors(data: Dataset) -> Section | None:
    """For each family's chosen variant. Controls are in the label views only where nothing else is."""
    main = data.probes()
    rivals = [entry for entry in (main.rivals if main else []) if entry.record.details.get("confusion")]
    if not rivals:
        return None
    encoders = [entry for entry in rivals if entry.kind == "encoder"] or rivals
    return section(
        "Where the probes err",
        _by_label(data, encoders),
        _confusions(data, encoders),
        _by_length(data, rivals),
    )


def _by_label(data: Dataset, entries: list[Entry]) -> Table:
    scores = [{one.label: one for one in label_scores(entry.record)} for entry in entries]
    gold = [one for one in scores[0].values() if one.gold]
    columns = [Column("Label", text=True), Column("Spans")]
    columns += [Column(name, data.names(entry.row)) for entry in entries for name in ("P", "R", "F1")]
    rows = []
    for label, spans, *_ in gold[:_LABELS_IN_TABLE]:
        found = (own.get(label) for own in scores)
        values = (
            value for one in found for value in ((one.precision, one.recall, one.f1) if one else [None] * 3)
        )
        rows.append([label, f"{spans:,}", *(wording.number(value) or "–" for value in values)])
    macro = (cell for e in entries for cell in ("", "", wording.number(e.record.scores.get("test_macro_f1"))))
    note = (
        f"Macro-F1 averages, with equal weight, over the {wording.count(len(gold), 'label')} of the test "
        "split's gold spans, however rare and whether or not they occur in training. – The label was never "
        "predicted."
    )
    if len(gold) > len(rows):
        note += f" The {len(rows)} commonest are shown; per_label.csv has them all."
    title = f"Precision, recall and F1 by label, linear probe ({data.name})"
    return Table(data.stem("labels"), title, columns, [rows, [["Macro-F1", "", *macro]]], [note])


def _confusions(data: Dataset, entries: list[Entry]) -> Figure:
    gold = [one.label for one in label_scores(entries[0].record) if one.gold]
    shown = gold[:_LABELS_IN_MATRIX]
    place = {label: index for index, label in enumerate(shown)}
    rest = len(shown)
    panels = []
    for entry in entries:
        labels = entry.record.details["labels"]
        counts: Counter[tuple[int, int]] = Counter()
        for truth, guess, spans in entry.record.details["confusion"]:
            if labels[truth] in place:
                counts[place[labels[truth]], place.get(labels[guess], rest)] += spans
        columns = [*shown, "(other)"] if any(guess == rest for _, guess in counts) else shown
        lines = [[counts[row, column] for column in range(len(columns))] for row in range(rest)]
        shares = [[100 * spans / max(sum(line), 1) for spans in line] for line in lines]
        panels.append(Grid(data.names(entry.row), "predicted", "gold", columns, shown, shares))
    caption = (
        "Confusions of the linear probes on test. Each row sums to 100; shares under 0.5 are left blank."
    )
    caption += f" Rows are the {rest} commonest labels." if len(gold) > rest else ""
    return Figure(
        data.stem("confusions"),
        caption,
        HeatMaps(panels, "share of the gold label (%)", across=2, shares=True),
    )


def _band(band: LengthScore) -> str:
    if band.max_words == band.min_words:
        return str(band.min_words)
    return f"{band.min_words}–{band.max_words}" if band.max_words else f"{band.min_words}+"


def _by_length(data: Dataset, entries: list[Entry]) -> Figure | None:
    scores = [length_scores(entry.record) for entry in entries]
    bands = dict(sorted({band.min_words: _band(band) for own in scores for band in own}.items()))
    if len(bands) < 2:
        return None
    place = {words: float(index) for index, words in enumerate(bands)}
    lines = [
        Line(
            data.names(entry.row),
            data.style(entry),
            [place[band.min_words] for band in own],
            [band.accuracy for band in own],
            entry.kind == "control",
        )
        for entry, own in zip(entries, scores, strict=True)
    ]
    ticks = [(place[words], name) for words, name in bands.items()]
    panel = Lines("Accuracy by span length", "words in the span", "test accuracy (%)", lines, ticks)
    return Figure(
        data.stem("span-length"), "Linear probes by span length. Controls are dashed.", Curves([panel])
    )
