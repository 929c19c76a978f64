"""The ablations' CSV file, their tables, and the counterpart of the paper's Figure 2."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from statistics import fmean, stdev

from probing.ablations.ownership import FIGURES, PAGE, TABLE, OutputFolder
from probing.ablations.scoring import Result
from probing.records.schema import BOUNDS
from probing.report.csv_files import csv_text
from probing.report.figures import Plot
from probing.report.figures.drawing import draw
from probing.report.table import Column, Table, markdown_text, to_markdown, to_text, wrap

FORMAT_VERSION = 1

_NAMES = {
    "diora": "DIORA",
    "diora-cb": "DIORA_CB (cells)",
    "diora-cb-scores": "DIORA*_CB (code scores)",
    "upper-bound": "Upper bound",
    "majority": "Majority",
}
_AXES = ("dataset", "setting", "trees", "split", "encoder", "assign", "clusters")
_SCORES = ("f1_mean", "f1_std", "f1_max", "precision", "recall", "one_to_one_f1")
_CURVES = {"codes": "Number of codes", "layers": "Number of layers"}


def write_views(results: Sequence[Result], out: OutputFolder) -> str:
    """Write the files in `out`, and give the tables for the terminal."""
    files = {TABLE: _csv(results).encode()}
    tables = [table for table in (_curve_table(results), _argmax_table(results)) if table.rows]
    notes = [_budget(results), *dict.fromkeys(_absence(result) for result in results if not result.record.ok)]
    parts = ["# Ablations of DIORA", *map(markdown_text, notes), *(to_markdown(t).rstrip() for t in tables)]
    if points := [point for ablation in _CURVES for point in _points(results, ablation)]:
        files.update(zip(FIGURES, draw(Plot("curves", points)), strict=True))
        parts.append(f"![Labelled F1 on dev by the number of codes and of layers]({FIGURES[0]})")
    out.replace(files | {PAGE: ("\n\n".join(parts) + "\n").encode()})
    return "\n\n".join([*map(wrap, notes), *map(to_text, tables)])


def _csv(results: Sequence[Result]) -> str:
    rows = []
    for ablation, model, record, training in results:
        cells = {"ablation": ablation, "codes": model.codes, "layers": model.layers, "seed": model.seed}
        cells |= {axis: getattr(record.row, axis) for axis in _AXES} | {"status": record.status}
        cells |= {name: record.scores.get(name) for name in _SCORES} | dict(training)
        for name in (*_SCORES, "dev_unlabelled_f1"):
            if isinstance(value := cells.get(name), float):
                cells[name] = round(value, 2)
        rows.append(cells)
    header = list(dict.fromkeys(name for cells in rows for name in cells))
    return csv_text([*header, "format"], ([*map(cells.get, header), FORMAT_VERSION] for cells in rows))


def _budget(results: Sequence[Result]) -> str:
    facts = max((result.training for result in results), key=len)
    seeds = len({result.model.seed for result in results})
    text = (
        f"Budget of each model: {facts['steps']:,} steps of {facts['batch_size']} sentences of at most "
        f"{facts['max_words']} words, with cells {facts['size']} wide (the paper's are 400) and word vectors "
        f"from {facts['word_vectors']}. "
    )
    if "trained_on" in facts:
        text += f"Text: {facts['trained_on']}. Checkpoints were chosen by {facts['chosen_on']}. "
    if seeds == 1:
        return text + "Each setting was trained once, so a difference between two may be chance."
    return text + f"Each setting was trained with {seeds} seeds; ± is the standard deviation over them."


def _absence(result: Result) -> str:
    return f"{result.model.name} {result.record.status}"


def _grouped(results: Iterable[Result], key: Callable[[Result], Hashable]) -> list[list[Result]]:
    groups = defaultdict(list)
    for result in results:
        groups[key(result)].append(result)
    return list(groups.values())


def _cell(values: Sequence[float], planned: int) -> str:
    """The mean over training seeds."""
    if not values:
        return "not run"
    spread = f" ± {stdev(values):.1f}" if len(values) > 1 else ""
    return f"{fmean(values):.1f}{spread}" + (
        f" ({len(values)} of {planned})" if len(values) < planned else ""
    )


def _scores(group: Sequence[Result], name: str) -> list[float]:
    return [result.record.scores[name] for result in group if name in result.record.scores]


def _score_cell(group: Sequence[Result], name: str) -> str:
    values = _scores(group, name)
    if group[0].record.row.encoder in BOUNDS:  # They depend on no model.
        return _cell(values[:1], 1)
    return _cell(values, len(group))


def _curve_table(results: Sequence[Result]) -> Table:
    own = [result for result in results if result.ablation in _CURVES]
    encoders = [result for result in own if result.record.row.encoder not in BOUNDS]
    rows = []
    for group in _grouped(encoders, lambda r: (r.record.row.encoder, r.model.codes, r.model.layers)):
        _, model, record, _ = group[0]
        unlabelled = [r.training["dev_unlabelled_f1"] for r in group if "dev_unlabelled_f1" in r.training]
        shape = [_NAMES[record.row.encoder], str(model.codes or ""), str(model.layers)]
        rows.append([*shape, _score_cell(group, "f1_mean"), _cell(unlabelled, len(group))])
    rows.sort(key=lambda row: list(_NAMES.values()).index(row[0]))
    for group in _grouped((r for r in own if r.record.row.encoder in BOUNDS), lambda r: r.record.row.encoder):
        rows.append([_NAMES[group[0].record.row.encoder], "", "", _score_cell(group, "f1_mean"), ""])
    columns = [
        Column("Vectors", text=True),
        *map(Column, ("Codes", "Layers", "Labelled F1", "Unlabelled F1")),
    ]
    note = (
        "Labelled F1 clusters the brackets of gold trees by k-means, and is a mean over its seeds. Clusters "
        "are named by dev's own labels. Unlabelled F1 is that of the model's own trees, by which its "
        "checkpoint was chosen."
    )
    return Table(
        "", f"Codes and layers, on the dev split of {results[0].record.row.dataset}", columns, [rows], [note]
    )


def _argmax_table(results: Sequence[Result]) -> Table:
    rows = []
    own = (result for result in results if result.ablation == "argmax")
    for group in _grouped(own, lambda result: (result.record.row.encoder, result.record.row.assign)):
        row = group[0].record.row
        how = {"argmax": "argmax (inside)", "kmeans": "k-means"}.get(row.assign, "")
        rows.append([_NAMES[row.encoder], how, *(_score_cell(group, name) for name in ("recall", "f1_mean"))])
    columns = [
        Column("Vectors", text=True),
        Column("Clusters", text=True),
        Column("Recall"),
        Column("Labelled F1"),
    ]
    note = (
        "Gold trees of at most 10 words without punctuation, from every split. Clusters are named by those "
        "trees' own labels. Quoted from the paper, for its own model and WSJ-10: the argmax has over 60% "
        "recall, and does less well than k-means."
    )
    return Table("", "The argmax of 25 codes in place of k-means, on max10", columns, [rows], [note])


def _points(results: Sequence[Result], ablation: str) -> list[dict[str, object]]:
    own = [
        r for r in results if r.ablation == ablation and r.record.ok and r.record.row.encoder not in BOUNDS
    ]
    own.sort(key=lambda result: getattr(result.model, ablation))
    facts = results[0].training
    kind = "With a codebook" if ablation == "codes" else "No codebook"
    title = f"{kind} (cell size {facts['size']}, {facts['steps']:,} steps)".replace(" steps", "\u00a0steps")
    if len({result.model.seed for result in own}) > 1:
        title += ". Shaded: the range over seeds"
    panel = {"panel": title, "x_axis": _CURVES[ablation], "y_axis": "Labelled F1 on dev, gold trees"}
    points = []
    for group in _grouped(own, lambda result: (result.record.row.encoder, getattr(result.model, ablation))):
        encoder, x = group[0].record.row.encoder, getattr(group[0].model, ablation)
        line = {"name": _NAMES[encoder], "style": list(_NAMES).index(encoder), "dashed": ablation == "layers"}
        scores = _scores(group, "f1_mean")
        point = {"x": x, "tick": str(x), "y": fmean(scores), "low": min(scores), "high": max(scores)}
        points.append({**panel, **line, **point})
    return points
