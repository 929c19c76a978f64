"""The CSV files: their columns, text that pandas and spreadsheets open as it is, and the way back."""

from __future__ import annotations

import os
from collections import UserString
from collections.abc import Iterable, Iterator
from dataclasses import fields, replace
from itertools import chain
from statistics import fmean

import pandas as pd

from baselines.errors import UserError, newer_format
from probing.corpora.csv_output import csv_text
from probing.methods.table import METHODS
from probing.records.formats import migrated_model
from probing.records.schema import OK, PAPER_CLUSTERS, Record, Row
from probing.report.analyses import label_scores, length_scores
from probing.report.answer import datasets
from probing.report.leaderboard import leaderboard
from probing.report.table import Cells
from probing.report.wording import joined
from probing.statistics.comparisons import Comparison, Entry, Results
from probing.statistics.inference import training_scores
from probing.statistics.selection import FamilyKey, variant
from probing.tasks import SUITE

FORMAT_VERSION = 1
_SMALL_NUMBERS = {"p", "p_holm", "strength"}

# The columns of each file. New ones go at the end.
_VARIANT = "encoder model subwords pool layer"
_PROBE = f"dataset task probe {_VARIANT} projection"
_TESTS = "ci_low ci_high versus_best p_holm"
_SEEDS = "seeds seed_mean seed_sd seed_min seed_max"
_SETUP = " ".join(field.name for field in fields(Row) if field.name != "replicate")
# How a method's file begins. The method's other axes and scores follow.
_FIRST = {
    "probe": f"{_PROBE} dim status dev_accuracy test_accuracy test_macro_f1 {_TESTS} {_SEEDS} selectivity",
    "cluster": f"dataset setting trees split {_VARIANT} projection clusters binarize assign dim status "
    f"f1_mean f1_std f1_max {_TESTS} seeds",
}
_SUMMARY = (
    f"dataset comparison {_VARIANT} dim kind status variants_tried metric score ci_low ci_high median "
    f"dev_score dev_median versus_best p_holm {_SEEDS} selectivity method task probe projection "
    f"{_SETUP} outdated grid test_macro_f1 pool_median training_min training_max training_seeds"
)
_SCORES = (
    f"dataset task method {_VARIANT} status metric dev_score test_score ci_low ci_high dim {_SETUP} outdated"
)
_PAIRS = "dataset comparison encoder model other_encoder other_model difference p p_holm verdict"
_PAIRS += " grid training_seeds"
_PER_LABEL = f"{_PROBE} label gold predicted correct precision recall f1 outdated folds"
_BY_LENGTH = f"{_PROBE} min_words max_words spans correct accuracy outdated folds"
_OF_TASKS = " ".join(f"{task}_{column}" for task in SUITE for column in ("top", "pool", "layer"))
_LEADERBOARD = (
    f"encoder model mean tasks_run {' '.join(SUITE)} name kind source outdated parameters width "
    "words_per_second best_subwords best_pool best_layer best_dev_mean dev_loss "
    f"{' '.join(f'{task}_ci_low {task}_ci_high' for task in SUITE)} {_OF_TASKS} variants_not_run"
    " mean_of_all"
)
_HEADLINE = "score ci_low ci_high paper_grid_score", "metric subwords pool layer comparison"  # of each method
# `text` is a column of an export's index.
TEXT_COLUMNS = frozenset(
    f"{_SETUP} comparison kind metric status versus_best label verdict other_encoder other_model outdated "
    f"grid training_seeds name source best_subwords best_pool best_layer {_OF_TASKS} text in_answer".split()
    + [f"{method}_{column}" for method in METHODS for column in _HEADLINE[1].split()]
) - {"clusters", "folds"}
_COUNTS = "dim clusters seeds variants_tried gold predicted correct spans min_words max_words"
_COUNTS += " tasks_run parameters width folds variants_not_run"


def to_csv(frame: pd.DataFrame) -> str:
    """A result table's text, with its numbers rounded and its format's version."""
    columns = []
    for name, column in frame.items():
        values = column.tolist()
        if pd.api.types.is_numeric_dtype(column):
            style = "d" if column.dtype == "Int64" else ".3g" if name in _SMALL_NUMBERS else ".2f"
            pairs = zip(values, column.isna().tolist(), strict=True)
            # A UserString is no `str`, so a minus sign gets no guard.
            values = [None if gap else UserString(format(value, style)) for value, gap in pairs]
        columns.append(values)
    return csv_text([*frame.columns, "format"], zip(*columns, [FORMAT_VERSION] * len(frame), strict=True))


def read_csv(path: str | os.PathLike[str]) -> pd.DataFrame:
    """Read one of our CSV files, with every text cell exactly as it was: `NA`, `=1+1`, `007` or empty."""
    try:
        frame = pd.read_csv(
            path, dtype=dict.fromkeys(TEXT_COLUMNS, str), keep_default_na=False, na_values=[""]
        )
    except (pd.errors.ParserError, pd.errors.EmptyDataError, UnicodeError) as error:
        raise UserError(
            f"{path} is not comma-separated UTF-8 ({error}); `probing.tables` writes it anew"
        ) from None
    if "format" not in frame or (len(frame) and not pd.api.types.is_integer_dtype(frame["format"])):
        raise UserError(
            f"{path} has no whole `format` column, so it is cut short or not comma-separated; "
            "`probing.tables` writes it anew"
        )
    if (frame["format"] > FORMAT_VERSION).any():
        raise newer_format(path, frame["format"].max())
    for name in TEXT_COLUMNS.intersection(frame):
        frame[name] = frame[name].fillna("").str.removeprefix("'")
    return _migrated(frame.drop(columns="format"))


def _migrated(frame: pd.DataFrame) -> pd.DataFrame:
    """A table of any release, with today's names for its models."""
    for encoder, model in ("encoder", "model"), ("other_encoder", "other_model"):
        if len(frame) and encoder in frame and model in frame:
            frame[model] = list(map(migrated_model, frame[encoder], frame[model]))
    return frame


def all_frames(results: Results) -> dict[str, pd.DataFrame]:
    """The content of every CSV file that has a row, by its name. Text is as it is, and scores unrounded."""
    comparisons = [grid for comparison in results.comparisons.values() for grid in comparison.grids]
    labels = (_axes(e) | scores._asdict() for e in results.rows for scores in label_scores(e.record))
    lengths = (_axes(e) | scores._asdict() for e in results.rows for scores in length_scores(e.record))
    standings = board.standings if (board := leaderboard(results)) else []
    more = "".join(f" {t} {t}_ci_low {t}_ci_high" for t in (board.tasks if board else ()) if t not in SUITE)
    frames = {method: method_frame(method, results) for method in METHODS} | {
        "headline": _headline_frame(results),
        "leaderboard": _frame((standing.columns() for standing in standings), _LEADERBOARD + more),
        "scores": _frame(_scores(results), _SCORES),
        "summary": _frame(chain.from_iterable(map(_summary, comparisons)), _SUMMARY),
        "pairs": _frame(chain.from_iterable(map(_pairs, comparisons)), _PAIRS),
        "per_label": _frame(labels, _PER_LABEL),
        "by_length": _frame(lengths, _BY_LENGTH),
    }
    return {f"{name}.csv": frame for name, frame in frames.items() if len(frame)}


def method_frame(method: str, records: Iterable[Record] | Results) -> pd.DataFrame:
    """`METHOD.csv`: a row for each variant and setup. Repeats with other seeds are summed up in it."""
    results = records if isinstance(records, Results) else Results(records)
    entries = [entry for entry in results.rows if entry.row.method == method]
    rows = [*map(_cells, entries)]
    for entry, cells in zip(entries, rows, strict=True):
        if comparison := results.comparisons.get(entry.row.setup):
            gap = comparison.widest.variant_gaps.get(entry.row)
            cells.update(versus_best=comparison.widest.verdict(entry), p_holm=gap and gap.p_holm)
    axes, scores = METHODS[method].axes, METHODS[method].scores
    first = _FIRST.get(method, f"dataset {' '.join(axes)} {_VARIANT} projection dim status {_TESTS}")
    of_tasks = {name for entry in entries for name in entry.scores if name.startswith(("dev_", "test_"))}
    return _frame(rows, " ".join([first, *scores, *axes, "seed_sd", "outdated", *sorted(of_tasks)]))


def _frame(rows: Iterable[Cells], columns: str) -> pd.DataFrame:
    """These columns of the rows. Their types are the same whichever rows there are."""
    rows, series = list(rows), {}
    for name in columns.split():
        if name in TEXT_COLUMNS or any(isinstance(row.get(name), str) for row in rows):
            series[name] = pd.Series([row.get(name) or "" for row in rows], dtype=str)
        else:
            kind = "Int64" if name in _COUNTS.split() else float
            series[name] = pd.Series([row.get(name) for row in rows], dtype=kind)
    return pd.DataFrame(series)


def _axes(entry: Entry) -> Cells:
    return vars(entry.row) | {"clusters": entry.row.clusters or None, "outdated": "yes" * entry.outdated}


def _cells(entry: Entry) -> Cells:
    """An entry's axes, scores, interval and spread over seeds."""
    seeds, trained, cells = entry.seeds, training_scores(entry.row), _axes(entry) | entry.scores
    cells.update(dim=entry.record.dim, status=entry.record.status, selectivity=entry.selectivity)
    cells.update(zip(("ci_low", "ci_high"), entry.interval or (), strict=False), seeds=len(seeds) or None)
    if len(seeds) > 1:
        cells.update(seed_mean=fmean(seeds), seed_sd=entry.seed_sd, seed_min=min(seeds), seed_max=max(seeds))
    if len(trained) > 1:
        cells.update(training_min=min(trained), training_max=max(trained))
    return cells


def _scores(results: Results) -> Iterator[Cells]:
    """Each task's own metric. A row on dev alone is merged into the same row on test."""
    entries = {entry.row: entry for entry in results.rows}
    for row, entry in entries.items():
        dev = entries.get(replace(row, split="dev"), entry)
        cells = _cells(entry) | {"task": row.task or METHODS[row.method].task, "metric": entry.record.metric}
        cells.update(dev_score=dev.record.dev, outdated="yes" * (entry.outdated or dev.outdated))
        if row.split != "dev":
            yield cells | {"test_score": entry.record.score}
        elif replace(row, split="test") not in entries:
            yield cells | {"ci_low": None, "ci_high": None}


def _headline_frame(results: Results) -> pd.DataFrame:
    """A row for each family, with its score in each method's main comparison. The answer's come first."""
    rows: dict[tuple[str, FamilyKey], Cells] = {}
    asked = [(data, c) for data in datasets(results) for stem, c in data.asked.items() if stem in METHODS]
    for data, comparison in asked:
        for entry, summary in zip(comparison.entries, _summary(comparison), strict=True):
            cells = rows.setdefault((data.name, entry.family), summary | {"name": entry.name})
            cells |= {key: summary[key] for key in ("status", "outdated") if summary[key] in (OK, "yes")}
            cells["in_answer"] = "yes" * (entry.family in data.principals)
            summary["paper_grid_score"] = (narrow := comparison.in_paper_grid(entry)) and narrow.score
            cells |= {f"{entry.row.method}_{column}": value for column, value in summary.items()}
    methods = dict.fromkeys(comparison.setup.method for _, comparison in asked)
    scores, texts = (" ".join(f"{m}_{name}" for m in methods for name in part.split()) for part in _HEADLINE)
    ordered = sorted(rows.values(), key=lambda c: (c["dataset"], not c["in_answer"], c["status"] != OK))
    return _frame(ordered, f"dataset name {scores} in_answer kind encoder model {texts} status outdated")


def _summary(comparison: Comparison) -> Iterator[Cells]:
    setup, metric = comparison.setup, comparison.measure.column
    for entry in comparison.entries:
        cells = _cells(entry) | vars(setup) | variant(entry.row) | {"clusters": setup.clusters or None}
        cells.update(comparison=comparison_name(setup), grid=comparison.grid, metric=metric)
        cells.update(kind=entry.kind, score=entry.score, variants_tried=entry.variants_tried)
        cells.update(median=entry.median, pool_median=entry.pool_median, dev_median=entry.dev_median)
        cells.update(dev_score=entry.choice.on_dev and entry.choice.on_dev.dev)
        cells["ci_low"], cells["ci_high"] = comparison.interval(entry) or (None, None)
        if gap := comparison.gap(entry, comparison.best):
            cells.update(versus_best=gap.verdict, p_holm=gap.p_holm, training_seeds=gap.training_seeds)
        yield cells | {"versus_best": "best"} if entry is comparison.best else cells


def _pairs(comparison: Comparison) -> Iterator[Cells]:
    for gap in comparison.pairs:
        cells = vars(gap.first.row) | gap._asdict() | {"comparison": comparison_name(comparison.setup)}
        cells.update(other_encoder=gap.second.row.encoder, other_model=gap.second.row.model)
        cells.update(difference=gap.difference, verdict=gap.verdict, training_seeds=gap.training_seeds)
        yield cells | {"grid": comparison.grid}


def comparison_name(setup: Row) -> str:
    """One cell that tells a dataset's comparisons apart.

    >>> comparison_name(Row("probe", "wsj-sample", "", projection="pca-140", task="label", probe="linear"))
    'probe/label/linear/pca-140'
    """
    unusual = (
        setup.projection != "none" and setup.projection,
        setup.clusters not in (0, PAPER_CLUSTERS) and f"k{setup.clusters}",
        setup.binarize != "right" and setup.binarize,
        setup.assign != "kmeans" and setup.assign,
        setup.scaling != "none" and setup.scaling,
        setup.folds and f"folds{setup.folds}",
    )
    usual = setup.method, setup.task, setup.probe, setup.setting, setup.trees, setup.split
    return joined(*usual, *unusual, by="/")
