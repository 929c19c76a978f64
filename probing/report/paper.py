"""The clusterings beside the DIORA paper's Tables 1 and 2 and Figure 3. Quoted scores enter no statistic."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product

from baselines.elmo import MINI
from diora_model.shipped import TRAINED_KINDS
from probing.encoders.families import CODE_SCORES, in_paper_grid
from probing.methods.table import TREES
from probing.records.schema import Row
from probing.report.table import Blocks, Cells, Table, figure, section, table
from probing.report.wording import (
    TIED,
    UNSETTLED,
    DatasetView,
    caveats,
    count,
    family_slug,
    gap_cell,
    heading,
    joined,
    listing,
    number,
    origins,
    p_value,
    setup_title,
    variant_title,
)
from probing.statistics.comparisons import Comparison, Entry, family_names, kind
from probing.statistics.inference import gaps
from probing.statistics.selection import family

# For each encoder, in the paper's order: mean and maximum F1 with gold trees, then with induced trees.
_TABLE_1 = {
    "upper-bound": ((76.3, 76.3), (59.7, 59.7)),
    "majority": ((30.6, 30.6), (24.5, 24.5)),
    "elmo": ((58.5, 59.4), (43.5, 48.2)),
    "elmo-ci": ((53.4, 56.3), (38.5, 40.2)),
    "bert": ((41.8, 42.2), (38.1, 38.3)),
    "diora": ((62.5, 63.4), (50.2, 51.4)),
    "diora-cb": ((64.5, 65.5), (49.8, 50.6)),
    "diora-cb-scores": ((66.4, 67.8), (50.4, 51.5)),
}
_TABLE_2 = {
    "upper-bound": ((86.0, 86.0), (64.6, 64.6)),
    "majority": ((32.0, 32.0), (25.2, 25.2)),
    "elmo": ((67.8, 68.9), (50.1, 53.0)),
    "elmo-ci": ((65.9, 67.3), (46.0, 47.6)),
    "bert": ((54.6, 57.8), (44.5, 45.2)),
    "diora": ((72.7, 76.2), (55.2, 56.3)),
    "diora-cb": ((73.2, 75.7), (54.5, 56.6)),
    "diora-cb-scores": ((74.9, 76.7), (53.9, 55.1)),
}
TABLES = {1: _TABLE_1, 2: _TABLE_2}
_FIGURE_3 = ("diora-cb", "diora")
_SENTENCES = {1: {"split": "test"}, 2: {"split": "all", "setting": "max10"}}
# The models that can stand beside a row of the paper. Of those that ran, the first pattern's do.
_COUNTERPARTS = {
    "bert": [r"(.*/)?bert-[^/]*"],
    **dict.fromkeys(("elmo", "elmo-ci"), [f"(?!{MINI}$).*"]),
    **dict.fromkeys(TRAINED_KINDS, ["appendix", "(?!distilled$).*"]),
}
_MEASURES = {"f1_mean": "F1", "precision": "P", "recall": "R", "train_fit_f1": "Train-fit F1"}
_MEASURES |= {"one_to_one_f1": "1-to-1 F1", "v_measure": "V-measure", "ami": "AMI"}
_MEASURES |= {"unlabelled_f1": "Unlabelled F1"}


@dataclass
class PaperLine:
    """A line of Table 1 or 2.

    Attributes:
        part: `bound`, `encoder`, `control`, or `further` for a variant of a kind that the paper lacks.
        ours, quoted: our entry and the paper's (mean, maximum), for gold and for induced trees.
    """

    name: str
    row: Row
    part: str
    ok: bool = False
    ours: dict[str, Entry] = field(default_factory=dict)
    quoted: dict[str, tuple[float, float]] = field(default_factory=dict)


def is_wsj(data: DatasetView) -> bool:
    """Whether the paper's figures apply. They say nothing of another treebank, even one in `.ptb` files."""
    clues = {data.name, *(entry.record.provenance.get("data_split", "") for entry in data.entries)}
    return any(re.search(r"wsj|^ptb|penn.treebank|\b02-21\.", clue, re.IGNORECASE) for clue in clues)


def _clustering(data: DatasetView, index: int, trees: str = "gold", **changes: str) -> Comparison | None:
    """The clustering that the paper's table of that number reports for a kind of tree."""
    binarize = "right" if trees == "gold" else ""
    return data.find("cluster", trees=trees, binarize=binarize, **_SENTENCES[index], **changes)


def _lines(data: DatasetView, index: int) -> list[PaperLine]:
    """A table's lines: bounds, encoders in the paper's order, further variants, controls."""
    found: dict[str, PaperLine] = {}
    changes = dict.fromkeys((other.setup.projection, other.setup.scaling) for other in data.comparisons)
    for (projection, scaling), trees in product(changes, TREES):
        if comparison := _clustering(data, index, trees, projection=projection, scaling=scaling):
            plain = projection == scaling == "none"
            for entry in (*(comparison.entries if plain else comparison.scored), *comparison.changes):
                beyond = entry in comparison.changes or not (plain or in_paper_grid(entry.row))
                marks = beyond and "all variants", projection != "none" and projection
                name = joined(entry.name, *marks, scaling == "unit" and "unit length", by=", ")
                part = entry.kind if plain and not beyond else "further"
                found.setdefault(name, PaperLine(name, entry.row, part, entry.ok)).ours[trees] = entry
    lines = list(found.values())
    for encoder, figures in TABLES[index].items() if lines and is_wsj(data) else ():
        same = [line for line in lines if line.row.encoder == encoder and line.part != "further"]
        ran = [line for line in same if line.ok and in_paper_grid(line.row)]
        tries = product((ran, [line for line in same if not line.ok]), _COUNTERPARTS.get(encoder, [".*"]))
        alike = ([line for line in some if re.fullmatch(pattern, line.row.model)] for some, pattern in tries)
        beside: list[PaperLine] = next(filter(None, alike), [])
        if not beside and not data.results.shown.only:
            row = Row("", "", encoder)
            beside = [PaperLine(family_names([row])[family(row)], row, kind(row))]
            lines += beside
        for line in beside:
            line.quoted = dict(zip(TREES, figures, strict=True))
    parts, order = ["bound", "encoder", "further", "control"], list(TABLES[index])
    if not data.results.shown.only:
        lines.sort(key=lambda line: [*order, line.row.encoder].index(line.row.encoder))
    return sorted(lines, key=lambda line: parts.index(line.part))


def clusterings(data: DatasetView) -> Blocks:
    """The two tables of labelled F1, and the checks on them: at the same width, and by other metrics."""
    lines = _lines(data, 1)
    yield _ranking(data, lines)
    yield _paper_table(data, 1, "the test split", lines)
    yield _paper_table(data, 2, "sentences of up to 10 words, without punctuation", _lines(data, 2))
    title, note = "Code scores against other vectors after PCA (test, gold trees)", "Gap: in labelled F1."
    yield table("", title, [*_at_same_width(data)], joined(note, TIED, UNSETTLED), text=["Against"])
    shown = [(line.name, line.ours[trees]) for trees in TREES for line in lines if trees in line.ours]
    shown = [(name, entry) for name, entry in shown if entry.ok and entry.kind != "bound"]
    rows = [
        {"Encoder": joined(name, entry.outdated and "§"), "Trees": entry.row.trees}
        | {words: number(entry.scores.get(key)) for key, words in _MEASURES.items()}
        for name, entry in shown
    ]
    note = (
        "Naming each cluster after its commonest label (a many-to-one mapping) inflates F1. Train-fit F1: "
        "clusters are fitted and named on train alone. 1-to-1 F1: no two clusters share a label. V-measure "
        "and adjusted mutual information (AMI) need no names. Unlabelled F1 scores the trees alone, by "
        "sentence, without punctuation or trivial spans. All are means over seeds."
    )
    notes = note, *caveats([entry for _, entry in shown]), _punctuation(lines)
    title, trees = f"Other clustering metrics on the test split ({data.name})", [row["Trees"] for row in rows]
    yield table(data.stem("cluster-measures"), title, rows, *notes, parts=trees, text=["Trees"])


def _ranking(data: DatasetView, lines: Sequence[PaperLine]) -> str:
    """A paragraph on whether our encoders rank as the paper's do."""
    quoted = (line for line in lines if line.quoted and line.part == "encoder")
    both = {line.ours["gold"]: line for line in quoted if "gold" in line.ours}
    ranked = sorted((e for e in both if e.scores.get("sentence_f1")), key=lambda e: -e.scores["sentence_f1"])
    if len(ranked) < 2 or not (comparison := _clustering(data, 1)):
        return ""
    names, theirs = {e.row: e.name for e in ranked}, [both[entry].quoted["gold"][0] for entry in ranked]
    pairs = [gap for gap in comparison.pairs if gap.first.row in names and gap.second.row in names]
    tied = [f"{names[gap.first.row]} and {names[gap.second.row]}" for gap in pairs if gap.claim == "tied"]
    several = len(tied) > 1 and f"{len(tied)} of these {len(pairs)} pairs"
    return joined(
        f"With gold trees on test, our ranking by sentence F1 is {' > '.join(names.values())}, which",
        f"{'is' if theirs == sorted(theirs, reverse=True) else 'is not'} the paper's order.",
        tied and f"{several or tied[0]} are not significantly different in corpus F1.",
        any(gap.claim == "unsettled" for gap in pairs)
        and "The order of the DIORA checkpoints rests on one training run of each.",
    )


def _paper_table(data: DatasetView, index: int, subject: str, lines: Sequence[PaperLine]) -> Table | None:
    wsj, ours = is_wsj(data), [entry for line in lines for entry in line.ours.values()]
    legend = joined(
        "Cells are mean ± standard deviation / maximum over k-means seeds. Each of the 25 clusters is named "
        "after its commonest gold label in the split that is scored, so the naming is supervised. With "
        "induced trees each DIORA uses its own; the other encoders and the bounds borrow those of the run's "
        "first DIORA checkpoint.",
        any(entry.scores.get("upper_bound_f1") and entry.row.encoder in TRAINED_KINDS for entry in ours)
        and "The column Upper bound is the corpus F1 of a DIORA's own trees, perfectly labelled.",
        index == 2 and "These sentences come from all splits, including dev, where the choices were made.",
    )
    source = (
        "Paper: quoted from Drozdov, Verga, Chen, Iyyer and McCallum (EMNLP 2019), not run here. It scores "
        f"{'section 23 of the WSJ' if index == 1 else 'WSJ-10, from the whole treebank'}, and does not spell "
        "out its metric; its upper bound matches a mean over sentences. Its DIORA starts from ELMo's "
        "character CNN and trains on SNLI and MultiNLI. Where sentences and checkpoints differ, the "
        "comparison is approximate."
    )
    titles = ((line.name, variant_title(e.row), e) for line in lines for e in line.ours.values() if e.ok)
    chosen = (f"{name} ({title})" for name, title, e in titles if title and e.row.projection == "none")
    variants = "; ".join(dict.fromkeys(chosen))
    rules = _punctuation(lines) if index == 1 else ""
    return table(
        data.stem(f"table-{index}"),
        f"Labelled F1 on {subject} ({data.name})" + (f", beside the paper's Table {index}" if wsj else ""),
        [_paper_row(line, wsj) for line in lines],
        legend,
        source if wsj else "",
        *origins(ours),
        variants and f"Variants, chosen on dev with gold trees: {variants}.",
        *caveats(ours),
        joined(rules, rules and wsj and "The paper's trees move at most the final mark."),
        parts=[line.part for line in lines],
        quoted=["Paper (quoted)"],
    )


def _paper_row(line: PaperLine, wsj: bool) -> Cells:
    cells: Cells = {"Encoder": line.name}
    is_parser = line.row.encoder in TRAINED_KINDS
    numbers = 1 if kind(line.row) == "bound" else 2  # A bound has no seeds, and so no maximum.
    for trees in TREES:
        entry, group = line.ours.get(trees), f"{heading(trees)} trees"
        scores, corpus = entry.scores if entry else {}, "not run" if entry or line.part != "further" else ""
        if entry and entry.ok:
            spread = f" ± {entry.seed_sd or 0:.1f} / {scores['f1_max']:.1f}" if numbers == 2 else ""
            corpus = number(entry.score) + spread + "§" * entry.outdated
        by_sentence = [number(scores.get(key)) for key in ("sentence_f1", "sentence_f1_max")]
        cells[group, "Ours, corpus" if wsj else "Corpus"] = corpus
        cells[group, "Ours, by sentence" if wsj else "By sentence"] = joined(*by_sentence[:numbers], by=" / ")
        cells[group, "Upper bound"] = is_parser and number(scores.get("upper_bound_f1"))
        cells[group, "Paper (quoted)"] = joined(*line.quoted.get(trees, ())[:numbers], by=" / ")
    return cells


def _punctuation(lines: Sequence[PaperLine]) -> str:
    """A note on the encoders whose induced trees follow rules at punctuation, if there are any."""
    induced = [line.ours["induced"] for line in lines if line.part == "encoder" and "induced" in line.ours]
    names = [entry.name for entry in induced if entry.about.get("punctuation") == "segments"]
    rules = "follow rules at punctuation marks, which account for part of their score"
    return f"The induced trees of {listing(names)} {rules}." if names else ""


def _at_same_width(data: DatasetView) -> Iterator[Cells]:
    """A row for the code scores on test against each other encoder after PCA to their width."""
    for entry in plain.scored if (plain := _clustering(data, 1)) else []:
        reduced = _clustering(data, 1, projection=f"pca-{entry.record.dim}")
        if reduced and entry.row.encoder == CODE_SCORES:
            others = {other.row: other for other in reduced.scored if other.row.encoder != CODE_SCORES}
            for gap in gaps((entry.record, other.record) for other in others.values()):
                names = {"Encoder": entry.name, "Against": others[gap.second.row].name}
                test = {"Gap": gap_cell(gap), "Test": p_value(gap.p_holm)}
                yield {**names, "Width": count(gap.second.dim), **test}


def clusters(data: DatasetView) -> Blocks:
    """The counterpart of the paper's Figure 3, and each encoder's clusters with examples."""
    full, short = _described(data, 1), _described(data, 2)
    if entry := next(filter(_verb_tags, short or full), None):
        caption = joined(
            f"{setup_title(entry.row)}: the verb forms in the clusters named VP, as in the paper's Figure 3.",
            "n counts the phrases with a verb.",
            short and full and "The tables below are of other sentences, and so of other clusters.",
        )
        look = {"panel": f"VP clusters of {entry.name}", "x_axis": "tag of the phrase's first verb"}
        look["key"] = "share (%)"
        yield figure(data.stem("verb-tags"), "heat", _verb_tags(entry), caption, shares=True, **look)
    note = "First seed. Size counts brackets. Purity: the percentage of its gold phrases that have its label."
    for entry in full or short:
        rows = [
            {"Cluster": str(place), "Size": count(cluster["size"]), "Label": cluster["label"] or "–"}
            | {"Purity": cluster["label"] and number(cluster["purity"])}
            | {"Examples": " · ".join(cluster["examples"])}
            for place, cluster in enumerate(entry.record.details["clusters"], 1)
        ]
        name = data.stem(f"clusters_{family_slug(entry.row)}")
        title = data.title(entry.row, f"the clusters of {entry.name}")
        folded = f"{entry.name} ({variant})" if (variant := variant_title(entry.row)) else entry.name
        yield section(folded, [table(name, title, rows, note, text=["Label", "Examples"])])


def _described(data: DatasetView, index: int) -> list[Entry]:
    """The encoders of a table whose clusters are described. The one in the paper's Figure 3 comes first."""
    encoders = comparison.encoders if (comparison := _clustering(data, index)) else []
    described = [entry for entry in encoders if entry.record.details.get("clusters")]
    return sorted(described, key=lambda entry: [*_FIGURE_3, entry.row.encoder].index(entry.row.encoder))


def _verb_tags(entry: Entry) -> list[Cells]:
    """For each cluster with verbs, the percentage of each of the eight commonest tags of first verbs."""
    counts = [Counter(cluster["verb_tags"]) for cluster in entry.record.details["clusters"]]
    overall = sum(counts, Counter[str]())
    tags = sorted(sorted(overall, key=lambda tag: (-overall[tag], tag))[:8])
    return [
        {"x": tag, "y": f"cluster {place} (n = {verbs.total():,})", "value": 100 * verbs[tag] / verbs.total()}
        for (place, verbs), tag in product(enumerate(counts, 1), tags)
        if verbs
    ]
