"""The suite's leaderboard: a line for each family across the tasks, beside those published in the package."""

from __future__ import annotations

import gzip
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from statistics import fmean
from typing import Any

from baselines.runtime.files import write_atomically
from probing.records.formats import from_content, to_content
from probing.records.schema import COSTS, FORMAT_VERSION, QUICK, Record, Row
from probing.report.table import Blocks, Cells, Yours, figure, table
from probing.report.wording import (
    TOO_SMALL,
    bold,
    caveats,
    count,
    heading,
    joined,
    listing,
    number,
    setup_title,
    slug,
)
from probing.statistics.comparisons import Comparison, Entry, Results, kind
from probing.statistics.selection import FamilyKey, family, grouped, pool_order, row_order, sweep_setup
from probing.status import status
from probing.tasks import OWN_DATA, SUITE, TASKS, task_named

PUBLISHED = Path(__file__).with_name("published.json.gz")


def suite_records(results: Results) -> list[Record]:
    """All that a leaderboard needs of the suite's records: only the chosen variants keep their counts."""
    tested = _tested(results).values()
    setups = {comparison.setup for comparison in tested}
    setups |= {sweep_setup(setup.method, setup.dataset, setup.task) for setup in setups}
    chosen = {entry.row for comparison in tested for entry in comparison.scored}
    return [
        replace(entry.record, details={}, counts=entry.record.counts if entry.row in chosen else [])
        for entry in results.rows
        if entry.row.setup in setups and entry.kind != "bound"
    ]


def _tested(results: Results) -> dict[str, Comparison]:
    """Each column's comparison on test: on its dataset, or else on the sample of it that `--quick` takes."""
    users = [setup for setup in results.comparisons if setup.task in TASKS and is_own(setup)]
    for suffix in ("", QUICK):
        asked = [(task, data + suffix) for task, data in SUITE.items()]
        asked += [(row.task, row.dataset) for row in users if row.dataset.endswith(QUICK) == bool(suffix)]
        swept = (sweep_setup(task_named(task).method, data, task) for task, data in asked)
        setups = (replace(setup, split=setup.split and "test") for setup in swept)
        if found := [results.comparisons[setup].widest for setup in setups if setup in results.comparisons]:
            return {_column(comparison.setup): comparison for comparison in found}
    return {}


def is_own(row: Row) -> bool:
    """Whether a row is of a user's dataset that was run with the suite."""
    return row.dataset.startswith(OWN_DATA)


def _column(row: Row) -> str:
    """What a leaderboard's files call a row's task. A user's dataset `my-terms` is `own_my_terms`."""
    return "own_" + slug(row.dataset.removeprefix(OWN_DATA)).replace("-", "_") if is_own(row) else row.task


def write_published(records: Sequence[Record]) -> None:
    """Replace the package's records with those of these that have a current result."""
    current = [record for record in records if status(record) == "current" and not is_own(record.row)]
    revisions = {record.row.task: task_named(record.row.task).revision for record in current}
    content = {"format": FORMAT_VERSION, "tasks": revisions, "records": [*map(to_content, current)]}
    write_atomically(PUBLISHED, gzip.compress(json.dumps(content, sort_keys=True).encode(), mtime=0))


def _published_beside(done: Sequence[Record]) -> list[Record]:
    """The published records that can be compared with the finished records `done`, of other families.

    They must have the same data, metric and version of the task, and be of today's algorithms.
    """
    if not done or not PUBLISHED.exists():
        return []
    content = json.loads(gzip.decompress(PUBLISHED.read_bytes()))
    by_task = grouped(done, lambda record: _column(record.row))
    protocols = {task: set(map(_protocol, group)) for task, group in by_task.items()}
    present = {family(record.row) for record in done}
    records = [from_content(stored, content["format"]) for stored in content["records"]]
    # One record of each family has its cost, and that record's task may not be among those of `done`.
    costs: dict[FamilyKey, Any] = defaultdict(dict)
    for record in records:
        costs[family(record.row)] |= {key: value for key, value in record.provenance.items() if key in COSTS}
    return [
        replace(record, provenance=costs[family(record.row)] | record.provenance)
        for record in records
        if protocols.get(task := record.row.task) == {_protocol(record)}
        and content["tasks"][task] == task_named(task).revision
        and status(record) == "current"
        and family(record.row) not in present
    ]


def _protocol(record: Record) -> tuple[object, ...]:
    data = record.row.dataset, record.provenance.get("data_hash")
    return data, record.metric, record.versions.get("method")


def _dev(entry: Entry) -> float:
    return entry.record.dev or 0


class Standing:
    """One family's line of the leaderboard.

    Attributes:
        source: `own`, or `published` for scores that come with the package.
        chosen: for each task that ran, the variant that dev chose.
        averaged: those of these tasks that are in `mean`.
        mean_of_all: over all the leaderboard's tasks, if it ran them all and `mean` leaves some out.
        tried: for each task, the variants that have a dev score.
        top: the tasks on which it has the highest test score, or is not significantly below it.
        advised: for each task, the one variant with the best mean on dev; empty if there is no choice.
        losses: for each task, the points that the advised variant loses on dev against the task's best.
    """

    def __init__(self, board: Leaderboard, key: FamilyKey, tried: Sequence[Entry]) -> None:
        self.family, self.name = key, board.results.names[key]
        self.source = "published" if key in board.published else "own"
        self.chosen = {task: e for task, c in board.tasks.items() for e in c.scored if e.family == key}
        self.tried = grouped(tried, lambda entry: _column(entry.row))
        self.kind = kind(Row("", "", *key))
        self.top = {task for task, entry in self.chosen.items() if _is_top(board.tasks[task], entry)}
        scores = {task: entry.score or 0 for task, entry in self.chosen.items()}
        self.averaged = [task for task in board.averaged if task in scores]
        self.mean = fmean(scores[task] for task in self.averaged) if self.averaged else None
        has_more = len(self.averaged) < len(scores) == len(board.tasks)
        self.mean_of_all = fmean(scores.values()) if has_more else None
        self.unfinished = sum(entry.choice.unfinished for entry in self.chosen.values())
        self.outdated = any(entry.outdated for entry in (*self.chosen.values(), *tried))
        self.is_yours = bool(board.published) and key not in board.published
        self.width = min((entry.record.dim for entry in tried if entry.record.dim), default=None)
        # Each run times the model on its own first dataset, so the earliest task's timing is comparable.
        facts: list[Any] = [e.record.provenance for task in board.tasks for e in self.tried.get(task, ())]
        self.costs = {cost: next((fact[cost] for fact in facts if fact.get(cost)), None) for cost in COSTS}

        single = (entry for entry in tried if entry.row.layer.isdecimal() or not entry.row.layer)
        by_variant = grouped(single, lambda entry: (entry.row.subwords, entry.row.pool, entry.row.layer))
        whole = [group for group in by_variant.values() if len(group) == len(self.tried)]
        whole.sort(key=lambda group: (-fmean(map(_dev, group)), group[0].record.dim))
        self.advised = whole[0] if len(whole) > 1 else []
        advised = {_column(entry.row): _dev(entry) for entry in self.advised}
        self.losses = {task: max(map(_dev, self.tried[task])) - dev for task, dev in advised.items()}

    def label(self, task: str = "") -> str:
        """Its name, marked if it is the user's, or if its rows are outdated: any, or those of one task."""
        outdated = any(entry.outdated for entry in self.tried[task]) if task else self.outdated
        name = joined(self.name, outdated and "§")
        return Yours(name) if self.is_yours else name

    def columns(self) -> dict[str, Any]:
        """Its row of `leaderboard.csv`."""
        cells = dict(zip(("encoder", "model"), self.family, strict=True)) | self.costs
        cells.update(name=self.name, kind=self.kind, source=self.source, mean=self.mean)
        cells.update(tasks_run=len(self.averaged), variants_not_run=self.unfinished, width=self.width)
        cells.update(outdated="yes" * self.outdated, mean_of_all=self.mean_of_all)
        for task, entry in self.chosen.items():
            cells |= {task: entry.score, f"{task}_top": "yes" * (task in self.top)}
            cells |= {f"{task}_pool": entry.row.pool, f"{task}_layer": entry.row.layer}
            cells |= zip((f"{task}_ci_low", f"{task}_ci_high"), entry.interval or (), strict=False)
        if self.advised:
            row = self.advised[0].row
            cells.update(best_subwords=row.subwords, best_pool=row.pool, best_layer=row.layer)
            cells.update(best_dev_mean=fmean(map(_dev, self.advised)), dev_loss=fmean(self.losses.values()))
        return cells


def _is_top(comparison: Comparison, entry: Entry) -> bool:
    top = max(comparison.scored, key=lambda entry: entry.score or 0)
    gap = comparison.gap(entry, top)
    return entry is top or (gap is not None and gap.claim != "below")


class Leaderboard:
    """A folder's families, ranked with the `published` ones that were scored on the same data.

    Attributes:
        tasks: the comparison on test of each task that was asked for.
        titles: each task's, for people.
        averaged: the tasks of the mean that ranks the families. It leaves out a user's own datasets and the
            tasks that the published families lack, unless those are all there is.
        standings: those with the most of these tasks first, and then by their mean.
    """

    def __init__(self, results: Results) -> None:
        records = suite_records(results)
        others = _published_beside([record for record in records if record.ok])
        self.published = {family(record.row) for record in others}
        self.results = Results({record.row: record for record in (*records, *others)}.values(), results.shown)
        self.tasks = _tested(self.results)
        setups = {task: comparison.setup for task, comparison in self.tasks.items()}
        self.titles = {
            task: f"Own: {s.dataset.removeprefix(OWN_DATA)}" if is_own(s) else heading(task)
            for task, s in setups.items()
        }
        common = {record.row.task for record in others} or SUITE
        self.averaged = [task for task in self.tasks if task in common] or list(self.tasks)
        tried = grouped((e for e in self.results.entries if e.record.dev is not None), lambda e: e.family)
        keys = {entry.family for comparison in self.tasks.values() for entry in comparison.entries}
        self.standings = [Standing(self, key, tried.get(key, [])) for key in keys]
        self.standings.sort(
            key=lambda s: (-len(s.averaged), -(s.mean or 0), row_order(Row("", "", *s.family)))
        )


@lru_cache(maxsize=1)
def leaderboard(results: Results) -> Leaderboard | None:
    """The leaderboard, if these results hold tasks of the suite. Several views ask for the same one."""
    return Leaderboard(results) if _tested(results) else None


def standings(board: Leaderboard) -> Blocks:
    """The leader, the table of test scores, and the variants behind them."""
    ranked = [standing for standing in board.standings if standing.chosen]
    if ranked and (first := ranked[0]).averaged:
        rivals = [standing for standing in ranked[1:] if standing.averaged == first.averaged]
        mean = f"{number(first.mean)} over {count(len(first.averaged), 'task')}"
        mean += ", of the models that ran the same ones." if 0 < len(rivals) < len(ranked) - 1 else "."
        lead = f"the highest mean test score, {mean} Differences between means are not tested."
        yield f"{first.label()} has {lead if rivals else f'a mean test score of {mean}'}"
    if any(comparison.setup.dataset.endswith(QUICK) for comparison in board.tasks.values()):
        yield TOO_SMALL
    rows = [_scores_row(standing, board) for standing in board.standings]
    metrics = (
        f"{board.titles[task]}: {c.measure.title} on {c.setup.dataset}" for task, c in board.tasks.items()
    )
    entries = [entry for comparison in board.tasks.values() for entry in comparison.entries]
    title = "Test scores on the suite, of the variant that dev chose for each task"
    notes = "; ".join(metrics) + ".", joined(*_legend(board, ranked)), *caveats(entries)
    yield table("leaderboard", title, rows, *notes, sortable=True)

    rows = [
        _advice_row(s, board) for s in ranked if s.kind == "encoder" and s.advised and s.advised[0].row.pool
    ]
    title = "One layer and pooling for all tasks: the best mean on dev"
    note = "Loss: the points lost on dev against choosing the layer and pooling for each task."
    yield table("leaderboard_advice", title, rows, note, text=["Pooling", "Largest loss on"])

    rows = [_variants_row(s, board) for s in ranked if any(entry.row.pool for entry in s.chosen.values())]
    title = "The pooling and layer that dev chose for each task"
    yield table("leaderboard_variants", title, rows, text=[*board.titles.values()])


def _scores_row(standing: Standing, board: Leaderboard) -> Cells:
    done, parameters = len(standing.averaged), standing.costs["parameters"]
    cells: Cells = {"Model": standing.label(), "Mean": number(standing.mean)}
    cells["Tasks"] = 0 < done < len(board.averaged) and count(done)
    cells["Mean of all"] = number(standing.mean_of_all)
    cells |= dict.fromkeys(board.titles.values(), "not run")
    for task, entry in standing.chosen.items():
        margin = f" ±{(entry.interval[1] - entry.interval[0]) / 2:.1f}" if entry.interval else ""
        is_top = len(board.tasks[task].scored) > 1 and task in standing.top
        cells[board.titles[task]] = bold(number(entry.score) + margin + "*" * is_top, is_top)
    cells |= {"Params (M)": parameters and number(parameters / 1e6), "Width": joined(standing.width)}
    return cells | {"Words/s": number(standing.costs["words_per_second"], 0)}


def _legend(board: Leaderboard, ranked: Sequence[Standing]) -> Iterator[str]:
    if len(ranked) > 1:
        yield "* The highest, or not significantly below it (paired tests, Holm-corrected, 5% level;"
        yield "between DIORA checkpoints, over training seeds too)."
    yield "±: half the width of the 95% interval."
    if "coreference" in board.tasks:
        yield "Coreference has five test books, and its interval does not cover other books."
    if left_out := [title for task, title in board.titles.items() if task not in board.averaged]:
        yield f"The mean and the order leave out {listing(left_out)}, which the published models lack."
        yield "Mean of all is over every task." * any(standing.mean_of_all is not None for standing in ranked)
    if any(0 < len(standing.averaged) < len(board.averaged) for standing in ranked):
        yield "Tasks: the mean is over this many, and cannot be compared with a mean over other tasks."
    for standing in (standing for standing in ranked if standing.unfinished):
        more = count(standing.unfinished, "more variant")
        yield f"Not run: {more} of {standing.name}, so its scores may change."
    yield "Width: of the narrowest variant. Words/s: measured in the run that scored the model."
    if published := [standing.name for standing in board.standings if standing.source == "published"]:
        yield f"The scores of {listing(published)} come with phrase-probe: they are of the same data,"
        yield "and were timed on another machine."


def _advice_row(standing: Standing, board: Leaderboard) -> Cells:
    row, (worst, loss) = standing.advised[0].row, max(standing.losses.items(), key=lambda item: item[1])
    cells: Cells = {"Model": standing.label(), "Layer": row.layer, "Pooling": row.pool}
    cells["Mean on dev"] = number(fmean(map(_dev, standing.advised)))
    cells["Mean loss"] = number(fmean(standing.losses.values()))
    cells["Largest loss"] = number(loss)
    return cells | {"Largest loss on": loss and (worst if worst in SUITE else board.titles.get(worst))}


def _variants_row(standing: Standing, board: Leaderboard) -> Cells:
    cells: Cells = {"Model": standing.label()} | dict.fromkeys(board.titles.values())
    for task, entry in standing.chosen.items():
        cells[board.titles[task]] = joined(entry.row.pool, entry.row.layer, by=", ")
    return cells


def depth_and_pooling(board: Leaderboard) -> Blocks:
    """What each pooling loses on each task, and each task's dev score against the depth of the layer."""
    encoders = [standing for standing in board.standings if standing.kind == "encoder"]
    shortfalls = defaultdict(list)
    for task, tried in (item for standing in encoders for item in standing.tried.items()):
        best = {pool: max(map(_dev, group)) for pool, group in grouped(tried, lambda e: e.row.pool).items()}
        for pool in best if len(best) > 1 and any(entry.row.layer for entry in tried) else ():
            shortfalls[pool, task].append(best[pool] - max(best.values()))
    points = [
        {"x": title, "y": pool, "value": fmean(gaps) if (gaps := shortfalls.get((pool, task))) else None}
        for pool in sorted({pool for pool, _ in shortfalls}, key=pool_order)
        for task, title in board.titles.items()
    ]
    caption = (
        "Each pooling at its best layer, minus the model's best variant on dev, averaged over the models "
        "with layers. 0 means that the pooling is best for every model. A dash marks a pooling that was not "
        "tried on the task."
    )
    look = {"panel": "Pooling against task", "key": "dev score minus the best"}
    yield figure("leaderboard_poolings", "heat", points, caption, **look)

    for task, comparison in board.tasks.items():
        points = []
        for rank, standing in enumerate(encoders):
            single = (entry for entry in standing.tried.get(task, []) if entry.row.layer.isdecimal())
            by_layer = grouped(single, lambda entry: int(entry.row.layer))
            for layer, group in sorted(by_layer.items()) if len(by_layer) > 1 else ():
                share = 100 * layer / (standing.costs["depth"] or max(by_layer))
                score = max(map(_dev, group))
                points.append({"name": standing.label(task), "style": rank, "x": share, "y": score})
        caption = "each layer's best pooling on dev, against its share of the model's depth."
        panel = setup_title(replace(comparison.setup, split=comparison.setup.split and "dev"))
        look = {"panel": panel, "x_axis": "relative depth (%)", "y_axis": f"dev {comparison.measure.title}"}
        name = f"leaderboard_depth_{task}"
        yield figure(name, "curves", points, f"{board.titles[task]}: {caption}", linear=True, **look)
