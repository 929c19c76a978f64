"""Computes and stores a run's rows. The command line and `evaluate` both enter through `execute`."""

from __future__ import annotations

import errno
import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from pathlib import Path
from statistics import median

from baselines.backbone import Backbone
from baselines.encoder import PhraseEncoder, Sentences, checked_vectors
from baselines.errors import Inapplicable, Unavailable
from baselines.runtime.devices import arithmetic, is_out_of_memory, return_freed_memory
from baselines.runtime.progress import RunBar
from probing.encoders.families import family_name
from probing.methods import Outcome
from probing.methods.table import current_versions
from probing.records.schema import NOT_RUN, OK, Provenance, Record, Row
from probing.records.store import Store
from probing.report import write_all
from probing.report.wording import count
from probing.statistics.selection import family
from probing.status import status
from probing.sweep.config import RunConfig, variant_of
from probing.sweep.estimate import Estimate, Needs, estimate
from probing.sweep.plans import Plan, plan
from probing.sweep.schedule import Batch, Job, Sweep, check_disk, now, task_for
from probing.vectors import Group
from probing.vectors.matrix import VectorCache

# These would meet every later job too.
_DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES)
_LONG_SECONDS = 120
_TIMED_WORDS = 2000

log = logging.getLogger(__name__)


@dataclass
class RunResult:
    """What a run did. It holds no model, so those can be freed as the run goes on.

    Attributes:
        records: of all its rows, in the order of its plans.
        problems: the cause for each row that could not be filled.
        computed, found: the rows that were computed, and those found stored. Plans can share a row.
        differences: for each row that has a published score, its score less that one.
    """

    estimate: Estimate | None = None
    records: dict[Row, Record] = field(default_factory=dict)
    problems: dict[Row, Exception] = field(default_factory=dict)
    computed: set[Row] = field(default_factory=set)
    found: set[Row] = field(default_factory=set)
    differences: dict[Row, float] = field(default_factory=dict)

    def __str__(self) -> str:
        return (
            f"{count(len(self.computed), 'row')} computed, {len(self.found - self.computed)} already stored"
        )


def execute(config: RunConfig) -> RunResult:
    """Plan a run and estimate it. Unless it is a dry run, then compute its rows and write the tables."""
    expected = estimate(plans := plan(config))
    if warning := expected.memory_warning(config.max_memory):
        log.warning("%s", warning)
    if config.dry_run:
        return RunResult(expected)
    if expected.published:
        log.info(
            f"{config.out} holds published results for {len(expected.published)} of this run's rows, which "
            "are computed again. To rebuild the tables without computing, use `phrase-probe tables`."
        )
    if expected.seconds > _LONG_SECONDS:
        log.info("%s", expected.costs())
    result = run(plans, expected)
    if config.tables:
        write_tables(config.out, result)
    return result


def run(plans: list[Plan], expected: Estimate) -> RunResult:
    """Fill the plans' rows. This empties `plans`, so that each model is freed once its plans are done."""
    result, bar = RunResult(expected), RunBar(expected.steps, expected.speed)
    with bar.shown():
        while plans:
            current = plans.pop(0)
            runner, config = Runner(current.sweep, result, current.measures_cost, bar), current.sweep.config
            if current.cause:
                runner.block(current.rows, current.cause)
                continue
            if config.shard:
                runner.announce(current.rows)
            if current.headline:
                current.headline(runner.fill)
                if any(bar.ahead.values()) and not config.quick:
                    runner.announce(current.rows)
                    write_all(config.out)
                    log.info("Headline scores are in %s. The other rows follow", config.out / "report.html")
            current.follow(runner.fill)
            current.sweep.source.forget()  # An interrupted run keeps its cache, so that it can resume.
    return result


def write_tables(out: Path, result: RunResult) -> None:
    """Rebuild the output folder's views, and say what the run did and which stored rows are outdated."""
    write_all(out)
    log.info("%s. Tables and report.html: %s", result, out)
    if gaps := sorted(map(abs, result.differences.values())):
        log.info(
            f"Against the published scores of {count(len(gaps), 'row')}, the median difference is "
            f"{median(gaps):.2f} points and the largest {gaps[-1]:.2f}"
        )
    if names := [record.row.encoder for record in Store(out).records() if status(record) == "outdated"]:
        log.warning(
            f"{count(len(names), 'row')} outdated ({', '.join(dict.fromkeys(names))}): from an older version "
            "of an algorithm, and marked so in the tables. Run those variants again to replace them"
        )


class Runner:
    """Computes the rows of one sweep into its store, so that no job's failure takes another with it.

    Args:
        result: where it counts its rows, if a run has several sweeps.
        measures_cost: whether its first result is to record its model's size and speed.
        bar: that of the whole run, if there is one.
    """

    def __init__(
        self,
        sweep: Sweep,
        result: RunResult | None = None,
        measures_cost: bool = False,
        bar: RunBar | None = None,
    ) -> None:
        self._sweep, self._store, self._result = sweep, sweep.store, result or RunResult()
        self._measures_cost, self._bar = measures_cost, bar or RunBar()
        self._records: dict[Row, Record] = {}

    def fill(self, rows: Sequence[Row], label: str = "variants") -> list[Record]:
        """The record of each distinct row, computed unless it is current."""
        batches = self.prepare(rows, label)
        self.announce([job.row for batch in batches for job in batch.jobs])
        with arithmetic(self._sweep.config.runtime.precision):
            for batch in batches:
                self._attempt(batch, self._sweep.context.memory)
        self._store.tidy_plans()
        self._result.records.update(records := {row: self._records[row] for row in rows})
        return list(records.values())

    def prepare(self, rows: Sequence[Row], label: str = "") -> list[Batch]:
        """Settle the rows that are current or blocked. The others' batches follow, if the disk has room."""
        schedule = self._sweep.schedule(row for row in rows if row not in self._records)
        # A matching key proves a record current, even if its data or weights were replaced for a while.
        superseded = (
            {record.row for record in self._store.superseded(schedule.stored)} if schedule.stored else ()
        )
        for record in schedule.stored:
            if record.row in superseded:
                self._store.put(
                    record := replace(record, provenance=record.provenance | {"confirmed": now()})
                )
            self._settle(record)
            self._result.found.add(record.row)
        for job, cause in schedule.blocked:
            self._give_up(job, cause)
        sweep, needs = self._sweep, Needs(self._sweep)
        costs = {row: cost for batch in schedule.batches for row, cost in needs.add(batch).items()}
        check_disk(sweep.source.cache, needs.disk, max(map(sweep.spill, schedule.batches), default=0))
        self._bar.divide((sweep.transient, label), costs, " ".join([*sweep.transient.split(), label]))
        return schedule.batches

    def announce(self, rows: Sequence[Row]) -> None:
        """Let the tables name these rows as missing for as long as they have no record."""
        absent = (row for row in rows if not self._store.get(row))
        self._store.expect(Record(row, "", NOT_RUN + "its run has not finished") for row in absent)

    def block(self, rows: Sequence[Row], cause: Unavailable) -> None:
        """Settle rows whose data or model cannot be had. Results from where they could be stay."""
        for row in rows:
            self._result.problems[row] = cause
            if status(self._store.get(row)) == "missing":
                self._give_up(Job(row), cause)

    def _attempt(self, batch: Batch, memory: int) -> None:
        """Settle every job of the batch. After a failure, the rest are tried in smaller batches."""
        if (failure := self._evaluate(batch, memory)) is None:
            return
        (experiment, jobs), *later = batch.only({job.row for job in batch.jobs} - set(self._records)).steps
        if len(jobs) > 1:
            for half in (jobs[: len(jobs) // 2], jobs[len(jobs) // 2 :]):
                self._attempt(Batch([(experiment, half)]), memory)
        elif memory and is_out_of_memory(failure):
            self._attempt(Batch([(experiment, jobs)]), memory=0)
        else:
            self._give_up(jobs[0], failure)
        if later:
            self._attempt(Batch(later), memory)

    def _evaluate(self, batch: Batch, memory: int) -> Exception | None:
        """Go through the batch's steps, up to the first that fails, and give its error."""
        vectors = VectorCache(self._sweep.source, memory, shared=len(batch.steps) > 1)
        for experiment, jobs in batch.steps:
            try:
                if encoders := [job.encoder for job in jobs if job.encoder]:
                    row, group = jobs[0].row, Group.of(encoders)
                    name = f"{len(jobs)} × {family_name(*family(row))}, {row.task or row.trees}"
                    with self._bar.doing(row, f"{name}, {sum(group.dims)} wide"):
                        self._sweep.source.fill(batch.encoders, batch.span_sets)
                        return_freed_memory()
                        outcomes = list(experiment.evaluate(group, vectors))
                else:
                    outcomes = [experiment.bound(job.row.encoder) for job in jobs]
            except Exception as error:
                if isinstance(error, OSError) and error.errno in _DISK_FAULTS:
                    raise
                log.debug("evaluation failed", exc_info=True)
                # Without its traceback, the error no longer holds the attempt's tensors.
                return error.with_traceback(None)
            for job, outcome in zip(jobs, outcomes, strict=True):
                self._finish(job, outcome)
        return None

    def _finish(self, job: Job, outcome: Outcome) -> None:
        """Store a result."""
        scores = {name: round(value, 6) for name, value in outcome.scores.items()}
        metric, provenance = task_for(job.row).metric, self._sweep.provenance(job)
        if job.encoder and self._measures_cost:
            self._measures_cost, sentences = False, [sentence.words for sentence in self._sweep.dataset.dev]
            provenance |= _measure_cost(self._sweep.load(variant_of(job.row)), sentences)
        record = Record(
            job.row,
            job.key,
            OK,
            job.dim,
            scores,
            outcome.details,
            provenance,
            metric=metric.name,
            higher_is_better=metric.higher_is_better,
            dev=scores[outcome.dev] if outcome.dev else None,
            score=scores[outcome.main],
            counts=outcome.counts.T.tolist(),
            seed_scores=[round(score, 6) for score in outcome.seed_scores],
            versions=current_versions(job.row),
        )
        self._settle(record)
        self._store.put(record, outcome.predictions)
        self._result.computed.add(job.row)

    def _settle(self, record: Record) -> None:
        self._records[record.row] = record
        if (published := self._store.published_score(record)) is not None and record.score is not None:
            self._result.differences[record.row] = record.score - published

    def _give_up(self, job: Job, error: Exception) -> None:
        """Store why a job was not done, unless that would replace something better."""
        self._result.problems[job.row] = error
        self._records[job.row] = record = self._sweep.not_run(job, error)
        earlier = self._store.get(job.row)
        # A result from a machine that had the weights is worth more than the news that this one has not,
        # and so is a result of this very job.
        absent = isinstance(error, Unavailable) and not isinstance(error, Inapplicable)
        if earlier and earlier.ok:
            same_data = earlier.provenance.get("data_hash") == record.provenance["data_hash"]
            keep = earlier.key == job.key or (absent and same_data)
        else:
            keep = earlier is not None and (earlier.status, earlier.key) == (record.status, record.key)
        if not keep:
            self._store.put(record)


def _measure_cost(encoder: PhraseEncoder, sentences: Sentences) -> Provenance:
    """An encoder's size, and its whole model's speed on the first few sentences. One more warms it up."""
    model = storage if isinstance(storage := encoder.storage(), Backbone) else encoder

    def read(some: Sentences) -> None:
        if isinstance(model, Backbone):
            model.compute(some, model.layers).layers[model.layers[-1]].cpu()
        else:
            checked_vectors(model, some, [[(0, len(words))] for words in some]).cpu()

    # Each is turned by one word, so that no encoder can have it stored.
    sentences = [[*words[1:], words[0]] for words in sentences]
    starts = accumulate(map(len, sentences), initial=0)
    timed = [words for words, start in zip(sentences, starts, strict=False) if start < _TIMED_WORDS]
    read([sentences[-1][::-1]])
    start = time.perf_counter()
    read(timed)
    cost = Provenance(words_per_second=round(sum(map(len, timed)) / (time.perf_counter() - start), 1))
    if parameters := getattr(model, "parameters", 0):
        cost["parameters"] = parameters
    if isinstance(model, Backbone):
        cost["depth"] = model.layers[-1]
    return cost
