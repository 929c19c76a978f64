"""The answer: each family's chosen variant, with its interval and its standing."""

from __future__ import annotations

from probing.report import wording
from probing.report.content import findings
from probing.report.content.blocks import Dataset, Section, section
from probing.report.figures.plots import Dot, Dots, Figure, Scores
from probing.report.table import Column, Strong, Table
from probing.statistics.comparisons import Comparison, Entry, score

KINDS = ("encoder", "control", "bound")
_GLOSSES = {
    "diora-cb": "has a codebook",
    "diora-cb-scores": "is the codebook model's code scores",
    "bert-random": "is untrained",
    "bert-ci": "pools the transformer's context-free word vectors",
    "diora-random": "is untrained",
    "span-length": "knows only the span's length",
    "majority": "always gives the commonest label",
    "upper-bound": "labels the binary trees perfectly",
}


def _headlines(data: Dataset) -> list[Comparison]:
    """Each method's first comparison that has a score; failing that, its first."""
    found = []
    for method in ("probe", "cluster"):
        own = [comparison for comparison in data.comparisons if comparison.setup.method == method]
        found += [comparison for comparison in own if comparison.rivals][:1] or own[:1]
    return found


def answer(data: Dataset) -> Section | None:
    """A sentence for probing and one for clustering, then their tables."""
    headlines = _headlines(data)
    if not headlines:
        return section("The answer", "No encoder has been evaluated on this dataset.")
    tables = [summary_table(data, one, data.stem(f"{one.setup.method}-summary")) for one in headlines]
    return section(
        "The answer",
        *(findings.standing(data, comparison) for comparison in headlines),
        *findings.mixed_weights(data),
        tables[0],
        findings.tries(data, headlines[0]),
        *findings.what_diora_is(data, (entry.record for one in headlines for entry in one.entries)),
        _scores_figure(data, headlines),
        *tables[1:],
        _glossary(headlines),
    )


def _glossary(comparisons: list[Comparison]) -> str:
    shown = {entry.row.encoder for comparison in comparisons for entry in comparison.entries}
    glosses = [f"{name} {gloss}" for name, gloss in _GLOSSES.items() if name in shown]
    return f"The names: {'; '.join(glosses)}." if glosses else ""


def other_comparisons(data: Dataset) -> Section | None:
    """The same table for every comparison that the answer leaves out."""
    shown = [comparison.setup for comparison in _headlines(data)]
    return section(
        "Every other comparison",
        *(
            section(wording.setup_name(one.setup), findings.standing(data, one), summary_table(data, one))
            for one in data.comparisons
            if one.setup not in shown
        ),
    )


def summary_table(data: Dataset, comparison: Comparison, name: str = "") -> Table:
    """A line for each family of a comparison."""
    where = comparison.setup
    columns = [Column("Encoder", text=True)]
    heading = {"test accuracy": "Accuracy", "labelled F1": "F1"}.get(
        wording.metric_name(where), "Compression"
    )
    columns += map(Column, (heading, "95% interval", "Gap", "Seeds", "Tried", "Median", "Width"))
    columns.append(Column("Variant chosen on dev", text=True))
    sections = [[_line(data, comparison, e) for e in comparison.entries if e.kind == kind] for kind in KINDS]
    title = f"{wording.setup_name(where)} ({data.name}): {wording.metric_name(where)}"
    table = Table(name, title, columns, sections).without_empty_columns()
    present = {column.heading for column in table.columns}
    medians = [findings.where_chosen(entry) for entry in comparison.rivals if _median(entry).endswith(" dev")]
    legend = {
        "Gap": "Gap: the score less that of the family that was best on dev; † marks one that a paired test "
        "cannot tell from it at the 5% level. Every p-value is Holm-corrected.",
        "Seeds": f"Seeds: the range over {'k-means' if where.method == 'cluster' else 'probe'} seeds.",
        "Median": "Median: over the variants tried"
        + (f", {' or '.join(dict.fromkeys(medians))} where marked." if medians else "."),
    }
    notes = [text for column, text in legend.items() if column in present]
    for entry in comparison.rivals:
        if entry.unfinished:
            notes.append(
                f"Not run: {wording.count(entry.unfinished, 'more variant')} of {data.names(entry.row)}."
            )
    notes += _split_size(comparison)
    if where.method == "cluster":
        notes.append("Clusters are named after the gold labels of the very split that is scored.")
    if where.split == "dev":
        notes.append("Variants were chosen on these same sentences, which favours families with many.")
    notes = [*filter(None, [" ".join(notes)]), *data.reasons(comparison.entries)]
    return Table(name, title, table.columns, table.sections, notes)


def _split_size(comparison: Comparison) -> list[str]:
    """The size of the scored split, if all rows agree on it."""
    split = comparison.setup.split or "test"
    sizes = {entry.record.provenance.get("data_sizes", {}).get(split, 0) for entry in comparison.rivals}
    size = sizes.pop() if len(sizes) == 1 and comparison.setup.probe != "mdl" else 0
    return [f"The {split} split has {wording.count(size, 'sentence')}."] if size else []


def _line(data: Dataset, comparison: Comparison, entry: Entry) -> list[str]:
    record, best = entry.record, comparison.best
    name, variant = data.names(entry.row), wording.variant_name(entry.row)
    if not record.ok:
        return [name, "not run", *[""] * 6, variant]
    value = wording.number(score(record), 2 if entry.row.probe == "mdl" else 1)
    ends = "" if entry.row.probe == "mdl" else wording.interval(data.analysis.intervals.get(entry.row))
    if entry.kind == "bound":
        return [name, value, ends, *[""] * 6]
    gap = comparison.gap(entry, best) if best else None
    seeds = record.seed_scores or data.analysis.seed_scores(record)
    return [
        *(Strong(cell) if entry is best else cell for cell in (name, value)),
        ends,
        wording.signed(gap.difference) + "†" * (gap.verdict == "tied") if gap else "best" * (entry is best),
        wording.interval((min(seeds), max(seeds))) if len(seeds) > 1 else "",
        str(entry.variants_tried),
        _median(entry),
        f"{record.dim:,}" if record.dim else "",
        variant,
    ]


def _median(entry: Entry) -> str:
    if entry.variants_tried == 1:
        return ""
    if entry.median is None and entry.dev_median is not None:
        return f"{entry.dev_median:.1f} dev"
    return wording.number(entry.median)


def _scores_figure(data: Dataset, comparisons: list[Comparison]) -> Figure | None:
    panels = [
        Dots(
            wording.setup_name(one.setup),
            f"{wording.metric_name(one.setup)} (%)",
            [
                Dot(
                    data.names(entry.row),
                    score(entry.record) or 0,
                    data.analysis.intervals.get(entry.row),
                    entry.median if entry.variants_tried > 1 else None,
                    entry.kind == "control",
                )
                for entry in one.rivals
            ],
            [(e.row.encoder, value) for e in one.entries if e.kind == "bound" and (value := score(e.record))],
        )
        for one in comparisons
        if len(one.rivals) > 1 and one.setup.probe != "mdl"
    ]
    caption = "Each family's variant, chosen on dev. An interval may be narrower than its dot."
    return Figure(data.stem("scores"), caption, Scores(panels)) if panels else None
