"""The sections behind the answer: each comparison's table, all variants, and what is missing."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from statistics import median

from probing.encoders.families import PARSER
from probing.methods.table import task_of
from probing.records.schema import Row
from probing.report.table import Blocks, Cells, Note, Table, section, table
from probing.report.wording import (
    SIDE_TASKS,
    DatasetView,
    bold,
    caveats,
    count,
    gap_cell,
    heading,
    joined,
    listing,
    marked,
    marks,
    number,
    origins,
    score_title,
    setup_title,
    span,
    variant_title,
)
from probing.statistics.comparisons import Comparison, Entry
from probing.statistics.inference import training_scores
from probing.statistics.selection import grouped, variant

_GLOSSES = {
    "diora-cb": "DIORA_CB is DIORA with a codebook.",
    "diora-cb-scores": "DIORA*_CB is that model's code scores.",
    "random": "Random vectors show the score of pure noise, which in clustering can exceed Majority.",
    "span-length": "Span length knows only the number of words.",
    "majority": "Majority always gives the commonest label.",
    "upper-bound": "Upper bound labels the binary trees perfectly.",
}


def headline_tables(data: DatasetView) -> Blocks:
    """The table of each headline comparison, with the tests against its best family."""
    for name, comparison in data.headlines.items():
        yield from _summary_tables(data, comparison, name)
        yield _secondary_table(data, comparison, name)
    entries = [entry for comparison in data.headlines.values() for entry in comparison.entries]
    yield Note(joined(*map(_GLOSSES.get, dict.fromkeys(entry.row.encoder for entry in entries))))
    yield from map(Note, origins(entries))


def _summary_tables(data: DatasetView, comparison: Comparison, name: str) -> Blocks:
    """The `summary_table` of each of a comparison's `answers`, with files of their own."""
    for shown, suffix in zip(answers(comparison), ("summary", "all-summary"), strict=False):
        yield summary_table(shown, data.stem(f"{name}-{suffix}"))


def main_tables(data: DatasetView) -> Blocks:
    """The `summary_table` of each comparison that the answer rests on."""
    return (summary_table(comparison.answering) for comparison in data.headlines.values())


def answers(comparison: Comparison) -> list[Comparison]:
    """The comparison, and the one among all variants if dev chooses otherwise there."""
    return comparison.grids if comparison.changes else [comparison]


def grid_title(comparison: Comparison) -> str:
    """The setup's title, and the variants that were chosen among if it has two grids."""
    has_two = len(comparison.results.comparisons[comparison.setup].grids) > 1
    grid = "paper's grid" if comparison.grid == "paper" else "all variants"
    return joined(setup_title(comparison.setup), has_two and grid, by=", ")


def inconsistencies(data: DatasetView) -> Iterator[str]:
    """Sentences on rows that are unfinished, or that differ in something that changed between their runs."""

    def values(entries: Sequence[Entry], key: str, default: object = None) -> set[object]:
        return {entry.record.provenance.get(key, default) for entry in entries}

    variants = grouped((e for e in data.done if e.kind != "bound"), lambda e: tuple(variant(e.row).values()))
    if mixed := [group[0].name for group in variants.values() if len(values(group, "fingerprint")) > 1]:
        yield f"The rows of {listing(mixed)} come from different weights or settings; run them again."
    for task in sorted(SIDE_TASKS):
        if len(values([entry for entry in data.done if entry.row.task == task], "seed", 0)) > 1:
            yield f"The {task} rows differ in --seed, and so in their examples; run them with one seed."
    lent = values([entry for entry in data.done if entry.row.encoder == PARSER], "fingerprint")
    borrowers = [entry for entry in data.done if values([entry], "parser") != values([entry], "fingerprint")]
    borrowed = values(borrowers, "parser") - {None}
    if borrowed - lent if lent and not data.results.shown.only else len(borrowed) > 1:
        yield "Some rows borrowed their induced trees from another DIORA checkpoint; run them again."
    unfinished = (e for c in data.headlines.values() for e in c.widest.scored if e.choice.unfinished)
    if names := [entry.name for entry in unfinished]:
        yield f"Some variants of {listing(names)} have not been run, so the choice may change."
    if data.damaged:
        yield f"Missing, because the record is damaged: {listing(data.damaged)}."


def summary_table(comparison: Comparison, name: str = "") -> Table | None:
    """A row for each family, with its chosen variant."""
    title = f"{grid_title(comparison)} ({comparison.setup.dataset}): {score_title(comparison)}"
    rows = [_summary_row(comparison, entry) for entry in comparison.entries]
    notes = joined(*_summary_notes(comparison)), *caveats(comparison.entries)
    kinds = [entry.kind for entry in comparison.entries]
    return table(name, title, rows, *notes, parts=kinds, text=["Variant chosen on dev"])


def _summary_row(comparison: Comparison, entry: Entry) -> Cells:
    measure, is_best = comparison.measure, entry is comparison.best
    score = bold(number(entry.score, 1 if measure.counted else 2), is_best) or "not run"
    macro_f1 = measure.counted and number(entry.scores.get("test_macro_f1"))
    alike = [record.dev or 0 for record in entry.choice.tried if record.row.pool == entry.row.pool]
    middle = alike and (number(entry.pool_median) or f"{median(alike):.1f} dev")
    return {
        "Encoder": bold(marked(entry), is_best),
        heading(measure.title): score,
        "95% interval": span(comparison.interval(entry)),
        "Macro-F1": score if measure.column == "test_macro_f1" else macro_f1,
        "Gap": "best" if is_best else gap_cell(comparison.gap(entry, comparison.best)),
        "Seeds": span(entry.seeds),
        "Training seeds": span(training_scores(entry.row)),
        "Variants": entry.ok and entry.kind != "bound" and count(entry.variants_tried),
        "Median of this pooling": entry.ok and len(alike) > 1 and middle,
        "Width": count(entry.record.dim),
        "Variant chosen on dev": variant_title(entry.row),
    }


def _summary_notes(comparison: Comparison) -> Iterator[str]:
    setup, measure = comparison.setup, comparison.measure
    entries, scored = comparison.entries, comparison.scored
    if not comparison.higher_is_better:
        yield "Lower is better."
    if measure.column == "test_accuracy" and any("test_macro_f1" in entry.scores for entry in entries):
        yield "Macro-F1: of the probe chosen by accuracy. With rare labels, it depends strongly on C."
    if comparison.pairs:
        gaps = filter(None, (comparison.gap(entry, comparison.best) for entry in scored))
        yield "Gap: to the best family on dev."
        yield marks(gaps)
    if any(len(entry.seeds) > 1 for entry in entries):
        yield "Seeds: the range over the evaluation's seeds."
    if any(len(training_scores(entry.row)) > 1 for entry in entries):
        yield "Training seeds: the range over runs of the recipe. Those of the appendix settings are much"
        yield "shorter than the shipped run, whose score can lie outside it."
    if any(entry.variants_tried > 1 for entry in scored):
        yield "Variants: how many were tried, not counting choices made in training the encoder."
        yield "Median of this pooling: over only those that share the chosen variant's pooling."
        if setup.scaling != "none" and any(entry.pool_median is None and entry.row.pool for entry in scored):
            yield "The choice, and a median on dev, are of vectors without scaling."
    for entry in (entry for entry in scored if entry.choice.unfinished):
        yield f"Not run: {count(entry.choice.unfinished, 'more variant')} of {entry.name}."
    yield split_size(comparison)
    if setup.folds:
        yield "Each of those uses the variant that won on its inner folds."
    if setup.trees:
        yield "Clusters are named after the gold labels of the split that is scored."
    if setup.split == "dev":
        yield "Variants were chosen on these same sentences, which favours families with many."


def split_size(comparison: Comparison) -> str:
    """A sentence on the examples that a comparison scores."""
    split = comparison.setup.split or "test"
    sizes = {entry.record.provenance.get("data_sizes", {}).get(split, 0) for entry in comparison.scored}
    if comparison.setup.folds:
        return "Test scores are over all the outer folds."
    is_known = len(sizes) == 1 and 0 not in sizes and comparison.measure.counted
    return f"The {split} split has {count(sizes.pop(), comparison.measure.unit)}." if is_known else ""


def _secondary_table(data: DatasetView, comparison: Comparison, name: str) -> Table | None:
    if not (task := task_of(comparison.setup)) or not task.secondary:
        return None
    entries, headings = comparison.widest.scored, {key: task.titles.get(key, key) for key in task.secondary}
    rows = [
        {"Encoder": marked(entry)}
        | {headings[key]: number(entry.scores.get(f"test_{key}")) for key in headings}
        for entry in entries
    ]
    title = data.title(comparison.setup, "other metrics on test")
    note = f"Each family has the variant that dev chose by {comparison.measure.title}."
    return table(data.stem(f"{name}-secondary"), title, rows, note, parts=[entry.kind for entry in entries])


def _at_unit_length(data: DatasetView) -> Comparison | None:
    return data.find("cluster", split="test", scaling="unit")


def unit_length(data: DatasetView) -> Blocks:
    """The clustering of test again, with standardised vectors of unit length."""
    if comparison := _at_unit_length(data):
        yield from _summary_tables(data, comparison, "cluster-unit")


def other_comparisons(data: DatasetView) -> Blocks:
    """A folded section for each comparison that no other section shows."""
    for comparison in data.comparisons:
        if comparison not in (*data.headlines.values(), _at_unit_length(data)):
            yield section(setup_title(comparison.setup), map(summary_table, answers(comparison)))


def _listed(entries: Sequence[Entry]) -> Iterator[tuple[Entry, Row]]:
    """The entries with the rows to print for them. A family that did not run takes one, of no variant."""
    for group in grouped(entries, lambda entry: entry.family).values():
        if len(group) > 1 and not any(entry.ok for entry in group):
            yield group[0], Row("", "", *group[0].family)
        else:
            yield from ((entry, entry.row) for entry in group)


def all_variants(data: DatasetView) -> Blocks:
    """A sortable table of each comparison in which variants were swept."""
    for comparison in (comparison.widest for comparison in data.comparisons):
        is_sweep = any(len(entry.choice.scored) > 2 for entry in comparison.encoders)
        if not is_sweep and comparison not in data.sweeps.values():
            continue
        rows = [
            {"Encoder": marked(entry), "Subwords": row.subwords, "Pool": row.pool, "Layer": row.layer}
            | _score_cells(comparison, entry, "Width", "Dev score", heading(score_title(comparison)))
            | {"Macro-F1": number(entry.scores.get("test_macro_f1"), 2)}
            | {"Best seed": number(entry.scores.get("f1_max"), 2), "Versus best": comparison.verdict(entry)}
            for entry, row in _listed(comparison.variants)
        ]
        tests = comparison.variant_gaps and (
            "Best: on dev. Tied: not significantly different from the best (Holm-corrected for "
            f"{count(len(comparison.variant_gaps), 'variant')}, 5% level), which does not prove them equal."
        )
        notes = joined("Choose a heading to sort by it.", tests), *caveats(comparison.variants)
        text = "Subwords", "Pool", "Layer", "Versus best"
        title = data.title(comparison.setup, "all variants")
        variants = table("", title, rows, *notes, text=text, sortable=True)
        yield section(setup_title(comparison.setup), [variants])


def _score_cells(comparison: Comparison, entry: Entry, width: str, dev: str, score: str) -> Cells:
    """A variant's width, dev score and score under those headings, and its interval."""
    return {
        width: entry.record.dim and str(entry.record.dim),
        dev: entry.row.split != "dev" and number(entry.record.dev, 2),
        score: number(entry.score, 2) or "not run",
        "95% interval": span(comparison.interval(entry)),
    }


def run_table(comparison: Comparison) -> Table | None:
    """Every record of a setup, repeats included, as `run` prints them."""
    entries = [entry for entry in comparison.results.by_setup[comparison.setup] if entry.kind != "bound"]
    entries += [entry for entry in comparison.entries if entry.kind == "bound"]
    rows = []
    for entry, row in _listed(entries):
        cells: Cells = {"encoder": row.encoder, "name": marked(entry) != row.encoder and marked(entry)}
        cells |= {axis: joined(getattr(row, axis)) for axis in ("subwords", "pool", "layer", "replicate")}
        cells |= _score_cells(comparison, entry, "dim", "dev", score_title(comparison))
        headings = {"codelength_kbits": "kbits", "f1_std": "F1 std", "f1_max": "F1 max"}
        for key in entry.scores:
            if key.startswith("test_") and key != comparison.measure.column:
                headings[key] = key.removeprefix("test_").replace("_f1", "-F1").replace("_", " ")
        rows.append(cells | {words: number(entry.scores.get(key), 2) for key, words in headings.items()})
    title = f"{comparison.setup.dataset}: {setup_title(comparison.setup)}"
    return table("", title, rows, *caveats(entries), text=["name", "subwords", "pool", "layer"])


def missing(data: DatasetView) -> Iterator[str]:
    """The work that has no current result. An unavailable model takes one line, whatever was asked of it."""
    chosen = {e.row: e for comparison in data.comparisons for c in comparison.grids for e in c.entries}
    # A choice without a stored row stands for work that nobody asked for yet.
    unasked = [e for row, e in chosen.items() if e.choice.scored and row not in data.results.by_row]
    absent = [entry for entry in (*data.entries, *unasked) if not entry.ok]
    ran = {entry.family for entry in data.done}
    never = [entry for entry in absent if entry.family not in ran]
    for reason, group in grouped(never, lambda entry: entry.reason).items():
        yield _not_run(listing(entry.name for entry in group), reason, group)
    partly = (entry for entry in absent if entry.family in ran)
    for (setup, name, reason), group in grouped(partly, lambda e: (e.row.setup, e.name, e.reason)).items():
        variants = [title for entry in group if (title := variant_title(entry.row))]
        shown = variants if len(variants) <= 4 else [*variants[:3], f"and {len(variants) - 3} more"]
        subject = joined(f"{setup_title(setup)}: {name}", shown and f"({'; '.join(shown)})")
        yield _not_run(subject, reason, group)
    outdated = grouped((entry for entry in data.done if entry.outdated), lambda entry: entry.name)
    for name, group in sorted(outdated.items()):
        yield f"{name}: {count(len(group), 'row')} outdated, from an older version of the algorithm."


def _not_run(subject: str, reason: str, entries: Sequence[Entry]) -> str:
    encoders = dict.fromkeys(entry.row.encoder for entry in entries if entry.kind != "bound")
    return joined(f"{subject} not run: {reason}.", encoders and f"(--encoder {' '.join(encoders)})")
