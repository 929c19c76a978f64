"""Unsupervised labelled parsing: the paper's two tables beside ours, and sterner measures of the clusters."""

from __future__ import annotations

import re
from dataclasses import replace
from itertools import pairwise

from probing.encoders.families import is_control
from probing.records.schema import BOUNDS, NOT_RUN, Record, Row
from probing.report import wording
from probing.report.content import findings, quoted
from probing.report.content.blocks import Dataset, Section, section
from probing.report.table import Column, Table
from probing.statistics.comparisons import gaps
from probing.statistics.order import row_order

_TREES = ("gold", "induced")
_ELMOS = ("elmo", "elmo-ci")
_MEASURES = {
    "f1_mean": "F1",
    "precision": "P",
    "recall": "R",
    "train_fit_f1": "Train-fit F1",
    "one_to_one_f1": "1-to-1 F1",
    "v_measure": "V-measure",
    "ami": "AMI",
    "unlabelled_f1": "Unlabelled F1",
}

# A line of a table is a family under a projection. It holds a record for each kind of tree.
_Lines = dict[Row, dict[str, Record]]


def parsing(data: Dataset) -> Section | None:
    """Both tables, for the paper's settings: k-means with 25 clusters, gold trees binarized to the right."""
    full, short = _lines(data, "test"), _lines(data, "all")
    return section(
        "Beside the paper" if _is_wsj(data) else "Labelled parsing by clustering",
        _ranking(data, full),
        _paper_table(data, full, 1),
        _paper_table(data, short, 2),
        *_fewer_dimensions(data),
        _measures(data, full),
    )


def _is_wsj(data: Dataset) -> bool:
    """The paper's figures say nothing of another treebank, even one whose files end in `.ptb`."""
    clues = {data.name, *(record.provenance.get("data_split", "") for record in data.records)}
    return any(re.search(r"wsj|^ptb|penn.treebank|\b02-21\.", clue, re.IGNORECASE) for clue in clues)


def _lines(data: Dataset, split: str) -> _Lines:
    lines: _Lines = {}
    for projection in ("none", *data.projections("cluster")):
        for trees in _TREES:
            if comparison := data.clusterings(split, trees, projection):
                for entry in comparison.entries if projection == "none" else comparison.rivals:
                    key = Row("", "", entry.row.encoder, entry.row.model, projection=projection)
                    lines.setdefault(key, {})[trees] = entry.record
    return lines


def _name(data: Dataset, key: Row) -> str:
    return data.names(key) + ("" if key.projection == "none" else f", {key.projection}")


def _sections(lines: _Lines) -> list[list[Row]]:
    """Bounds, encoders in the paper's order, projections, controls."""

    def part(key: Row) -> int:
        return (
            2
            if key.projection != "none"
            else 0
            if key.encoder in BOUNDS
            else 3
            if is_control(key.encoder)
            else 1
        )

    paper = [*quoted.TABLES[1]]
    keys = sorted(lines, key=lambda key: ((*paper, key.encoder).index(key.encoder), row_order(key)))
    return [[key for key in keys if part(key) == index] for index in range(4)]


def _quoted(data: Dataset, key: Row, number: int) -> tuple[tuple[float, float], ...]:
    """The paper's figures for a line, if it has the same kind of model."""
    other_model = key.encoder == "bert" and key.model and not data.names.model(key).startswith("bert-")
    if other_model or key.projection != "none" or not _is_wsj(data):
        return ()
    return quoted.TABLES[number].get(key.encoder, ())


def _ranking(data: Dataset, lines: _Lines) -> str:
    """The encoders that both sides ran, in order of our score."""
    scores = [
        (own["gold"].scores["sentence_f1"], figures[0][0], data.names(key))
        for key, own in lines.items()
        if key.encoder not in BOUNDS and "gold" in own and "sentence_f1" in own["gold"].scores
        if (figures := _quoted(data, key, 1))
    ]
    scores.sort(reverse=True)
    if len(scores) < 2:
        return ""
    same = all(one[1] >= other[1] for one, other in pairwise(scores))
    shown = {name for *_, name in scores}
    comparison = data.clusterings("test")
    tied = [
        " from ".join(pair)
        for gap in (comparison.pairs if comparison else [])
        if gap.verdict == "tied"
        and shown.issuperset(pair := (data.names(gap.first.row), data.names(gap.second.row)))
    ]
    listed = wording.listing([f"{name} {ours:.1f} ({theirs})" for ours, theirs, name in scores])
    return (
        f"With gold trees on test, our F1 by sentence (and the paper's) is {listed}. "
        f"That order {'is' if same else 'is not'} the paper's"
        + (f", but in corpus F1 the paired test cannot tell {', nor '.join(tied)}." if tied else ".")
    )


def _paper_table(data: Dataset, lines: _Lines, number: int) -> Table | None:
    if not lines:
        return None
    figures = quoted.TABLES[number] if _is_wsj(data) else {}
    for encoder in figures.keys() - {key.encoder for key in lines if key.projection == "none"}:
        key = Row("", "", encoder)
        lines = {**lines, key: {"gold": Record(key, "", NOT_RUN + "no record of it in this comparison")}}

    def line(key: Row) -> list[str]:
        cells = [_name(data, key)]
        for index, trees in enumerate(_TREES):
            cells += _ours(lines[key].get(trees))
            if theirs := _quoted(data, key, number):
                mean, highest = theirs[index]
                cells.append(f"{mean}" if key.encoder in BOUNDS else f"{mean} / {highest}")
            else:
                cells.append("")
        return cells

    columns = [Column("Encoder", text=True)]
    headings = ("Ours, corpus", "Ours, by sentence") if figures else ("Corpus", "By sentence")
    for trees in _TREES:
        group = f"{trees.capitalize()} trees"
        columns += [Column(heading, group) for heading in headings]
        columns.append(Column("Paper (quoted)", group, quoted=True))
    subject = "the test split" if number == 1 else "sentences of up to 10 words, without punctuation"
    title = f"Labelled F1 on {subject} ({data.name})" + (
        f", beside the paper's Table {number}" if figures else ""
    )
    sections = _sections(lines)
    keys = [key for part in sections for key in part]
    notes = _caveats(data, lines, number, bool(figures))
    variants = [
        data.full_name(r) for key in keys for r in lines[key].values() if r.ok and wording.variant_name(r.row)
    ]
    if variants:
        notes.append(f"Variants, chosen on dev with gold trees: {'; '.join(dict.fromkeys(variants))}.")
    notes += wording.reasons((_name(data, key), record) for key in keys for record in lines[key].values())
    rows = [[line(key) for key in part] for part in sections]
    return Table(data.stem(f"table-{number}"), title, columns, rows, notes).without_empty_columns()


def _ours(record: Record | None) -> list[str]:
    if record is None or not record.ok:
        return ["not run", ""]
    mean, spread, highest, by_sentence, its_highest = (
        wording.number(record.scores.get(name))
        for name in ("f1_mean", "f1_std", "f1_max", "sentence_f1", "sentence_f1_max")
    )
    if record.row.encoder in BOUNDS:
        return [mean, by_sentence]
    return [f"{mean} ± {spread} / {highest}", " / ".join(filter(None, (by_sentence, its_highest)))]


def _caveats(data: Dataset, lines: _Lines, number: int, beside_paper: bool) -> list[str]:
    notes = [
        "Cells are mean ± deviation / maximum over k-means seeds. Each of the 25 clusters is named after its "
        "commonest gold label in the very split that is scored, so the naming is supervised. With induced "
        "trees each DIORA uses its own; the other encoders and the bounds borrow those of diora."
    ]
    if number == 2:
        notes[0] += " These sentences come from all splits, including dev, on which the choices were made."
    if beside_paper:
        sizes = next((size for record in data.records if (size := record.provenance.get("data_sizes"))), {})
        sentences = sizes.get("test") if number == 1 else None
        theirs = "section 23 of the WSJ" if number == 1 else "WSJ-10, from the whole treebank"
        notes.append(
            f"Paper: quoted from {quoted.SOURCE}, not run here. It scores {theirs}; ours is {data.name}"
            f"{f', {sentences:,} test sentences' if sentences else ''}. The paper does not spell out its "
            "metric; its upper bound matches a mean over sentences. Its DIORA starts from ELMo's character "
            "CNN and trains on SNLI and MultiNLI; diora-cb is its DIORA_CB, and diora-cb-scores its "
            "DIORA*_CB. Where sentences and checkpoints differ, the comparison is a rough one."
        )
        if elmos := sorted({r.row.model for r in data.records if r.ok and r.row.encoder in _ELMOS}):
            notes.append(f"ELMo here is {wording.listing(elmos)}.")
    notes += findings.what_diora_is(data, (record for own in lines.values() for record in own.values()))
    # The sentences of the second table have no punctuation.
    return [*notes, *_punctuation_rules(data, beside_paper)] if number == 1 else notes


def _punctuation_rules(data: Dataset, beside_paper: bool) -> list[str]:
    """A warning where induced trees, even an untrained model's, get their brackets partly from rules."""
    comparison = data.clusterings("test", "induced")
    ruled = [
        data.names(entry.row)
        for entry in (comparison.rivals if comparison else [])
        if "punctuation segments" in entry.record.provenance.get("about", {}).get("settings", "")
    ]
    note = (
        f"The induced trees of {wording.listing(ruled)} follow rules at punctuation marks, so part of "
        "their score is owed to those rules."
    )
    return [note + " The paper's move at most the final mark." * beside_paper] if ruled else []


def _fewer_dimensions(data: Dataset) -> list[str]:
    """Are the code scores good only because they are few? Set them against PCA to the same width."""
    plain = data.clusterings("test")
    paragraphs = []
    for entry in plain.rivals if plain else []:
        reduced = data.clusterings("test", projection=f"pca-{entry.record.dim}")
        if entry.row.encoder == "diora-cb-scores" and reduced:
            others = [other.record for other in reduced.rivals if other.row.encoder != entry.row.encoder]
            answers = [
                findings.versus(
                    data.names(entry.row), f"{data.names(gap.second.row)} at width {gap.second.dim}", gap
                )
                for gap in gaps((entry.record, other) for other in others)
            ]
            if answers:
                question = (
                    f"Is it just fewer dimensions? On test, gold trees, after PCA to {entry.record.dim}:"
                )
                paragraphs.append(f"{question} {'; '.join(answers)}.")
    return paragraphs


def _measures(data: Dataset, lines: _Lines) -> Table | None:
    keys = [key for part in _sections(lines)[1:] for key in part]
    sections = [
        [
            [_name(data, key), trees, *(wording.number(record.scores.get(name)) for name in _MEASURES)]
            for key in keys
            if (record := lines[key].get(trees)) and record.ok
        ]
        for trees in _TREES
    ]
    columns = [Column("Encoder", text=True), Column("Trees", text=True), *map(Column, _MEASURES.values())]
    note = (
        "Naming each cluster after its commonest label flatters. Train-fit F1: clusters are fitted and named "
        "on train alone. 1-to-1 F1: no two clusters share a label. V-measure and adjusted mutual information "
        "(AMI) need no names. Unlabelled F1 scores the trees alone, without punctuation or trivial spans, by "
        "sentence. All are means over seeds."
    )
    notes = [note, *_punctuation_rules(data, beside_paper=False)]
    table = Table(
        data.stem("cluster-measures"), f"Sterner measures on the test split ({data.name})", columns, sections
    )
    return replace(table.without_empty_columns(), notes=notes) if table.rows else None
