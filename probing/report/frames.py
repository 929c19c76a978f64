"""The content of each CSV file, with text as it is and scores unrounded."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from statistics import fmean, stdev
from typing import Any

import pandas as pd

from probing.records.schema import PAPER_CLUSTERS, Record, Row
from probing.statistics.analysis import Analysis
from probing.statistics.breakdowns import LabelScore, LengthScore, label_scores, length_scores
from probing.statistics.comparisons import Gap, metric, score
from probing.statistics.selection import VARIANT_AXES, setup

Cells = dict[str, Any]

_PROBE = ("dataset", "task", "probe", *VARIANT_AXES, "projection")
_CLUSTER = (
    "dataset",
    "setting",
    "trees",
    "split",
    *VARIANT_AXES,
    "projection",
    "clusters",
    "binarize",
    "assign",
)
_SETUP = ("dataset", "method", "task", "probe", "projection", "setting", "trees", "split", "clusters")
_SETUP_REST = ("binarize", "assign")
_INTERVAL = ("ci_low", "ci_high")
_VERDICT = ("versus_best", "p_holm")
_SEEDS = ("seeds", "seed_mean", "seed_std", "seed_min", "seed_max")
_CLUSTER_SCORES = (
    "precision recall sentence_f1 sentence_f1_max one_to_one_f1 v_measure ami train_fit_f1 unlabelled_f1"
)

TEXT_COLUMNS = frozenset(
    {*_PROBE, *_CLUSTER, *_SETUP, "comparison", "kind", "metric", "status", "versus_best", "label", "verdict"}
    | {"other_encoder", "other_model", "text"}  # the last is of an export's index
) - {"clusters"}
_COUNTS = {"dim", "clusters", "seeds", "variants_tried", "gold", "predicted", "correct", "spans"}
_COUNTS |= {"min_words", "max_words"}


def probe_frame(records: Iterable[Record]) -> pd.DataFrame:
    """`probe.csv`: a row for each variant, dataset, task, probe and projection. Seeds are summed up in it."""
    return _probes(Analysis(records))


def cluster_frame(records: Iterable[Record]) -> pd.DataFrame:
    """`cluster.csv`: a row for each variant, dataset, setting, kind of tree and split."""
    return _clusterings(Analysis(records))


def all_frames(analysis: Analysis) -> dict[str, pd.DataFrame]:
    """Every CSV file's content, by its name."""
    return {
        "probe.csv": _probes(analysis),
        "cluster.csv": _clusterings(analysis),
        "summary.csv": _summary(analysis),
        "pairs.csv": _pairs(analysis),
        "per_label.csv": _breakdown(analysis, label_scores, LabelScore._fields),
        "by_length.csv": _breakdown(analysis, length_scores, LengthScore._fields),
    }


def comparison_name(where: Row) -> str:
    """One cell that tells a dataset's comparisons apart.

    >>> comparison_name(Row("probe", "wsj-sample", "", projection="pca-140", task="label", probe="linear"))
    'probe/label/linear/pca-140'
    """
    unusual = (
        where.projection != "none" and where.projection,
        where.clusters not in (0, PAPER_CLUSTERS) and f"k{where.clusters}",
        where.binarize != "right" and where.binarize,
        where.assign != "kmeans" and where.assign,
    )
    parts = (where.method, where.task, where.probe, where.setting, where.trees, where.split, *unusual)
    return "/".join(part for part in parts if part)


def _frame(rows: Iterable[Cells], columns: Sequence[str]) -> pd.DataFrame:
    """The types are stated, so that they are the same whichever rows there are."""
    rows = list(rows)
    frame = {}
    for name in columns:
        values = [row.get(name) for row in rows]
        if name in TEXT_COLUMNS:
            frame[name] = pd.Series([value or "" for value in values], dtype=str)
        else:
            frame[name] = pd.Series(values, dtype="Int64" if name in _COUNTS else float)
    return pd.DataFrame(frame)


def _axes(row: Row) -> Cells:
    return {**vars(row), "clusters": row.clusters or None}


def _cells(analysis: Analysis, record: Record) -> Cells:
    cells = {**_axes(record.row), **record.scores, "dim": record.dim, "status": record.status}
    cells.update(zip(_INTERVAL, analysis.intervals.get(record.row, ()), strict=False))
    cells["selectivity"] = analysis.selectivity(record)
    seeds = record.seed_scores or analysis.seed_scores(record)
    cells["seeds"] = len(seeds) or None
    if len(seeds) > 1:
        spread = record.scores.get("f1_std", stdev(seeds))
        cells.update(seed_mean=fmean(seeds), seed_std=spread, seed_min=min(seeds), seed_max=max(seeds))
    return cells


def _verdict(is_best: bool, gap: Gap | None) -> Cells:
    if is_best:
        return {"versus_best": "best"}
    return {"versus_best": gap.verdict, "p_holm": gap.p_holm} if gap else {}


def _variants(analysis: Analysis, method: str) -> Iterator[Cells]:
    for record in analysis.rows:
        if record.row.method == method:
            cells = _cells(analysis, record)
            if (comparison := analysis.comparisons.get(setup(record.row))) and comparison.best:
                cells |= _verdict(comparison.best.row == record.row, comparison.variant_gaps.get(record.row))
            yield cells


def _probes(analysis: Analysis) -> pd.DataFrame:
    scores = ("dev_accuracy", "test_accuracy", "test_macro_f1")
    extras = ("selectivity", "codelength_kbits", "compression", "strength")
    columns = (*_PROBE, "dim", "status", *scores, *_INTERVAL, *_VERDICT, *_SEEDS, *extras)
    return _frame(_variants(analysis, "probe"), columns)


def _clusterings(analysis: Analysis) -> pd.DataFrame:
    scores = ("f1_mean", "f1_std", "f1_max", *_INTERVAL, *_VERDICT, "seeds", *_CLUSTER_SCORES.split())
    return _frame(_variants(analysis, "cluster"), (*_CLUSTER, "dim", "status", *scores))


def _summary(analysis: Analysis) -> pd.DataFrame:
    rows = []
    for where, comparison in analysis.comparisons.items():
        best = comparison.best
        for entry in comparison.entries:
            cells = _cells(analysis, entry.record)
            cells |= {axis: _axes(where)[axis] for axis in (*_SETUP, *_SETUP_REST)}
            cells |= {"comparison": comparison_name(where), "kind": entry.kind, "metric": metric(where)}
            cells |= {"score": score(entry.record), "median": entry.median}
            cells |= {"dev_score": entry.dev, "dev_median": entry.dev_median}
            cells["variants_tried"] = int(entry.record.ok) if entry.kind == "bound" else entry.variants_tried
            if where.probe == "mdl":  # the interval is of accuracy, and the score is not
                cells |= dict.fromkeys(_INTERVAL)
            rows.append(cells | (_verdict(entry is best, comparison.gap(entry, best)) if best else {}))
    first = ("dataset", "comparison", *VARIANT_AXES, "dim", "kind", "status", "variants_tried", "metric")
    scores = ("score", *_INTERVAL, "median", "dev_score", "dev_median", *_VERDICT, *_SEEDS, "selectivity")
    return _frame(rows, (*first, *scores, *_SETUP[1:], *_SETUP_REST))


def _pairs(analysis: Analysis) -> pd.DataFrame:
    rows = (
        {
            **_axes(gap.first.row),
            "comparison": comparison_name(where),
            "other_encoder": gap.second.row.encoder,
            "other_model": gap.second.row.model,
            "difference": gap.difference,
            "p": gap.p,
            "p_holm": gap.p_holm,
            "verdict": gap.verdict,
        }
        for where, comparison in analysis.comparisons.items()
        for gap in comparison.pairs
    )
    who = ("dataset", "comparison", "encoder", "model", "other_encoder", "other_model")
    return _frame(rows, (*who, "difference", "p", "p_holm", "verdict"))


def _breakdown(
    analysis: Analysis, parts: Callable[[Record], Sequence[Any]], columns: Sequence[str]
) -> pd.DataFrame:
    probes = (record for record in analysis.rows if record.row.method == "probe")
    rows = ({**vars(record.row), **part._asdict()} for record in probes for part in parts(record))
    return _frame(rows, (*_PROBE, *columns))
