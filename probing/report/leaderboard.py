"""The suite's leaderboard: a line for each family, across the tasks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from statistics import fmean

from probing.records.schema import COSTS, QUICK, Record, Row
from probing.report import published
from probing.report.tidy import Line, Results, Standings
from probing.statistics.comparisons import kind
from probing.statistics.order import pool_order, row_order
from probing.statistics.selection import Family, family, sweep_setup
from probing.tasks import SUITE, task_named


def suite_records(results: Results) -> list[Record]:
    """All that a leaderboard needs of the suite's records: only the chosen variants keep their counts."""
    tested = _tested(results)
    setups = {where for one in tested.values() for where in (one.setup, _swept(one.setup))}
    chosen = {line["row"] for one in tested.values() for line in one.rivals}
    return [
        replace(record, details={}, counts=record.counts if record.row in chosen else [])
        for record in results.analysis.rows
        if record.row.setup in setups and kind(record.row) != "bound"
    ]


class Leaderboard:
    """A folder's own families, and the published ones where those were scored on the same data.

    Attributes:
        tasks: the comparison on test of each task that was asked for.
        lines: the families, those with the most tasks first, and then by their mean.
    """

    def __init__(self, results: Results) -> None:
        own = suite_records(results)
        others = published.beside(own)
        self._own = {family(record.row) for record in own if record.ok}
        self.is_mixed = bool(others)
        self._results = Results({record.row: record for record in (*own, *others)}.values())
        self.tasks = _tested(self._results)
        # For each family and task, the variants that have a dev score.
        self._tried: dict[Family, dict[str, list[Line]]] = defaultdict(lambda: defaultdict(list))
        for line in self._results.stored:
            if line["dev_score"] is not None:
                self._tried[family(line["row"])][line["task"]].append(line)
        members = {family(line["row"]): line for one in self.tasks.values() for line in one.lines}
        self.lines = sorted(map(self._line, members.values()), key=_rank)

    def depths(self, task: str) -> Iterator[Line]:
        """For each encoder and layer, the best line on dev, with the layer's `share` of the depth."""
        for rank, member in enumerate(line for line in self.lines if line["kind"] == "encoder"):
            tried = self._tried[family(member["row"])][task]
            single = sorted(
                (own for own in tried if own["layer"].isdecimal()), key=lambda own: own["dev_score"]
            )
            best = {int(own["layer"]): own for own in single}
            for layer in sorted(best) if len(best) > 1 else ():
                share = 100 * layer / (member["depth"] or max(best))
                yield Line(best[layer], rank=rank, share=share, source=member["source"])

    def poolings(self) -> Iterator[Line]:
        """For each pooling and task, its `loss` on dev against an encoder's best, averaged over encoders."""
        losses = defaultdict(list)
        for member in (line for line in self.lines if line["kind"] == "encoder"):
            for task, tried in self._tried[family(member["row"])].items():
                best = {
                    own["pool"]: own["dev_score"] for own in sorted(tried, key=lambda own: own["dev_score"])
                }
                for pool in best if len(best) > 1 and any(own["layer"] for own in tried) else ():
                    losses[pool, task].append(max(best.values()) - best[pool])
        for pool in sorted({pool for pool, _ in losses}, key=pool_order):
            for task in self.tasks:
                yield Line(
                    pool=pool, task=task, loss=fmean(own) if (own := losses.get((pool, task))) else None
                )

    def _line(self, member: Line) -> Line:
        name = family(member["row"])
        line = Line({column: member[column] for column in ("row", "encoder", "model", "name", "kind")})
        line["source"] = (
            "published" if self.is_mixed and name not in self._own and self._tried[name] else "own"
        )
        line["results"] = found = {task: own for task, one in self.tasks.items() if (own := one.of(member))}
        for task, own in ((task, own) for task, own in found.items() if own["ok"]):
            line |= {task: own["score"], f"{task}_top": "yes" * _is_top(self.tasks[task], own)}
            line |= {f"{task}_{column}": own[column] for column in ("ci_low", "ci_high", "pool", "layer")}
        scores = [own["score"] for own in found.values() if own["ok"]]
        line.update(mean=fmean(scores) if scores else None, tasks_run=len(scores))
        line["variants_not_run"] = sum(own["entry"].unfinished for own in found.values() if own["ok"])
        tried = [own for lines in self._tried[name].values() for own in lines]
        line["outdated"] = "yes" * any(own["outdated"] for own in (*found.values(), *tried))
        line["width"] = min((own["dim"] for own in tried if own["dim"]), default=None)
        for cost in COSTS:
            line[cost] = next(filter(None, (own["record"].provenance.get(cost) for own in tried)), None)
        return Line(line | self._advice(name, found))

    def _advice(self, name: Family, chosen: dict[str, Line]) -> dict[str, object]:
        """The variant with the best mean on dev, and what it loses against choosing for each task."""
        tried = {task: lines for task, lines in self._tried[name].items() if lines}
        by_variant = defaultdict(list)
        for line in (line for lines in tried.values() for line in lines):
            if line["layer"].isdecimal() or not line["layer"]:
                by_variant[line["subwords"], line["pool"], line["layer"]].append(line)
        whole = [lines for lines in by_variant.values() if len(lines) == len(tried)]
        if len(whole) < 2:
            return {}
        best = max(whole, key=lambda lines: (fmean(line["dev_score"] for line in lines), -lines[0]["dim"]))
        losses = {
            own["task"]: max(line["dev_score"] for line in tried[own["task"]]) - own["dev_score"]
            for own in best
        }
        advice = {f"best_{axis}": best[0][axis] for axis in ("subwords", "pool", "layer")}
        worst = max(losses, key=losses.__getitem__)
        advice |= {
            "best_dev_mean": fmean(own["dev_score"] for own in best),
            "dev_loss": fmean(losses.values()),
        }
        return advice | {"worst_task": worst, "worst_loss": losses[worst]}


@lru_cache(maxsize=1)
def leaderboard(results: Results) -> Leaderboard | None:
    """The leaderboard, if these results hold tasks of the suite. Several views ask for the same one."""
    return Leaderboard(results) if _tested(results) else None


def _swept(where: Row) -> Row:
    return sweep_setup(where.method, where.dataset, where.task)


def _tested(results: Results) -> dict[str, Standings]:
    """Each task's comparison on test: on its dataset, or else on the sample of it that `--quick` takes."""
    by_setup = {one.setup: one.answers[-1] for one in results.standings}
    for suffix in ("", QUICK):
        swept = (sweep_setup(task_named(task).method, data + suffix, task) for task, data in SUITE.items())
        setups = (replace(where, split=where.split and "test") for where in swept)
        if found := {where.task: by_setup[where] for where in setups if where in by_setup}:
            return found
    return {}


def _is_top(one: Standings, line: Line) -> bool:
    """Whether a line has the highest test score, or is not significantly below it."""
    top = max(one.rivals, key=lambda own: own["score"])
    gap = one.comparison.gap(line["record"], top["record"])
    return line is top or (gap is not None and gap.claim != "below")


def _rank(line: Line) -> tuple:
    return -line["tasks_run"], -(line["mean"] or 0), row_order(Row("", "", *family(line["row"])))
