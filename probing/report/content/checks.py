"""Whether the answer survives: controls, one width for all, other probes and tasks, and every paired test."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from probing.records.schema import Record
from probing.report import wording
from probing.report.content import findings
from probing.report.content.answer import KINDS
from probing.report.content.blocks import Dataset, Section, section
from probing.report.figures.plots import Curves, Figure, Line, Lines
from probing.report.table import Column, Strong, Table
from probing.statistics.comparisons import Comparison, Entry
from probing.statistics.selection import family, variant

_NOTES = {
    "Same width": "Same width: a linear probe after PCA; a narrower encoder keeps its width.",
    "Detect": "Detect: constituent or not, against non-constituents of the same lengths.",
    "Selectivity": "Selectivity: accuracy on the labels less accuracy on a control task, whose labels are "
    "drawn at random by word type (Hewitt and Liang 2019).",
    "Codelength": "Codelength: of the training labels, by online coding; compression is against a uniform "
    "code (Voita and Titov 2020).",
}


def checks(data: Dataset) -> Section | None:
    """Nothing unless the linear label probe, which the others are set beside, has been run."""
    main = data.probes()
    if main is None or not main.rivals:
        return None
    same_width = {
        name: comparison
        for name in data.projections("probe")
        if (comparison := data.analysis.comparisons.get(replace(main.setup, projection=name)))
    }
    return section(
        "Does it hold up?",
        findings.against_controls(data, main),
        *(findings.standing(data, comparison) for comparison in same_width.values()),
        _side_by_side(data, main, same_width),
        _learning_curves(data),
        _pairs(data, main),
    )


def _side_by_side(data: Dataset, main: Comparison, same_width: dict[str, Comparison]) -> Table | None:
    def measure(name: str) -> Callable[[Record], float | None]:
        return lambda record: record.scores.get(name)

    accuracy, selectivity = measure("test_accuracy"), data.analysis.selectivity
    mlp, mdl = data.probes(probe="mlp"), data.probes(probe="mdl")
    wanted = [
        (Column("Linear", "Label accuracy"), main, accuracy),
        (Column("MLP", "Label accuracy"), mlp, accuracy),
        *((Column(name, "Same width"), comparison, accuracy) for name, comparison in same_width.items()),
        (Column("Linear", "Detect"), data.probes("detect"), accuracy),
        (Column("Linear", "Selectivity"), main, selectivity),
        (Column("MLP", "Selectivity"), mlp, selectivity),
        (Column("kbits", "Codelength"), mdl, measure("codelength_kbits")),
        (Column("Compression", "Codelength"), mdl, measure("compression")),
    ]

    def line(entry: Entry) -> list[str]:
        cells = [data.names(entry.row)]
        for column, comparison, value in wanted:
            own = comparison.entry(family(entry.row)) if comparison else None
            if own is None or (entry.kind == "bound" and column.group == "Selectivity"):
                cells.append("")
            elif not own.record.ok:
                cells.append("not run")
            else:
                text = wording.number(value(own.record))
                cells.append(text + "‡" * (bool(text) and variant(own.row) != variant(entry.row)))
        return cells

    sections = [[line(e) for e in main.entries if e.kind == kind and e.record.ok] for kind in KINDS]
    columns = [Column("Encoder", text=True), *(column for column, *_ in wanted)]
    title = f"Other probes and tasks ({data.name})"
    table = Table(data.stem("probes"), title, columns, sections).without_empty_columns()
    notes = [text for group, text in _NOTES.items() if any(column.group == group for column in table.columns)]
    if any(cell.endswith("‡") for row in table.rows for cell in row[1:]):
        notes.append("‡ Another variant of the family than in the first column.")
    return replace(table, notes=[" ".join(notes)] if notes else []) if len(table.columns) > 2 else None


def _learning_curves(data: Dataset) -> Figure | None:
    comparison = data.probes(probe="mdl")
    entries = [
        entry for entry in (comparison.rivals if comparison else []) if entry.record.details.get("curve")
    ]

    def panel(title: str, axis: str, index: int) -> Lines:
        lines = []
        for entry in entries:
            points = [
                point for point in entry.record.details["curve"] if point[0] and point[index] is not None
            ]
            x, y = [point[0] for point in points], [point[index] for point in points]
            lines.append(Line(data.names(entry.row), data.style(entry), x, y, entry.kind == "control"))
        return Lines(title, "training spans", axis, lines)

    panels = [
        panel("Learning curve", "dev accuracy (%)", 2),
        panel("Cost of the next portion", "bits per span", 1),
    ]
    caption = "Probes trained on growing portions of the training spans. Controls are dashed."
    return Figure(data.stem("learning-curves"), caption, Curves(panels)) if entries else None


def _pairs(data: Dataset, comparison: Comparison) -> Table | None:
    rivals = comparison.rivals
    if len(rivals) < 3 or not comparison.pairs:
        return None

    def cell(one: Entry, other: Entry) -> str:
        if (gap := comparison.gap(one, other)) is None:
            return ""
        text = wording.signed(gap.difference)
        return f"{text}†" if gap.verdict == "tied" else Strong(text) if gap.verdict == "above" else text

    rows = [
        [f"{number}. {data.names(one.row)}", *(cell(one, other) for other in rivals)]
        for number, one in enumerate(rivals, 1)
    ]
    columns = [Column("Encoder", text=True), *(Column(str(number + 1)) for number in range(len(rivals)))]
    note = (
        "Test accuracy of the row less that of the column. Bold: the row is significantly higher. † The two "
        f"cannot be told apart. Paired randomization tests over sentences, Holm-corrected for "
        f"{wording.count(len(comparison.pairs), 'pair')}, 5% level."
    )
    return Table(
        data.stem("pairs"), f"Every pair under the linear probe ({data.name})", columns, [rows], [note]
    )
